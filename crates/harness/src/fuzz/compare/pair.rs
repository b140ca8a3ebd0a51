//! The two versions side by side, and the judgement of one call on them.

use std::collections::BTreeMap;

use alloy_primitives::U256;
use itertools::Itertools;
use salve_evm::{Change, Evm, Mark, Preimage, Status, Trace};

use super::{
    effects::{Aspect, Lens},
    plan::Plan,
    storage::{Cell, Field, locks},
    views,
};
use crate::{
    fuzz::{Call, Past, Run, abi::word_of, call::CALL_GAS},
    world::{IMPLEMENTATION_SLOT, World},
};

/// How often in a sequence all views are read because the new code wrote somewhere that the old never does.
const CASUAL_SWEEPS: u8 = 3;

/// Why a patch is refused.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    /// The view that shows it, when the call itself does not.
    pub(super) view: Option<Box<Call>>,
    pub(super) old: String,
    pub(super) new: String,
}

/// A call that has run on one version.
pub(super) struct Ran {
    pub(super) mark: Mark,
    pub(super) trace: Trace,
}

impl Ran {
    pub(super) fn on(evm: &mut Evm, call: &Call) -> Self {
        Self { mark: evm.mark(), trace: call.run(evm) }
    }
}

/// One call under judgement.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub(super) plan: &'a Plan<'a>,
    pub(super) call: &'a Call,
    pub(super) history: &'a [Past],
    pub(super) old: &'a Ran,
    pub(super) new: &'a Ran,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ruling {
    /// The versions did the same, with no need of an excuse.
    pub(super) same: bool,
    /// The call stays in both states. Otherwise it has been undone on both.
    pub(super) kept: bool,
}

/// How the two stand after a call.
pub(super) enum Standing {
    /// They look the same, though these cells differ.
    Alike(Vec<Cell>),
    Differ(Aspect),
    Shown(Fault),
}

#[derive(Clone)]
pub(super) struct Pair {
    pub(super) old: Evm,
    pub(super) new: Evm,
    /// Sweeps and audits are never skipped.
    pub(super) thorough: bool,
    /// How much of the history ran before the upgrade.
    pub(super) upgraded_after: usize,
    /// Variables of the old code that differ, with no view to show it, each with its place in the new code.
    pub(super) doubts: BTreeMap<Field, String>,
    /// Cells that only the new code seems to use.
    pub(super) added: Vec<Cell>,
    /// Something other than an exact match has happened.
    pub(super) drifted: bool,
    /// How many writes the old state has been given because a rule explains them.
    pub(super) explained: usize,
    sweeps: u8,
}

impl Turn<'_> {
    pub(super) fn run_of<'t>(&'t self, world: &'t World, evm: &Evm, ran: &'t Ran) -> Run<'t> {
        let mut before = evm.clone();
        before.rollback(ran.mark);
        before.advance(self.call.warp, self.call.roll);
        Run { world, call: self.call, trace: &ran.trace, history: self.history, before, after: evm.clone() }
    }

    pub(super) fn fault(&self, aspect: Aspect) -> Fault {
        let [old, new] = self.plan.narrators();
        let tell = |narrator, ran: &Ran| self.plan.lens.tell(narrator, aspect, self.call, &ran.trace);
        Fault { view: None, old: tell(old, self.old), new: tell(new, self.new) }
    }

    /// One version came near our own gas limit and the other hit it, which says nothing of the patch.
    fn is_at_gas_limit(&self) -> bool {
        let hit = |near: &Trace, over: &Trace| {
            near.succeeded() && near.gas_used > CALL_GAS / 2 && over.frames.iter().any(|f| f.status == Status::OutOfGas)
        };
        hit(&self.old.trace, &self.new.trace) || hit(&self.new.trace, &self.old.trace)
    }
}

impl Pair {
    pub(super) fn new([old, new]: [Evm; 2]) -> Self {
        let (doubts, added) = (BTreeMap::new(), Vec::new());
        Self { old, new, thorough: false, upgraded_after: 0, doubts, added, drifted: false, explained: 0, sweeps: 0 }
    }

