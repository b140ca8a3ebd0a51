//! Books that are wrong: a claim that stays open once it is paid, and a transfer to oneself that creates balance.

use alloy_primitives::{Address, Selector, U256};
use salve_evm::{Evm, Trace};
use salve_harness::{
    fuzz::{Allowed, Call, ExtraWrite, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Scene},
    world::{World, written},
};

use super::{
    Rule,
    arguments::{rewrite, with_account},
    target::{Entries, Target, account_name, at_once, function_name, names, same_shape, trial},
};

pub(super) struct RepeatableClaim {
    entries: Entries,
    /// Variables that the old code never writes, one of which may be meant to count what was paid.
    unused: Vec<String>,
}

impl RepeatableClaim {
    pub(super) fn new(target: &Target<'_>) -> Self {
        let (model, contract) = (target.model, target.contract);
        let used: Vec<_> =
            model.entries(contract).into_iter().flat_map(|entry| written(model, contract, entry)).collect();
        let unused = model.state_variables(contract).filter(|variable| !used.contains(&variable.id));
        Self { entries: target.entries.clone(), unused: unused.map(|variable| variable.name.clone()).collect() }
    }
}

/// What the call takes out of the contract, for each asset.
fn outflows(world: &World, before: &mut Evm, after: &mut Evm) -> Vec<U256> {
    let assets = Gauge::assets(world, world.target);
    assets.iter().map(|gauge| gauge.read(before).saturating_sub(gauge.read(after))).collect()
}

/// The numbers among a call's arguments, other than zero.
fn amounts(world: &World, call: &Call) -> Vec<U256> {
    let mut found = Vec::new();
    rewrite(world, call, |_, leaf| found.extend(leaf.as_uint().map(|(number, _)| number).filter(|it| !it.is_zero())));
    found
}

/// The records that a run looks up, with what they hold.
fn records(world: &World, trace: &Trace) -> Vec<(U256, U256)> {
    let is_record = |slot: U256| trace.preimages.iter().any(|it| slot.wrapping_sub(it.hash).bit_len() <= 32);
    let reads =
        trace.accesses.iter().filter(|it| it.address == world.target && it.written.is_none() && is_record(it.slot));
    reads.map(|it| (it.slot, it.value)).collect()
}

impl Rule for RepeatableClaim {
    fn needs_earlier_attack(&self) -> bool {
        true
    }
}

impl Trigger for RepeatableClaim {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let call = old.call;
        let earlier = old.history.iter().rposition(|past| (past.call.from, &past.call.data) == (call.from, &call.data));
        // What has been credited since is a new claim.
        let credits = |other: &Call| {
            let concerns = other.from == call.from || names(&other.data, call.from);
            other.to == call.to
                && concerns
                && !self.entries.include(old.world, other)
                && (!other.value.is_zero() || !amounts(old.world, other).is_empty())
        };
        let repeats = earlier.is_some_and(|at| !old.history[at..].iter().any(|past| credits(&past.call)));
        if repeats && self.entries.include(old.world, call) { vec![Allowed::Revert] } else { Vec::new() }
    }

    /// The claim is cleared, lowered by what was paid, or flagged.
    fn explains(&self, old: Option<&mut Run<'_>>, write: &ExtraWrite) -> bool {
        let Some(old) = old.filter(|old| self.entries.include(old.world, old.call)) else { return false };
        let paid = outflows(old.world, &mut old.before, &mut old.after);
        let is_flag =
            write.before.is_zero() && (write.new == U256::ONE || write.new == U256::from(old.before.block.timestamp));
        let is_partial = amounts(old.world, old.call).iter().any(|asked| paid.contains(asked) && *asked < write.before);
        let is_cleared = write.new.is_zero() && !write.keys.is_empty() && !is_partial;
        let may_move =
            write.new < write.before || write.variable.as_ref().is_some_and(|name| self.unused.contains(name));
        write.old == write.before
            && (is_flag || is_cleared || may_move && paid.contains(&write.new.abs_diff(write.before)))
    }
}

