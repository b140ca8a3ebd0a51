//! Old code's `to.call.value(x);`, which lacks its last `()` and so pays nothing.

use alloy_primitives::Selector;
use salve_evm::Evm;
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Scene},
};

use super::{
    Rule,
    target::{Entries, Target, function_name, simulate},
    watched::{Watched, acts_alike},
};

pub(super) struct Unsent {
    entries: Entries,
    old: Watched,
}

impl Unsent {
    /// `None` if the call is made.
    pub(super) fn new(target: &Target<'_>) -> Option<Self> {
        let site = target.detection.site;
        target.expr(site.function, site.span)?.as_call().filter(|call| !call.is_made)?;
        let instructions = target.instructions().into_iter();
        let pcs = instructions.filter(|it| target.is_within(it, site.statement)).map(|it| it.pc).collect();
        Some(Self { entries: target.entries.clone(), old: Watched::new(target.world, pcs) })
    }
}

impl Rule for Unsent {}

impl Trigger for Unsent {
    fn prepare(&self, old: &mut Evm) {
        self.old.prepare(old);
    }

    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        self.old.hits(old.trace).next().map_or_else(Vec::new, |_| vec![Allowed::Revert, Allowed::Declared])
    }

    /// All as before, with more payments only to accounts and of amounts that the statement worked out.
    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        let worked_out = |value| self.old.hits(old.trace).any(|hit| hit.operands.contains(&value));
        let is_old = |to, value| old.trace.transfers().any(|frame| (frame.to, frame.value) == (to, value));
        let mut payments = new.trace.transfers().filter(|frame| frame.from == new.world.target);
        old.trace.changes.iter().all(|change| new.trace.changes.contains(change))
            && payments
                .all(|it| is_old(it.to, it.value) || worked_out(it.value) && worked_out(it.to.into_word().into()))
    }
}

impl Hazard for Unsent {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        hunt.working(&self.entries.0, None).map(|(call, _)| vec![call]).into_iter().collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let (old, actual) = (self.old.run(world, evm, call), simulate(evm, call));
        let has_funds = !evm.balance(world.target).is_zero();
        self.old.hits(&old).next().filter(|_| {
            has_funds && actual.succeeded() && acts_alike(&old, &actual) && old.frames.len() == actual.frames.len()
        })?;
        let check =
            Check::succeeds_with(Vec::new()).with_movements(evm, call, vec![Gauge::Ether { account: world.target }]);
        Some(Harm { text: format!("{} prepares a payment and never makes it", function_name(world, call)), check })
    }
}