    /// Judges a call that has just run on both, and leaves them in a common state.
    pub(super) fn judge(&mut self, turn: Turn<'_>) -> Result<Ruling, Fault> {
        let (old, new) = (&turn.old.trace, &turn.new.trace);
        if !old.succeeded() && !new.succeeded() {
            return Ok(self.undo(turn, true));
        }
        self.notice_reads(turn.plan, old);
        // After an upgrade both would run the same code, and there would be nothing left to compare.
        let upgrades =
            |trace: &Trace| trace.accesses.iter().any(|at| at.written.is_some() && at.slot == IMPLEMENTATION_SLOT);
        let is_view = turn.plan.entry_of(turn.call).is_some_and(|entry| turn.plan.entries()[entry].view);
        let passing = is_view || upgrades(old) || upgrades(new);

        let ruling = match self.standing(turn, turn.plan.lens) {
            Standing::Alike(cells) if !cells.iter().any(|cell| cell.is_old_state) => self.accept(cells, true),
            _ if !turn.plan.compares(turn.call) => self.allow(turn),
            Standing::Differ(_) if turn.is_at_gas_limit() => self.undo(turn, false),
            Standing::Differ(aspect) => self.excuse(turn)?.ok_or_else(|| turn.fault(aspect))?,
            Standing::Shown(fault) => self.excuse(turn)?.ok_or(fault)?,
            Standing::Alike(cells) => match self.excuse(turn)? {
                Some(ruling) => ruling,
                None => self.accept(cells, true),
            },
        };
        if ruling.kept && passing {
            return Ok(self.undo(turn, ruling.same));
        }
        Ok(ruling)
    }

    pub(super) fn undo(&mut self, turn: Turn<'_>, same: bool) -> Ruling {
        self.old.rollback(turn.old.mark);
        self.new.rollback(turn.new.mark);
        Ruling { same, kept: false }
    }

    pub(super) fn accept(&mut self, cells: Vec<Cell>, same: bool) -> Ruling {
        self.drifted |= !same || !cells.is_empty();
        for cell in cells {
            if cell.is_old_state {
                self.doubts.insert(cell.new, cell.name());
            } else {
                self.added.retain(|known| known.new != cell.new);
                self.added.push(cell);
            }
        }
        Ruling { same, kept: true }
    }

    /// A slot outside the layout that the old code turns out to read is a variable of its own, in a namespace.
    fn notice_reads(&mut self, plan: &Plan<'_>, old: &Trace) {
        if !plan.layouts.known || !old.succeeded() {
            return;
        }
        for cell in self.added.iter().filter(|cell| cell.old.is_some()) {
            let first =
                old.accesses.iter().find(|access| access.address == plan.target && access.slot == cell.new.slot);
            let differs = cell.new.read(&self.old, plan.target) != cell.new.read(&self.new, plan.target);
            if differs && first.is_some_and(|access| access.written.is_none()) {
                self.doubts.insert(cell.new, cell.name());
            }
        }
    }

    pub(super) fn standing(&mut self, turn: Turn<'_>, lens: Lens) -> Standing {
        let (plan, old, new) = (turn.plan, &turn.old.trace, &turn.new.trace);
        match (old.succeeded(), new.succeeded()) {
            (false, false) => return Standing::Alike(Vec::new()),
            (true, true) => {}
            _ => return Standing::Differ(Aspect::Result),
        }
        if let Some(aspect) = lens.difference(old, new) {
            return Standing::Differ(aspect);
        }
        if old.changes == new.changes && !plan.layouts.moved {
            return Standing::Alike(Vec::new());
        }

        let runs = [old, new].map(|trace| (&trace.changes[..], &trace.preimages[..]));
        let mut cells = plan.layouts.differences(plan.target, [&self.old, &self.new], runs);
        let locks = locks(plan.target, new);
        let old_changed = |field: Field| old.changes.iter().any(|change| change.slot == field.slot);
        cells.retain(|cell| !cell.new.is_among(locks.iter()) || cell.old.is_some_and(old_changed));
        // With no layout, a slot means the same on both only if the new code used every slot that the old did.
        let used = |slot: &U256| new.accesses.iter().any(|access| access.slot == *slot);
        if cells.iter().any(|cell| cell.old.is_some())
            && (plan.layouts.known || old.accesses.iter().all(|a| used(&a.slot)))
        {
            let (mut run, nested) = (turn.run_of(plan.input.old, &self.old, turn.old), turn.nested(&self.old));
            for nested in nested {
                self.adopt_explained(plan, &mut cells, Some(&mut nested.run(plan.input.old)));
            }
            self.adopt_explained(plan, &mut cells, Some(&mut run));
        }
        if cells.is_empty() && plan.layouts.known {
            return Standing::Alike(cells);
        }

        let also_made =
            |change: &Change| new.changes.iter().any(|c| (c.before, c.after) == (change.before, change.after));
        let surely =
            cells.iter().any(|cell| cell.is_old_state) || !plan.layouts.moved && !old.changes.iter().all(also_made);
        let may_show = !plan.layouts.known || cells.iter().any(|cell| cell.old.is_some());
        let all = may_show && (surely || self.thorough || self.sweeps < CASUAL_SWEEPS || self.allows(turn, None));
        self.sweeps = self.sweeps.saturating_add(all.into());
        let arguments = plan.setting.interface.leaves(&turn.call.data);
        let keys: Vec<U256> = (cells.iter().flat_map(|cell| cell.write.keys.iter().copied()))
            .chain([word_of(turn.call.from)])
            .chain(arguments.iter().map(|leaf| leaf.read(&turn.call.data)))
            .chain(old.word())
            .collect();
        self.sweep(plan, turn.history, all, &keys).map_or_else(Standing::Shown, |()| Standing::Alike(cells))
    }

