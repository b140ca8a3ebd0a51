//! The old code with watchpoints. A harm that is known by its place in the source is measured on any version by
//! running the old code on that version's state, and seeing whether the two act alike.

use alloy_primitives::Address;
use salve_evm::{Evm, Hit, Trace};
use salve_harness::{
    fuzz::Call,
    world::{IMPLEMENTATION_SLOT, World},
};

use super::target::same_shape;

pub(super) struct Watched {
    holder: Evm,
    code: Address,
    pcs: Vec<usize>,
}

impl Watched {
    pub(super) fn new(world: &World, pcs: Vec<usize>) -> Self {
        Self { holder: world.evm.clone(), code: world.implementation, pcs }
    }

    pub(super) fn prepare(&self, old: &mut Evm) {
        old.watch(self.code, self.pcs.iter().copied());
    }

    pub(super) fn hits<'t>(&self, trace: &'t Trace) -> impl DoubleEndedIterator<Item = &'t Hit> {
        trace.hits.iter().filter(|hit| self.pcs.contains(&(hit.pc as usize)))
    }

    /// What the old code does for this call, in a state that any version made.
    pub(super) fn run(&self, world: &World, evm: &Evm, call: &Call) -> Trace {
        let (mut evm, code) = (evm.clone(), world.implementation_in(evm));
        evm.copy_code(code, &self.holder, self.code);
        evm.watch(code, self.pcs.iter().copied());
        evm.cover(code);
        call.run(&mut evm)
    }
}

/// Whether `actual` did all that `old` did. The two may begin at different implementations.
pub(super) fn acts_alike(old: &Trace, actual: &Trace) -> bool {
    let paid = |trace: &Trace| trace.transfers().map(|frame| frame.value).collect::<Vec<_>>();
    (old.status, &old.output, paid(old)) == (actual.status, &actual.output, paid(actual))
        && old.changes.iter().all(|change| change.slot == IMPLEMENTATION_SLOT || actual.changes.contains(change))
}

/// Whether the two left the same state and told the same story.
pub(super) fn acts_exactly(one: &Trace, other: &Trace) -> bool {
    let events = |trace: &Trace| trace.logs.iter().map(|log| (log.address, log.data.clone())).collect::<Vec<_>>();
    acts_alike(one, other) && acts_alike(other, one) && same_shape(one, other) && events(one) == events(other)
}
