//! Reentrancy. The harm is an outcome that the same calls cannot give when they are made one after another.

use alloy_json_abi::StateMutability;
use alloy_primitives::{Address, Selector, U256};
use alloy_sol_types::SolCall;
use itertools::Itertools;
use salve_evm::{Callback, Change, Evm, Reentry, Trace};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Replay, Scene},
    world::{
        ActorKind, MockKind, MoveKind, World,
        mocks::{TokenStyle, mockStyleCall},
    },
};
use salve_solidity::model::FunctionId;

use super::{
    Rule,
    arguments::{borrowed, rewrite, with_amount},
    target::{Entries, Target, account_name, at_once, function_name, names, simulate, trial, word},
};

/// A wallet that is given less cannot write to storage, and so cannot do anything by re-entering.
const GAS_TO_REENTER: u64 = 25_000;
/// A gain below this fraction of the amount that moves is rounding.
const ROUNDING_BITS: usize = 20;

const LOAN: U256 = alloy_primitives::uint!(1_000_000_000_000_000_000_U256);

pub(super) struct Reentrancy {
    entries: Entries,
    reentries: Entries,
    views: Entries,
}

/// What one order of the calls left behind.
struct Outcome {
    calls: Vec<Call>,
    all_succeeded: bool,
    state: (Vec<Change>, Vec<U256>),
}

impl Reentrancy {
    pub(super) fn new(target: &Target<'_>, reentries: &[FunctionId]) -> Self {
        // A view is a finding only where nothing else can be re-entered: any late write shows in some getter.
        let only_views = reentries.iter().all(|&function| target.model[function].is_read_only());
        let views = target.selectors(reentries.iter().filter(|_| only_views));
        let is_open = reentries.is_empty();
        let mut reentries = target.selectors(reentries);
        if is_open {
            let entries = target.model.entries(target.contract).into_iter().filter(|entry| !entry.is_read_only());
            reentries = target.selectors(&entries.map(|entry| entry.id).collect::<Vec<_>>());
        }
        reentries.0.extend(&target.entries.0);
        Self { entries: target.entries.clone(), reentries, views }
    }

    /// A view that answers, during the call, what it answers neither before it nor after it.
    fn misleading_view(&self, scene: &mut Scene<'_>, trace: &Trace, outer: &Call, view: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let frame = trace
            .reentries(world.target)
            .find(|frame| frame.input == view.data && self.views.select(world, &view.data))?;
        let during = U256::from_be_bytes(*frame.output.first_chunk::<32>()?);
        let before = simulate(evm, view).word()?;
        let after = trial(evm, &[outer, view], |_, trace| trace.word())??;
        let is_off = |honest: U256| during.abs_diff(honest) > honest >> ROUNDING_BITS;
        let (view, outer) = (function_name(world, view), function_name(world, outer));
        let text = format!("during {outer}, {view} answers {during}, though it is {before} before and {after} after");
        (is_off(before) && is_off(after)).then(|| Harm { text, check: Check::answers(during) })
    }
}

impl Rule for Reentrancy {
    /// A loan that is repaid from its callback must still work. Random calls seldom get both amounts right.
    fn overreach(&self, old: &World, new: &World, witness: &Replay) -> Option<String> {
        let wallet = old.actors.iter().find(|actor| actor.contract && actor.kind == ActorKind::User)?.address;
        let gifts = old.moves().into_iter().filter(|step| step.kind == MoveKind::Donation).map(|step| step.call);
        let before: Vec<Call> = witness.calls.iter().rev().skip(1).rev().cloned().chain(gifts).collect();
        let [mut old_evm, mut new_evm] = [old.evm.clone(), new.evm.clone()];
        before.iter().for_each(|call| drop((call.run(&mut old_evm), call.run(&mut new_evm))));

        let plain = Call::new(wallet, old.target, []);
        let functions = old.subject.artifact().abi.functions();
        let calls = functions.filter(|function| function.state_mutability != StateMutability::View).map(|function| {
            let call = with_amount(old, &Call { data: borrowed(old, function, Some(&plain)), ..plain.clone() }, LOAN);
            (call, function.state_mutability == StateMutability::Payable)
        });
        let calls: Vec<(Call, bool)> = calls.collect();
        calls.iter().find_map(|(loan, _)| {
            Some(simulate(&mut old_evm, loan)).filter(|trace| !trace.succeeded() && called_wallet(trace).is_some())?;
            let is_the_bug = |inner: &Call| self.entries.include(old, loan) && self.reentries.select(old, &inner.data);
            let repayments = calls.iter().filter(|(inner, _)| !is_the_bug(inner));
            let repayment = repayments.cartesian_product([LOAN, LOAN + LOAN / U256::from(8)]).find_map(
                |((inner, is_payable), amount)| {
                    let (data, value) =
                        (with_amount(old, inner, amount).data, if *is_payable { amount } else { U256::ZERO });
                    let call = loan.clone().with_callback(Callback::Reenter(Reentry {
                        to: inner.to,
                        data,
                        value,
                        times: 1,
                        bubble: true,
                    }));
                    let is_broken =
                        simulate(&mut old_evm, &call).succeeded() && !simulate(&mut new_evm, &call).succeeded();
                    is_broken.then_some(inner)
                },
            )?;
            let (loan, repayment) = (function_name(old, loan), function_name(old, repayment));
            Some(format!("{loan} needs its caller to call {repayment} back, and that no longer works"))
        })
    }
}

