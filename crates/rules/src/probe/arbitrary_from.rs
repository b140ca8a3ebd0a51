//! A transfer out of an account that the caller names.

use alloy_primitives::{Address, Selector, U256};
use salve_evm::{Callback, Reentry};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Replay, Scene},
    world::{ActorKind, World},
};
use salve_solidity::model::VariableId;

use super::{
    Rule,
    arguments::{rewrite, with_account, with_amount},
    delegates,
    target::{Entries, Target, account_name, before_last, function_name, names, same_shape, trial, was_named, word},
};

pub(super) struct ArbitraryFrom {
    entries: Entries,
    /// The function whose parameter is known, and that parameter's position.
    parameter: Option<(Selector, usize)>,
    /// Any change to the account's record is a harm, and not only a loss.
    guards_records: bool,
}

impl ArbitraryFrom {
    pub(super) fn new(target: &Target<'_>, from: VariableId) -> Self {
        let entry = &target.model[target.detection.entry];
        let position = entry.parameters.iter().position(|&parameter| parameter == from);
        Self {
            entries: target.entries.clone(),
            guards_records: target.detection.finding.class == salve_core::Class::AccessControl,
            parameter: target.model.selector(entry.id).map(Selector::from).zip(position),
        }
    }

    fn position(&self, call: &Call) -> Option<usize> {
        self.parameter.filter(|(selector, _)| call.selector() == Some(*selector)).map(|(_, position)| position)
    }

    fn payers(&self, world: &World, call: &Call) -> Vec<Address> {
        let (mut payers, position) = (Vec::new(), self.position(call));
        rewrite(world, call, |at, leaf| {
            payers.extend(leaf.as_address().filter(|_| position.is_none_or(|known| known == at)))
        });
        payers.retain(|payer| *payer != call.from);
        payers
    }
}

/// Whether the call only carries out what the payer set up: the payer's own record decides, the caller names no
/// amount, and neither it nor anyone whom it names gains.
fn is_standing_order(scene: &mut Scene<'_>, call: &Call, payers: &[Address]) -> bool {
    let (world, evm) = (scene.world, &mut *scene.evm);
    let has_called =
        |payer: Address| scene.history.iter().any(|past| past.call.from == payer && past.call.to == world.target);
    let accounts = world.actors.iter().map(|actor| actor.address).filter(|account| !payers.contains(account));
    let side =
        accounts.filter(|&account| world.is_attacker(account) || account == call.from || names(&call.data, account));
    let gains: Vec<Gauge> = side.flat_map(|account| Gauge::holdings(world, account)).collect();
    let before = Gauge::read_all(&gains, evm);
    let verdict = trial(evm, &[call], |evm, trace| {
        let mut records = trace
            .preimages
            .iter()
            .filter(|it| payers.iter().any(|&payer| it.key == Some(word(payer)) && has_called(payer)));
        let is_set = |hash: U256| {
            trace.accesses.iter().any(|it| {
                it.address == world.target && !it.value.is_zero() && it.slot.wrapping_sub(hash).bit_len() <= 4
            })
        };
        let steps: Vec<U256> = trace.changes.iter().map(|it| it.after.abs_diff(it.before)).collect();
        let mut names_amount = false;
        rewrite(world, call, |_, leaf| {
            names_amount |= leaf.as_uint().is_some_and(|(amount, _)| steps.contains(&amount))
        });
        let gained = Gauge::read_all(&gains, evm).iter().zip(&before).any(|(after, before)| after > before);
        records.any(|it| is_set(it.hash)) && !names_amount && !gained
    });
    verdict == Some(true)
}

impl Rule for ArbitraryFrom {
    fn doubt_about(&self, old: &World, new: &World, witness: &Replay) -> Option<String> {
        let (chains, last) = before_last(old, new, witness)?;
        self.payers(old, last).into_iter().find_map(|holder| delegates::shut_out(old, chains.clone(), last, holder))
    }
}

