//! A comparison that is the wrong way round. The old code with that one instruction turned is what was meant.

use alloy_primitives::{Bytes, Selector};
use salve_evm::{Evm, Trace, opcode};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Harm, Hazard, Hunt, Scene},
    world::World,
};

use super::{
    Rule,
    target::{Entries, Target, at_once, function_name, simulate},
    watched::{Watched, acts_exactly},
};

pub(super) struct Reversed {
    entries: Entries,
    old: Watched,
    meant: Bytes,
}

impl Reversed {
    pub(super) fn new(target: &Target<'_>) -> Result<Self, String> {
        let mut code = target.world.evm.code(target.world.implementation).to_vec();
        let comparisons = target.pcs(target.site(), &[opcode::LT, opcode::GT]).0;
        let pc = *comparisons.last().ok_or("the compiler left no instruction for this comparison")?;
        let instruction = code.get_mut(pc).ok_or("the deployed code is not the compiled code")?;
        *instruction = opcode::LT + opcode::GT - *instruction;
        Ok(Self { entries: target.entries.clone(), old: Watched::new(target.world, Vec::new()), meant: code.into() })
    }

    fn as_meant(&self, world: &World, evm: &Evm, call: &Call) -> Trace {
        let mut evm = evm.clone();
        evm.set_code(world.implementation_in(&evm), self.meant.clone());
        at_once(call).run(&mut evm)
    }
}

impl Rule for Reversed {}

impl Trigger for Reversed {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        match self.as_meant(old.world, &old.before, old.call).succeeded() {
            succeeds if succeeds == old.trace.succeeded() => Vec::new(),
            true => vec![Allowed::Declared],
            false => vec![Allowed::Revert],
        }
    }

    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        acts_exactly(&self.as_meant(old.world, &old.before, old.call), new.trace)
    }
}

impl Hazard for Reversed {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let Some(entry) = hunt.pick(&self.entries.0) else { return Vec::new() };
        let (call, _) = hunt.attempt(entry, None);
        let small = super::arguments::with_amount(hunt.world, &call, alloy_primitives::U256::ONE);
        vec![vec![call], vec![small]]
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let succeeds = simulate(evm, call).succeeded();
        let as_before = self.entries.include(world, call) && self.old.run(world, evm, call).succeeded() == succeeds;
        let meant = Some(self.as_meant(world, evm, call)).filter(|meant| as_before && meant.succeeded() != succeeds)?;
        let function = function_name(world, call);
        if !succeeds {
            let text = format!("{function} refuses an amount that is within the balance");
            return (!meant.changes.is_empty()).then_some(Harm { text, check: Check::FAILS });
        }
        let check = Check::effects(world, evm, call)?;
        Some(Harm {
            text: format!("{function} lets through what its check is there to stop: {}", check.describe(world)),
            check,
        })
    }
}
