//! An array whose length a caller can raise until it spans storage.

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Selector, U256};
use salve_evm::{Change, Trace};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Scene},
    world::World,
};

use super::{
    Rule,
    arguments::rewrite,
    target::{Entries, Target, function_name, simulate},
};

/// More than any amount or account has.
const HUGE_BITS: usize = 200;
/// A length lies among the declared variables. The compilers that allow this give no layout to say where.
const DECLARED_SLOT_BITS: usize = 16;

pub(super) struct ArrayEscape {
    entries: Entries,
}

impl ArrayEscape {
    pub(super) fn new(target: &Target<'_>) -> Self {
        Self { entries: target.entries.clone() }
    }

    fn stretched<'t>(&self, world: &World, call: &Call, trace: &'t Trace) -> Option<&'t Change> {
        let mut declared =
            trace.changes.iter().filter(|it| it.address == world.target && it.slot.bit_len() <= DECLARED_SLOT_BITS);
        declared.find(|it| it.after.bit_len() > HUGE_BITS).filter(|_| self.entries.include(world, call))
    }
}

impl Rule for ArrayEscape {}

impl Trigger for ArrayEscape {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        self.stretched(old.world, old.call, old.trace).map(|_| Allowed::Revert).into_iter().collect()
    }
}

impl Hazard for ArrayEscape {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let Some(entry) = hunt.pick(&self.entries.0) else { return Vec::new() };
        let from = hunt.suspect();
        let (call, _) = hunt.attempt(entry, from);
        let huge = rewrite(hunt.world, &call, |_, leaf| {
            if let DynSolValue::Uint(number, 256) = leaf {
                *number = U256::ONE << 255;
            }
        });
        vec![vec![call], vec![huge]]
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let world = scene.world;
        let trace = simulate(scene.evm, call);
        let length = self.stretched(world, call, &trace)?;
        let gauge = Gauge::Slot { address: world.target, slot: length.slot };
        let text = format!(
            "{} gives an array {} places, which overlap other storage",
            function_name(world, call),
            length.after
        );
        Some(Harm { text, check: Check::succeeds_with(vec![Reading { gauge, movement: Movement::Is(length.after) }]) })
    }
}
