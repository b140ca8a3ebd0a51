//! An outcome that is decided by the block, which a caller can foresee and a proposer can choose.

use alloy_primitives::{Selector, U256};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Scene},
};

use super::{
    Rule,
    target::{Entries, Target, function_name, trial},
};

const BLOCKS_TRIED: u64 = 12;

pub(super) struct Foresight {
    entries: Entries,
}

impl Foresight {
    pub(super) fn new(target: &Target<'_>) -> Self {
        Self { entries: target.entries.clone() }
    }
}

impl Rule for Foresight {}

impl Trigger for Foresight {
    /// Another source of chance changes who wins, which only a person can accept.
    fn fired(&self, _old: &mut Run<'_>) -> Vec<Allowed> {
        Vec::new()
    }
}

impl Hazard for Foresight {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let attacker = hunt.attacker();
        let from = hunt.chance(60).then_some(attacker);
        let Some((call, _)) = hunt.working(&self.entries.0, from) else { return Vec::new() };
        (0..3).map(|later| vec![Call { warp: call.warp + later, roll: call.roll + later, ..call.clone() }]).collect()
    }

    /// An account gains here, and at most half as much a few seconds later.
    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let gauges: Vec<Gauge> = world.actors.iter().flat_map(|actor| Gauge::holdings(world, actor.address)).collect();
        let before = Gauge::read_all(&gauges, evm);
        let mut after = |later: u64| {
            trial(evm, &[&Call { warp: later, roll: later, ..call.clone() }], |evm, _| Gauge::read_all(&gauges, evm))
        };
        let now = after(0).filter(|now| *now != before && self.entries.include(world, call))?;
        let later: Vec<Vec<U256>> = (1..=BLOCKS_TRIED).filter_map(after).collect();
        let at = (0..gauges.len()).find(|&at| {
            let floor = before[at].saturating_sub(if gauges[at] == (Gauge::Ether { account: call.from }) {
                call.value
            } else {
                U256::ZERO
            });
            let gain = now[at].saturating_sub(floor);
            !gain.is_zero() && later.iter().any(|other| other[at].saturating_sub(floor) <= gain >> 1)
        })?;
        let check = Check::succeeds_with(vec![Reading {
            gauge: gauges[at].clone(),
            movement: Movement::between(before[at], now[at]),
        }]);
        let (function, seen) = (function_name(world, call), check.describe(world));
        Some(Harm {
            text: format!("the block decides {function}: {seen} in this one, and not in one a few seconds later"),
            check,
        })
    }
}
