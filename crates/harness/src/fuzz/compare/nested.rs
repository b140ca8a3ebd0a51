//! The calls that a wallet makes in the middle of another, each as a run of its own.
//!
//! A trigger looks at one call. A caller without the role may just as well get through from inside a callback, so
//! triggers are shown those calls too.

use salve_evm::{Callback, Evm, Frame, FrameKind, Trace};

use super::pair::Turn;
use crate::{
    fuzz::{Call, Past, Run},
    world::World,
};

pub(super) struct Nested {
    call: Call,
    trace: Trace,
    history: Vec<Past>,
    before: Evm,
    after: Evm,
}

impl Nested {
    pub(super) fn run<'a>(&'a self, world: &'a World) -> Run<'a> {
        let Self { call, trace, history, before, after } = self;
        Run { world, call, trace, history, before: before.clone(), after: after.clone() }
    }
}

/// The frames that wallets opened.
fn wallet_calls(trace: &Trace) -> impl Iterator<Item = &Frame> {
    trace.frames.iter().filter(|frame| frame.parent.is_some_and(|outer| trace.frames[outer].wallet))
}

impl Turn<'_> {
    /// The call with no callback, and then each call that a wallet made during it on the new code and that was kept.
    pub(super) fn in_turn(&self, new: &Evm) -> Vec<Call> {
        let outer = Call { callback: Callback::Accept, warp: 0, roll: 0, ..self.call.clone() };
        let inner = wallet_calls(&self.new.trace).filter(|frame| !frame.undone).map(|frame| self.as_call(frame, new));
        [outer].into_iter().chain(inner).collect()
    }

    /// A wallet's call as a transaction with this one's origin.
    fn as_call(&self, frame: &Frame, evm: &Evm) -> Call {
        let origin = Some(self.call.tx(evm).origin);
        Call { origin, as_wallet: true, ..Call::new(frame.from, frame.to, frame.input.clone()).with_value(frame.value) }
    }

    /// Those of the old run, in order. `old` is the chain after it.
    pub(super) fn nested(&self, old: &Evm) -> Vec<Nested> {
        if !matches!(self.call.callback, Callback::Reenter(_)) {
            return Vec::new();
        }
        let outer = &self.old.trace;
        let nest = |frame: &Frame| {
            let before = self.state_at(old, frame.start);
            let mut under_way = Past::new(self.call.clone(), outer, &before);
            under_way.recoveries =
                outer.recoveries().filter(|found| outer.frames[found.frame].end < frame.start).collect();
            let (call, mut after) = (self.as_call(frame, old), before.clone());
            let history = self.history.iter().cloned().chain([under_way]).collect();
            Nested { trace: call.run(&mut after), call, history, before, after }
        };
        wallet_calls(outer).map(nest).collect()
    }

    /// The old chain as it stood at one step of its run.
    fn state_at(&self, old: &Evm, step: u32) -> Evm {
        let trace = &self.old.trace;
        let mut evm = self.run_of(self.plan.input.old, old, self.old).before;
        let stands = |index: usize| {
            let mut frames = trace.ancestors(index).chain([&trace.frames[index]]);
            frames.all(|frame| frame.succeeded() || frame.end > step)
        };
        for access in trace.accesses.iter().filter(|access| access.step < step && stands(access.frame)) {
            access.written.inspect(|value| evm.set_storage(access.address, access.slot, *value));
        }
        for (index, frame) in trace.frames.iter().enumerate().take_while(|(_, frame)| frame.start < step) {
            if frame.kind == FrameKind::Call && stands(index) {
                evm.set_balance(frame.from, evm.balance(frame.from).saturating_sub(frame.value));
                evm.set_balance(frame.to, evm.balance(frame.to).saturating_add(frame.value));
            }
        }
        evm
    }
}