impl Trigger for Reentrancy {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let reentered = old.trace.reentries(old.world.target).next().is_some();
        let (Callback::Reenter(reentry), true) = (&old.call.callback, reentered) else { return Vec::new() };
        // A call that works only thanks to its re-entry, as a loan that is repaid in the callback does, is honest use.
        let is_the_bug =
            self.entries.entered(old.world, old.call, old.trace) && self.reentries.select(old.world, &reentry.data);
        let alone = at_once(old.call).with_callback(Callback::Accept);
        let is_required = !is_the_bug && old.trace.succeeded() && !simulate(&mut old.before, &alone).succeeded();
        if is_required { Vec::new() } else { Allowed::for_reentry(old.call) }
    }
}

impl Hazard for Reentrancy {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn opening(&self, world: &World) -> Vec<Call> {
        let hooks = mockStyleCall { value: TokenStyle::CallsBack as u8 }.abi_encode();
        let moves = world.moves().into_iter().map(|step| step.call);
        moves
            .filter(|call| call.data == hooks && world.mock(call.to).is_some_and(|mock| mock.kind == MockKind::Token))
            .collect()
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let from = hunt.suspect();
        let Some(entry) = hunt.pick(&self.entries.0) else { return Vec::new() };
        let (mut outer, mut trace) = hunt.attempt(entry, from);
        if called_wallet(&trace).is_none() {
            outer.as_wallet = true;
            trace = simulate(&mut hunt.evm, &outer);
        }
        let Some(wallet) = called_wallet(&trace) else { return Vec::new() };
        let any = hunt.functions();
        let others = [&self.reentries.0, &self.reentries.0, &any].map(|among| hunt.working(among, Some(wallet)));
        let mut inner: Vec<Call> =
            [outer.clone()].into_iter().chain(others.into_iter().flatten().map(|(call, _)| call)).collect();
        inner.dedup();
        // A call that fails after its callback may be waiting to get back what it lent.
        if !trace.succeeded() {
            let mut lent: Vec<U256> =
                trace.frames.iter().filter(|frame| frame.wallet).map(|frame| frame.value).collect();
            rewrite(hunt.world, &outer, |_, leaf| lent.extend(leaf.as_uint().map(|(amount, _)| amount)));
            let Some(lent) = lent.into_iter().max() else { return Vec::new() };
            let repayments = [lent, lent.saturating_add(lent / U256::from(8))];
            inner =
                inner.iter().flat_map(|call| repayments.map(|amount| with_amount(hunt.world, call, amount))).collect();
        }

        // A second payment needs someone else's funds in the contract.
        let depositor = hunt.world.actors_of(ActorKind::User).next().map(|actor| actor.address);
        let deposit = hunt.history.iter().rfind(|past| past.call.from == wallet && past.call.to == outer.to);
        let deposit = deposit.zip(depositor).map(|(past, from)| Call { from, warp: 0, roll: 0, ..past.call.clone() });
        let mut endings = Vec::new();
        for inner in inner {
            let reentry = Reentry { to: inner.to, data: inner.data, value: inner.value, times: 1, bubble: false };
            let call = Call { callback: Callback::Reenter(reentry), callback_of: Some(wallet), ..outer.clone() };
            endings.push(vec![call.clone()]);
            endings.extend(deposit.clone().map(|deposit| vec![deposit, call]));
        }
        endings
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let Callback::Reenter(reentry) = &call.callback else { return None };
        let trace = Some(simulate(evm, call)).filter(|trace| trace.succeeded() && self.entries.include(world, call))?;
        let kept = trace.reentries(world.target).filter(|frame| !frame.undone && frame.input == reentry.data);
        let kept: Vec<Address> = kept.map(|frame| frame.from).collect();
        let wallet = *kept.first()?;