impl Trigger for ArbitraryFrom {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let (world, call) = (old.world, old.call);
        if !self.entries.include(world, call) || self.payers(world, call).is_empty() {
            return Vec::new();
        }
        let caller_pays = with_account(world, call, self.position(call), call.from);
        let mut allowed = vec![Allowed::Revert, Allowed::act_as(caller_pays.clone()), Allowed::Declared];
        // Once the caller pays, the token calls its hook, and so makes a call that the old run never saw.
        if let Callback::Reenter(reentry) = &call.callback {
            let inner = Call::new(call.from, reentry.to, reentry.data.clone());
            let data = with_account(world, &inner, self.position(&inner), call.from).data;
            let both_pay = caller_pays.clone().with_callback(Callback::Reenter(Reentry { data, ..reentry.clone() }));
            allowed.extend([both_pay, caller_pays.with_callback(Callback::Accept)].map(Allowed::act_as));
        }
        allowed
    }

    /// As before, except that an allowance is spent.
    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        let extra: Vec<_> = new.trace.changes.iter().filter(|change| !old.trace.changes.contains(change)).collect();
        old.trace.succeeded()
            && old.trace.changes.iter().all(|change| new.trace.changes.contains(change))
            && (same_shape(old.trace, new.trace)
                || old.trace.transfers().count() == 0 && new.trace.transfers().count() == 0)
            && matches!(extra[..], [spent] if spent.after < spent.before)
    }
}

impl Hazard for ArbitraryFrom {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let (world, attacker) = (hunt.world, hunt.attacker());
        let users: Vec<Address> = world.actors_of(ActorKind::User).map(|actor| actor.address).collect();
        let (Some(entry), Some(victim)) = (hunt.pick(&self.entries.0), hunt.pick(&users)) else { return Vec::new() };
        let (call, _) = hunt.attempt(entry, Some(attacker));
        let theft = with_account(world, &call, self.position(&call), victim);
        // A check may look for consent in a record that the caller can write itself.
        let functions = hunt.functions();
        let forged =
            hunt.working(&functions, Some(attacker)).map(|(other, _)| with_account(world, &other, None, victim));
        let stake = hunt.working(&functions, Some(victim)).map(|(stake, _)| stake);
        let least = with_amount(world, &theft, U256::ONE);
        vec![vec![theft], vec![call], stake.into_iter().chain(forged).chain([least]).collect()]
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm, history) = (scene.world, &mut *scene.evm, scene.history);
        // A role may have been given the right to move others' funds, and so may an account that was ever named.
        let is_outsider = world.actor(call.from).is_some_and(|actor| actor.kind != ActorKind::Privileged);
        if !self.entries.include(world, call) || !is_outsider || was_named(world, history, call.from, None) {
            return None;
        }
        let mut victims = self.payers(world, call);
        victims.retain(|&payer| world.actor(payer).is_some() && !was_named(world, history, call.from, Some(payer)));
        let gauges: Vec<Gauge> = victims.iter().flat_map(|&victim| Gauge::holdings(world, victim)).collect();
        let signed = |trace: &salve_evm::Trace| {
            trace.recoveries().any(|it| it.signer.is_some_and(|signer| victims.contains(&signer)))
        };
        let after = trial(evm, &[call], |evm, trace| (!signed(trace)).then(|| Gauge::read_all(&gauges, evm)))??;
        let readings = gauges
            .into_iter()
            .zip(after)
            .map(|(gauge, after)| Reading { movement: Movement::between(gauge.read(evm), after), gauge });
        let loss = readings.into_iter().find(|reading| matches!(reading.movement, Movement::Falls(_)));
        let loss = loss.or_else(|| {
            let settings =
                victims.iter().flat_map(|&victim| Gauge::facts(world, Some(victim))).filter(|_| self.guards_records);
            let readings = Check::FAILS.with_movements(evm, call, settings.collect()).readings;
            let changed = readings.into_iter().find(|reading| reading.movement != Movement::Stays)?;
            Some(Reading { movement: Movement::Changes, ..changed })
        })?;
        if !self.guards_records && is_standing_order(scene, call, &victims) {
            return None;
        }
        let (who, function) = (account_name(world, call.from), function_name(world, call));
        let text = format!("{who} calls {function} with another's account, without consent: {}", loss.describe(world));
        Some(Harm { text, check: Check::succeeds_with(vec![loss]) })
    }
}
