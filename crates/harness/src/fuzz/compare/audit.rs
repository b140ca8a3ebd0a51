//! Checks on the new code that do not rest on its differing from the old.

use alloy_dyn_abi::DynSolType;
use alloy_primitives::U256;
use salve_evm::Evm;

use super::{
    pair::{Fault, Pair, Ruling, Turn},
    plan::Plan,
    storage::Cell,
};
use crate::fuzz::{Call, RELAYER, abi::Entry};

const MAX_CONSTANTS_TRIED: usize = 12;

impl Pair {
    /// Judges a call and, if it is kept, checks the properties and, with `closely`, that the bug is gone from it.
    /// Also gives the properties that the old code does not keep either.
    pub(super) fn hear(&mut self, turn: Turn<'_>, closely: bool) -> Result<(Ruling, Vec<usize>), Fault> {
        let ruling = self.judge(turn)?;
        if !ruling.kept {
            return Ok((ruling, Vec::new()));
        }
        if closely && ruling.same && turn.call.to == turn.plan.target {
            self.check_closed(turn)?;
        }
        Ok((ruling, self.check_properties(turn)?))
    }

    /// Fails if the call broke a mined invariant that held before it. Without `exact`, only solvency counts.
    pub(super) fn check_invariants(&mut self, turn: Turn<'_>, exact: bool) -> Result<(), Fault> {
        let meter = turn.plan.meter();
        for invariant in turn.plan.invariants.iter().filter(|invariant| exact || !invariant.exact) {
            if let Some((claims, cover)) = meter.breach(&mut self.new, invariant)
                && meter.breach(&mut turn.run_of(turn.plan.input.new, &self.new, turn.new).before, invariant).is_none()
            {
                let old = format!("keeps this true in honest use: {invariant}");
                return Err(Fault { view: None, old, new: format!("breaks it: {claims} against {cover}") });
            }
        }
        Ok(())
    }

    /// Looks for the bug in a call that succeeded alike on both versions, and is still in their states.
    fn check_closed(&mut self, turn: Turn<'_>) -> Result<(), Fault> {
        let input = turn.plan.input;
        let since_upgrade = Turn { history: &turn.history[self.upgraded_after..], ..turn };
        let mut run = since_upgrade.run_of(input.new, &self.new, turn.new);
        if let Some(sign) = input.triggers.iter().find_map(|trigger| trigger.still_open(&mut run)) {
            return Err(Fault { view: None, old: "has the bug".to_owned(), new: format!("still has it: {sign}") });
        }
        if !turn.plan.invariants.is_empty() && self.fired(since_upgrade) {
            self.check_invariants(turn, true)?;
        }
        Ok(())
    }

    /// Checks the user's properties after a call that was kept. Gives those that the old code breaks in honest use too.
    fn check_properties(&mut self, turn: Turn<'_>) -> Result<Vec<usize>, Fault> {
        let plan = turn.plan;
        let mut never_held = Vec::new();
        for &index in &plan.properties {
            let property = &plan.entries()[index];
            if holds(plan, property, &mut self.new) {
                continue;
            }
            let old = if property.added || holds(plan, property, &mut self.old) {
                if property.added { "does not have it" } else { "keeps it" }
            } else if !holds(plan, property, &mut turn.run_of(plan.input.new, &self.new, turn.new).before) {
                never_held.extend(turn.history.is_empty().then_some(index));
                continue;
            } else if self.fired(turn) {
                "breaks it through the bug"
            } else {
                never_held.push(index);
                continue;
            };
            let new = format!("breaks the property {}", property.signature);
            return Err(Fault { view: None, old: old.to_owned(), new });
        }
        Ok(never_held)
    }

    /// Whether the call would do something else if a count that only the new code keeps had gone further than any
    /// run takes it. Such a patch may do harm on its thousandth call.
    pub(super) fn late_effect(&mut self, plan: &Plan<'_>, call: &Call) -> Option<String> {
        let is_clock = |value: U256| value.bit_len() <= 32 && value >= U256::from(plan.input.old.evm.block.number);
        let counts = |cell: &&Cell| !cell.write.before.is_zero() && !cell.in_array && !is_clock(cell.write.new);
        let is_added = |cell: &&Cell| cell.old.is_none() || cell.new.read(&self.old, plan.target).is_zero();
        let cell = self.added.iter().filter(is_added).rfind(counts).filter(|_| plan.layouts.known)?;

        let mark = self.new.mark();
        let usual = call.run(&mut self.new);
        self.new.rollback(mark);
        let bits = cell.new.bits.min(128) - 2;
        let stated = plan.setting.dictionary.fresh.iter().filter(|value| (2..bits).contains(&value.bit_len()));
        let mut values = (stated.take(MAX_CONSTANTS_TRIED).flat_map(|value| [*value - U256::ONE, *value]))
            .chain([U256::ONE << bits])
            .filter(|value| usual.succeeded() && *value > cell.write.new);
        let value = values.find(|value| {
            cell.new.write(&mut self.new, plan.target, *value);
            let late = call.run(&mut self.new);
            self.new.rollback(mark);
            let books = |trace: &salve_evm::Trace| {
                let own = |change: &&salve_evm::Change| self.added.iter().any(|cell| cell.new.slot == change.slot);
                trace.changes.iter().filter(|change| !own(change)).copied().collect::<Vec<_>>()
            };
            !late.succeeded() || plan.lens.difference(&usual, &late).is_some() || books(&usual) != books(&late)
        })?;
        let name = cell.write.variable.as_ref().map_or("a count".to_owned(), |name| format!("`{name}`"));
        let function = &plan.setting.interface.entry_of(&call.data).signature;
        Some(format!(
            "{function} acts otherwise once {name}, which the patch adds, reaches {value}, and no run got that far"
        ))
    }
}

/// As Echidna and Foundry judge: false or a revert breaks it, but `echidna_revert_*` must revert.
fn holds(plan: &Plan<'_>, property: &Entry, evm: &mut Evm) -> bool {
    let trace = evm.simulate(&Call::new(RELAYER, plan.target, property.calldata(&[])).tx(evm));
    if property.name().starts_with("echidna_revert_") {
        return !trace.succeeded();
    }
    trace.succeeded() && (property.outputs != [DynSolType::Bool] || trace.word() != Some(U256::ZERO))
}