        let outer = call.clone().with_callback(Callback::Accept);
        let inner =
            Call { as_wallet: true, origin: call.origin, ..Call::new(wallet, reentry.to, reentry.data.clone()) };
        let inner = inner.with_value(reentry.value);
        if world
            .subject
            .function(&inner.data)
            .is_some_and(|function| function.state_mutability == StateMutability::View)
        {
            return self.misleading_view(scene, &trace, &outer, &inner);
        }
        let in_on_it = |account: &Address| {
            [wallet, call.from].contains(account) || world.is_attacker(*account) || names(&reentry.data, *account)
        };
        let side: Vec<Address> = world.actors.iter().map(|actor| actor.address).filter(in_on_it).collect();
        let nested = Outcome::of(evm, &side, vec![call.clone()]);
        let orders = (0..=kept.len()).map(|place| {
            let mut calls = vec![inner.clone(); kept.len()];
            calls.insert(place, outer.clone());
            calls
        });
        let orders: Vec<Outcome> =
            orders.chain([vec![outer.clone()], Vec::new()]).map(|calls| Outcome::of(evm, &side, calls)).collect();
        if orders.iter().any(|order| order.state == nested.state) {
            return None;
        }

        let mut holdings: Vec<Gauge> = side.iter().flat_map(|&account| Gauge::holdings(world, account)).collect();
        // Claims that no view shows.
        let is_theirs = |slot: U256| {
            let mut keyed =
                trace.preimages.iter().filter(|it| side.iter().any(|&account| it.key == Some(word(account))));
            keyed.any(|it| slot.wrapping_sub(it.hash).bit_len() <= 4)
        };
        let unseen =
            trace.changes.iter().filter(|it| it.address == world.target && it.after > it.before && is_theirs(it.slot));
        holdings.extend(unseen.map(|change| Gauge::Slot { address: change.address, slot: change.slot }));
        let possible_in_turn = orders.iter().any(|order| order.all_succeeded && order.calls.len() > kept.len());
        let broken_rule = !possible_in_turn && self.reentries.select(world, &reentry.data);
        let readings = excess(evm, &holdings, &nested, &orders, false).or_else(|| {
            let slots = nested.state.0.iter().map(|change| Gauge::Slot { address: change.address, slot: change.slot });
            let anything: Vec<Gauge> = holdings.iter().cloned().chain(Gauge::facts(world, None)).chain(slots).collect();
            excess(evm, &anything, &nested, &orders, true).filter(|_| broken_rule)
        })?;

        let (who, outer, inner) =
            (account_name(world, wallet), function_name(world, call), function_name(world, &inner));
        let check = Check::succeeds_with(readings);
        let seen = check.describe(world);
        let text = format!("{who} re-enters {inner} during {outer}: {seen}, which the same calls in turn cannot do");
        Some(Harm { text, check })
    }
}

fn called_wallet(trace: &Trace) -> Option<Address> {
    trace
        .frames
        .iter()
        .find(|frame| frame.wallet && !frame.read_only && frame.gas > GAS_TO_REENTER)
        .map(|frame| frame.to)
}

impl Outcome {
    fn of(evm: &mut Evm, side: &[Address], calls: Vec<Call>) -> Self {
        let mark = evm.mark();
        let failures = calls.iter().filter(|call| !call.run(evm).succeeded()).count();
        let state = (evm.changes_since(mark), side.iter().map(|&account| evm.balance(account)).collect());
        evm.rollback(mark);
        Self { calls, all_succeeded: failures == 0, state }
    }

    fn read(&self, evm: &mut Evm, gauges: &[Gauge]) -> Vec<U256> {
        let mark = evm.mark();
        self.calls.iter().for_each(|call| drop(call.run(evm)));
        let values = Gauge::read_all(gauges, evm);
        evm.rollback(mark);
        values
    }
}

/// For every order, a gauge that the nested calls leave higher, or with `either_way`, just different.
fn excess(
    evm: &mut Evm,
    gauges: &[Gauge],
    nested: &Outcome,
    orders: &[Outcome],
    either_way: bool,
) -> Option<Vec<Reading>> {
    let (start, reached) = (Gauge::read_all(gauges, evm), nested.read(evm, gauges));
    let mut chosen: Vec<usize> = Vec::new();
    for order in orders {
        let values = order.read(evm, gauges);
        let tells = |&at: &usize| {
            let noticeable = reached[at].abs_diff(values[at]) > reached[at].abs_diff(start[at]) >> ROUNDING_BITS;
            noticeable && (either_way || reached[at] > values[at])
        };
        if !chosen.iter().any(tells) {
            chosen.push((0..gauges.len()).find(tells)?);
        }
    }
    let reading =
        |at: usize| Reading { gauge: gauges[at].clone(), movement: Movement::between(start[at], reached[at]) };
    Some(chosen.into_iter().map(reading).collect())
}