impl Hazard for RepeatableClaim {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let from = hunt.suspect();
        hunt.working(&self.entries.0, from).map(|(call, _)| vec![call.clone(), at_once(&call)]).into_iter().collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        scene.history[scene.inherited..]
            .last()
            .filter(|past| at_once(&past.call) == *call && self.entries.include(world, call))?;
        let (mut after, trace) = trial(evm, &[call], |evm, trace| (evm.clone(), trace.clone()))?;
        let is_paid = outflows(world, evm, &mut after).iter().any(|amount| !amount.is_zero());
        let is_open =
            records(world, &trace).into_iter().all(|(slot, value)| after.storage(world.target, slot) == value);
        let check = (is_paid && is_open).then(|| Check::effects(world, evm, call)).flatten()?;
        Some(Harm {
            text: format!("{} pays the same claim again: {}", function_name(world, call), check.describe(world)),
            check,
        })
    }
}

pub(super) struct SelfTransfer {
    entries: Entries,
}

impl SelfTransfer {
    pub(super) fn new(target: &Target<'_>) -> Self {
        Self { entries: target.entries.clone() }
    }

    /// The account that is on both sides of the call.
    fn both_sides(&self, world: &World, call: &Call) -> Option<Address> {
        let mut accounts = vec![call.from];
        rewrite(world, call, |_, leaf| accounts.extend(leaf.as_address()));
        let twice = accounts.iter().find(|&account| accounts.iter().filter(|&other| other == account).count() > 1);
        twice.copied().filter(|_| self.entries.include(world, call))
    }
}

impl Rule for SelfTransfer {}

impl Trigger for SelfTransfer {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let fired = old.trace.succeeded() && self.both_sides(old.world, old.call).is_some();
        if fired { vec![Allowed::Revert, Allowed::Declared] } else { Vec::new() }
    }

    /// The same steps, and the account's balance is what it was, less any fee that the old code took as well.
    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        let Some(account) = self.both_sides(old.world, old.call) else { return false };
        let mut differing = new.trace.changes.iter().filter(|change| !old.trace.changes.contains(change));
        let is_own = |slot: U256| {
            new.trace
                .preimages
                .iter()
                .any(|it| it.key == Some(super::target::word(account)) && slot.wrapping_sub(it.hash).bit_len() <= 8)
        };
        let took_fee = old.trace.changes.len() > 1;
        (same_shape(old.trace, new.trace) || new.trace.changes.is_empty())
            && differing.all(|change| took_fee && change.after < change.before && is_own(change.slot))
    }
}

impl Hazard for SelfTransfer {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let world = hunt.world;
        hunt.working(&self.entries.0, None)
            .map(|(call, _)| vec![with_account(world, &call, None, call.from)])
            .into_iter()
            .collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let account = self.both_sides(world, call)?;
        // Counters rise in any transfer, so only what falls when the recipient is someone else is a balance.
        let to_another = with_account(world, call, None, account.create(0));
        let claims = Gauge::claims(world, account);
        let before = Gauge::read_all(&claims, evm);
        let after = trial(evm, &[call], |evm, _| Gauge::read_all(&claims, evm))?;
        let honest = trial(evm, &[&to_another], |evm, _| Gauge::read_all(&claims, evm));
        let at = (0..claims.len())
            .find(|&at| after[at] > before[at] && honest.as_ref().is_none_or(|honest| honest[at] < before[at]))?;
        let check = Check::succeeds_with(vec![Reading {
            gauge: claims[at].clone(),
            movement: Movement::between(before[at], after[at]),
        }]);
        let (who, function) = (account_name(world, account), function_name(world, call));
        Some(Harm { text: format!("{who} is on both sides of {function}: {}", check.describe(world)), check })
    }
}
