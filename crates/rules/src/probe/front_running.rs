//! A call that pays whoever copies it first, and an allowance that can be spent both before and after it is changed.

use alloy_primitives::{Selector, U256};
use alloy_sol_types::{SolCall, sol};
use salve_evm::Evm;
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Scene},
    world::{ActorKind, World, mocks::approveCall},
};

use super::{
    Rule,
    target::{Entries, Target, account_name, function_name, trial},
};

sol! {
    function allowance(address owner, address spender);
}

pub(super) fn is_approval(target: &Target<'_>) -> bool {
    target.entries.0.contains(&Some(approveCall::SELECTOR.into()))
}

pub(super) struct ApprovalRace {
    entries: Entries,
}

impl ApprovalRace {
    pub(super) fn new(target: &Target<'_>) -> Self {
        Self { entries: target.entries.clone() }
    }
}

/// The allowance that the call replaces and the one that it gives, if neither is zero.
fn replaced(world: &World, evm: &mut Evm, call: &Call) -> Option<(Gauge, U256, U256)> {
    let approval = approveCall::abi_decode(&call.data).ok().filter(|_| call.to == world.target)?;
    let data = allowanceCall { owner: call.from, spender: approval.spender }.abi_encode().into();
    let gauge = Gauge::View { to: world.target, data, word: 0 };
    let present = gauge.read(evm);
    (!present.is_zero() && !approval.amount.is_zero()).then_some((gauge, present, approval.amount))
}

impl Rule for ApprovalRace {}

impl Trigger for ApprovalRace {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        replaced(old.world, &mut old.before, old.call).map(|_| Allowed::Revert).into_iter().collect()
    }
}

impl Hazard for ApprovalRace {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let (world, spender) = (hunt.world, hunt.attacker());
        let approve = |from, amount: u8| {
            Call::new(from, world.target, approveCall { spender, amount: U256::from(amount) }.abi_encode())
        };
        world
            .actors_of(ActorKind::User)
            .take(1)
            .map(|user| vec![approve(user.address, 100), approve(user.address, 50)])
            .collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (gauge, before, after) =
            replaced(scene.world, scene.evm, call).filter(|(_, before, after)| before != after)?;
        trial(scene.evm, &[call], |evm, _| (gauge.read(evm) == after).then_some(()))??;
        let text =
            format!("an allowance of {before} is replaced by {after} at once, so a spender who goes first gets both");
        Some(Harm { text, check: Check::succeeds_with(vec![Reading { gauge, movement: Movement::Is(after) }]) })
    }
}

pub(super) struct CopiedCall {
    entries: Entries,
}

impl CopiedCall {
    pub(super) fn new(target: &Target<'_>) -> Self {
        Self { entries: target.entries.clone() }
    }
}

impl Rule for CopiedCall {}

impl Trigger for CopiedCall {
    /// Binding a call to its sender changes honest use, which only a person can accept.
    fn fired(&self, _old: &mut Run<'_>) -> Vec<Allowed> {
        Vec::new()
    }
}

impl Hazard for CopiedCall {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let (victim, attacker) =
            (hunt.world.actors_of(ActorKind::User).next().map(|actor| actor.address), hunt.attacker());
        hunt.working(&self.entries.0, victim)
            .map(|(call, _)| vec![Call { from: attacker, ..call }])
            .into_iter()
            .collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let victim = world
            .actors_of(ActorKind::User)
            .next()
            .filter(|_| self.entries.include(world, call) && world.is_attacker(call.from))?;
        let honest = Call { from: victim.address, ..call.clone() };
        let mut gain = |account, calls: &[&Call]| {
            let assets = Gauge::assets(world, account);
            let (before, after) =
                (Gauge::read_all(&assets, evm), trial(evm, calls, |evm, _| Gauge::read_all(&assets, evm))?);
            let at = (0..assets.len()).find(|&at| after[at] > before[at])?;
            Some(Reading { gauge: assets[at].clone(), movement: Movement::between(before[at], after[at]) })
        };
        gain(victim.address, &[&honest])?;
        let taken = gain(call.from, &[call])?;
        if gain(victim.address, &[call, &honest]).is_some() {
            return None;
        }
        let (who, function) = (account_name(world, call.from), function_name(world, call));
        let text = format!(
            "{who} copies {}'s {function} and goes first: {}, and {} gets nothing",
            victim.name,
            taken.describe(world),
            victim.name
        );
        Some(Harm { text, check: Check::succeeds_with(vec![taken]) })
    }
}