    /// Gives the old state each write that a rule explains.
    fn adopt_explained(&mut self, plan: &Plan<'_>, cells: &mut Vec<Cell>, mut run: Option<&mut Run<'_>>) {
        let count = cells.len();
        cells.retain(|cell| {
            let mut triggers = plan.input.triggers.iter();
            let field = cell.old.filter(|_| triggers.any(|trigger| trigger.explains(run.as_deref_mut(), &cell.write)));
            field.inspect(|field| field.write(&mut self.old, plan.target, cell.write.new)).is_none()
        });
        self.explained += count - cells.len();
    }

    /// Compares the views, each of which a trigger may excuse as it may any call.
    pub(super) fn sweep(&mut self, plan: &Plan<'_>, history: &[Past], all: bool, keys: &[U256]) -> Result<(), Fault> {
        for call in views::sweep(plan, plan.views(all), keys) {
            let (old, new) = (Ran::on(&mut self.old, &call), Ran::on(&mut self.new, &call));
            let turn = Turn { plan, call: &call, history, old: &old, new: &new };
            if let Err(fault) = self.judge(turn) {
                self.undo(turn, false);
                return Err(Fault { view: Some(Box::new(call)), ..fault });
            }
        }
        Ok(())
    }

    /// Compares the versions before any call: two deployments, or a state and the same state upgraded.
    pub(super) fn judge_start(&mut self, plan: &Plan<'_>, history: &[Past]) -> Result<(), Fault> {
        let [old_slots, new_slots] = [&self.old, &self.new].map(|evm| evm.slots(plan.target));
        let slots = old_slots.iter().merge(&new_slots).map(|(slot, _)| *slot).dedup();
        let since = |evm: &Evm| -> Vec<Change> {
            let change =
                |slot| Change { address: plan.target, slot, before: evm.storage(plan.target, slot), after: slot };
            let differs = |slot: &U256| self.old.storage(plan.target, *slot) != self.new.storage(plan.target, *slot);
            slots.clone().filter(|slot| plan.layouts.moved || differs(slot)).map(change).collect()
        };
        let (changes, no_preimages): (_, &[Preimage]) = (since(&self.old), &[]);
        let mut cells = plan.layouts.differences(plan.target, [&self.old, &self.new], [(&changes, no_preimages); 2]);
        // With no trace there is no telling which mapping a slot is in, and so where a moved one went.
        cells.retain(|cell| cell.write.variable.is_some() || !plan.layouts.moved);
        for cell in &mut cells {
            cell.write.before = cell.write.old;
            cell.is_old_state &= cell.write.variable.is_some();
        }
        if plan.layouts.known || old_slots.iter().all(|(slot, _)| !self.new.storage(plan.target, *slot).is_zero()) {
            self.adopt_explained(plan, &mut cells, None);
        }

        let world = plan.input.old;
        let assets = |evm: &Evm, address| {
            (evm.balance(address), if address == plan.target { Vec::new() } else { evm.slots(address) })
        };
        let mut holders = world.mocks.iter().map(|mock| mock.address).chain([plan.target]);
        if let Some(address) = holders.find(|address| assets(&self.old, *address) != assets(&self.new, *address)) {
            let name = plan.narrators()[0].name(address);
            return Err(Fault {
                view: None,
                old: "is the starting point".to_owned(),
                new: format!("has changed what {name} holds"),
            });
        }
        if !cells.is_empty() || plan.layouts.moved || self.thorough {
            self.sweep(plan, history, true, &[])?;
        }
        self.accept(cells, true);
        Ok(())
    }
}
