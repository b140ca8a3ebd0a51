//! The ways in which the versions may differ, each for one transaction.

use alloy_primitives::Address;
use salve_evm::{Callback, FrameKind, Reentry, Trace};

use super::{
    effects::Lens,
    nested::wallet_calls,
    pair::{Fault, Pair, Ran, Ruling, Standing, Turn, is_doubtful},
};
use crate::fuzz::{Allowed, Call, Trigger};

impl Pair {
    /// The ruling, if a trigger fired in the old run and the new code did something that it allows.
    pub(super) fn excuse(&mut self, turn: Turn<'_>) -> Result<Option<Ruling>, Fault> {
        let input = turn.plan.input;
        let mut ways: Vec<(&dyn Trigger, Allowed)> = Vec::new();
        for trigger in input.triggers {
            let allowed = trigger.fired(&mut turn.run_of(input.old, &self.old, turn.old));
            ways.extend(allowed.into_iter().map(|allowed| (&**trigger, allowed)));
        }
        let mut beyond_judging = false;
        for (earlier, nested) in turn.nested(&self.old).iter().enumerate() {
            for trigger in input.triggers {
                let allowed = trigger.fired(&mut nested.run(input.old));
                let Callback::Reenter(reentry) = &turn.call.callback else { continue };
                if allowed.is_empty() {
                    continue;
                }
                let refused = Callback::Reenter(Reentry { times: earlier as u8, ..reentry.clone() });
                ways.push((&**trigger, Allowed::act_as(turn.call.clone().with_callback(refused))));
                ways.extend(reentry.bubble.then_some((&**trigger, Allowed::Revert)));
                // No script of the wallet's stands for these. The same call is judged in full when made directly.
                beyond_judging |= reentry.bubble || allowed != [Allowed::Revert];
            }
        }

        // A way that leaves every variable alike is the truer one, where two fit what can be seen.
        for exactly in [true, false] {
            for (trigger, allowed) in &ways {
                let ruling = match allowed {
                    Allowed::Revert => (!turn.new.trace.succeeded()).then(|| self.undo(turn, false)),
                    Allowed::ActAs { setup, call } => self.acts_as(turn, setup, call, exactly),
                    Allowed::InTurn => {
                        [false, true].into_iter().find_map(|order| self.acts_in_turn(turn, order, exactly))
                    }
                    Allowed::Declared => self.shows_outcome(turn, *trigger)?,
                };
                if ruling.is_some() {
                    return Ok(ruling);
                }
            }
        }
        Ok(beyond_judging.then(|| self.undo(turn, false)))
    }

    /// Whether any trigger fired in the old run.
    pub(super) fn fired(&self, turn: Turn<'_>) -> bool {
        let input = turn.plan.input;
        input.triggers.iter().any(|trigger| !trigger.fired(&mut turn.run_of(input.old, &self.old, turn.old)).is_empty())
    }

    fn shows_outcome(&mut self, turn: Turn<'_>, trigger: &dyn Trigger) -> Result<Option<Ruling>, Fault> {
        let input = turn.plan.input;
        let (mut old, mut new) =
            (turn.run_of(input.old, &self.old, turn.old), turn.run_of(input.new, &self.new, turn.new));
        if !turn.new.trace.succeeded() || !trigger.accepts(&mut old, &mut new) {
            return Ok(None);
        }
        self.check_invariants(turn, true)?;
        Ok(Some(self.follow(turn)))
    }

    /// Lets a function differ that a person has declared changed. It must still leave the contract solvent.
    pub(super) fn allow(&mut self, turn: Turn<'_>) -> Result<Ruling, Fault> {
        if !turn.new.trace.succeeded() {
            return Ok(self.undo(turn, false));
        }
        self.check_invariants(turn, false)?;
        Ok(self.follow(turn))
    }

    fn acts_as(&mut self, turn: Turn<'_>, setup: &[Call], call: &Call, exactly: bool) -> Option<Ruling> {
        let ruling = self.matches(turn, turn.plan.lens, exactly, |pair| {
            setup.iter().for_each(|step| drop(step.run(&mut pair.old)));
            Some(Call { warp: turn.call.warp, roll: turn.call.roll, ..call.clone() }.run(&mut pair.old))
        })?;
        // The set-up was made on one side only.
        Some(if setup.is_empty() && turn.new.trace.succeeded() { ruling } else { self.undo(turn, false) })
    }

    fn acts_in_turn(&mut self, turn: Turn<'_>, innermost_first: bool, exactly: bool) -> Option<Ruling> {
        let mut calls = vec![Call { callback: Callback::Accept, warp: 0, roll: 0, ..turn.call.clone() }];
        let inner = wallet_calls(&turn.new.trace).filter(|frame| !frame.undone);
        calls.extend(inner.map(|frame| turn.as_call(frame, &self.new)));
        if calls.len() == 1 {
            return None;
        }
        if innermost_first {
            calls.reverse();
        }

        self.matches(turn, Lens { event_data: false, ..turn.plan.lens }, exactly, |pair| {
            pair.old.advance(turn.call.warp, turn.call.roll);
            let traces = calls.iter().map(|call| Some(call.run(&mut pair.old)).filter(Trace::succeeded));
            let mut traces: Vec<Trace> = traces.collect::<Option<_>>()?;
            let mut whole = traces.remove(if innermost_first { calls.len() - 1 } else { 0 });
            // Indexes and steps of the added records stay those of their own runs; only effects are read from here on.
            for trace in traces {
                whole.frames.extend(trace.frames);
                whole.logs.extend(trace.logs);
                whole.preimages.extend(trace.preimages);
            }
            Some(Trace { changes: pair.old.changes_since(turn.old.mark), ..whole })
        })
    }

    /// Runs something else on the old code in place of the call, and keeps it if the new code did just that.
    fn matches(
        &mut self,
        turn: Turn<'_>,
        lens: Lens,
        exactly: bool,
        instead: impl FnOnce(&mut Self) -> Option<Trace>,
    ) -> Option<Ruling> {
        let as_it_was = self.old.clone();
        self.old.rollback(turn.old.mark);
        if let Some(trace) = instead(self)
            && let Standing::Alike(cells) =
                self.standing(Turn { old: &Ran { mark: turn.old.mark, trace }, ..turn }, lens)
            && !(exactly && cells.iter().any(is_doubtful))
        {
            return Some(self.accept(cells, false));
        }
        self.old = as_it_was;
        None
    }

    /// Makes the old state what the new code left, or if it cannot be, undoes the call on both.
    fn follow(&mut self, turn: Turn<'_>) -> Ruling {
        let (plan, new) = (turn.plan, &turn.new.trace);
        let translatable = plan.layouts.known || plan.input.old.is_upgradeable();
        if !translatable || new.frames.iter().any(|frame| frame.kind == FrameKind::Create) {
            return self.undo(turn, false);
        }
        self.old.rollback(turn.old.mark);
        self.old.advance(turn.call.warp, turn.call.roll);
        for change in new.changes.iter().filter(|change| change.address != plan.target) {
            self.old.set_storage(change.address, change.slot, change.after);
        }
        let parties: Vec<Address> = new.transfers().flat_map(|frame| [frame.from, frame.to]).collect();
        parties.into_iter().for_each(|party| self.old.set_balance(party, self.new.balance(party)));
        let runs = [(&[][..], &[][..]), (&new.changes[..], &new.preimages[..])];
        for cell in plan.layouts.differences(plan.target, [&self.old, &self.new], runs) {
            cell.old.inspect(|field| field.write(&mut self.old, plan.target, cell.write.new));
        }
        self.accept(Vec::new(), false)
    }
}
