//! A trade that takes any price, though its caller may have given the least that it accepts.

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Selector, U256};
use salve_evm::Evm;
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Scene},
    world::{MockKind, World},
};
use salve_solidity::model::{Type, VariableId};

use super::{
    Rule,
    arguments::{decode, rewrite},
    spot_price::{settling, skew},
    target::{Entries, Target, at_once, function_name, trial},
    watched::acts_exactly,
};

pub(super) struct Slippage {
    entries: Entries,
    /// The position of an amount that the function takes and never uses.
    bound: Option<usize>,
}

impl Slippage {
    pub(super) fn new(target: &Target<'_>) -> Self {
        let entry = &target.model[target.detection.entry];
        let mut used = Vec::new();
        entry.walk_exprs(&mut |expr| used.extend(expr.as_variable()));
        let is_idle = |id: VariableId| matches!(target.model[id].ty, Type::Uint(_)) && !used.contains(&id);
        let bound = entry.parameters.iter().position(|&id| is_idle(id));
        Self { entries: if bound.is_some() { target.selectors(&[entry.id]) } else { target.entries.clone() }, bound }
    }

    fn least(&self, world: &World, call: &Call) -> Option<U256> {
        Some(decode(world, call)?.get(self.bound?)?.as_uint()?.0)
    }
}

/// The largest gain of any asset, by anyone but the exchange, once these calls have been made.
fn proceeds(world: &World, evm: &mut Evm, calls: &[&Call]) -> Option<(U256, Gauge)> {
    let accounts = world.actors.iter().map(|actor| actor.address).chain([world.target]);
    let gauges: Vec<Gauge> = accounts.flat_map(|account| Gauge::assets(world, account)).collect();
    let after = trial(evm, calls, |evm, _| Gauge::read_all(&gauges, evm))?;
    let gains = gauges.into_iter().zip(after).map(|(gauge, after)| (after.saturating_sub(gauge.read(evm)), gauge));
    gains.max_by_key(|(gain, _)| *gain)
}

impl Rule for Slippage {}

impl Trigger for Slippage {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let (world, call) = (old.world, at_once(old.call).with_callback(Default::default()));
        let fired = self.entries.include(world, &call)
            && match self.least(world, &call) {
                Some(least) => proceeds(world, &mut old.before, &[&call]).is_some_and(|(got, _)| got < least),
                None => !settling(world, &mut old.before, call.from).is_empty(),
            };
        let passes_it_on = self.entries.include(world, &call).then_some(Allowed::Declared);
        fired.then_some(Allowed::Revert).into_iter().chain(passes_it_on).collect()
    }

    /// The exchange is given another bound, and all else is as before.
    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        acts_exactly(old.trace, new.trace)
    }
}

impl Hazard for Slippage {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let (world, attacker) = (hunt.world, hunt.attacker());
        let Some((call, _)) = hunt.working(&self.entries.0, None) else { return Vec::new() };
        let Some((fair, _)) = proceeds(world, &mut hunt.evm, &[&call]) else { return Vec::new() };
        let call = rewrite(world, &call, |at, leaf| {
            if let (DynSolValue::Uint(least, _), true) = (leaf, Some(at) == self.bound) {
                *least = fair;
            }
        });
        let pushes = world.mocks_of(MockKind::Pair).flat_map(|pair| [1, -1].map(|by| skew(attacker, pair.address, by)));
        pushes.map(|push| vec![push, call.clone()]).collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let at_rest = Some(settling(world, evm, call.from))
            .filter(|calls| !calls.is_empty() && self.entries.include(world, call))?;
        let (fair, gauge) = proceeds(world, evm, &at_rest.iter().chain([call]).collect::<Vec<_>>())?;
        let before = gauge.read(evm);
        let got = trial(evm, &[call], |evm, _| gauge.read(evm))?.checked_sub(before)?;
        if got >= fair || self.least(world, call).is_some_and(|least| got >= least) {
            return None;
        }
        let text = format!(
            "after another's trade, {} goes through for {} in place of {}",
            function_name(world, call),
            gauge.amount(got),
            gauge.amount(fair)
        );
        Some(Harm {
            text,
            check: Check::succeeds_with(vec![Reading { gauge, movement: Movement::between(before, before + got) }]),
        })
    }
}
