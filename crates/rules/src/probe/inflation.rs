//! Share inflation: the first depositor gives the vault a gift, and takes back part of the next deposit with it.

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Address, Selector, U256, uint};
use alloy_sol_types::{Panic, PanicKind, SolCall, SolError};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Scene},
    world::{
        ActorKind, MockKind, World,
        mocks::{FORCER, transferCall},
    },
};

use super::{
    Author, Rule,
    arguments::{borrowed, rewrite, with_account, with_amount},
    target::{Entries, Target, at_once, function_name, names, simulate, trial},
};

const GIFT: U256 = uint!(100_000_000_000_000_000_000_U256);
/// A first deposit below this is what makes the trick cheap, and a fix may refuse it.
const DUST: U256 = uint!(1_000_000_U256);

const FEW_SHARES: U256 = uint!(10_000_U256);

pub(super) struct Inflation {
    entries: Entries,
    author: Author,
}

impl Inflation {
    pub(super) fn new(target: &Target<'_>, author: Author) -> Self {
        Self { entries: target.entries.clone(), author }
    }
}

fn is_gift(world: &World, call: &Call) -> bool {
    let transfer = call.data.starts_with(&transferCall::SELECTOR) && world.mock(call.to).is_some();
    (transfer || call.to == FORCER) && names(&[&[0; 4][..], &call.data[call.data.len() % 32..]].concat(), world.target)
}

fn is_gifted(world: &World, run: &Run<'_>) -> bool {
    is_gift(world, run.call) || run.history.iter().any(|past| is_gift(world, &past.call))
}

fn gift(world: &World, from: Address, asset: Option<Address>) -> Call {
    match asset {
        Some(token) => Call::new(from, token, transferCall { to: world.target, amount: GIFT }.abi_encode()),
        None => Call::new(from, FORCER, world.target.into_word()).with_value(GIFT),
    }
}

/// The attackers' ether and each of their tokens, summed over them.
fn wealth(world: &World, evm: &mut salve_evm::Evm) -> Vec<U256> {
    let each =
        world.actors_of(ActorKind::Attacker).map(|actor| Gauge::read_all(&Gauge::assets(world, actor.address), evm));
    each.reduce(|sum, next| sum.iter().zip(next).map(|(sum, next)| sum.saturating_add(next)).collect())
        .unwrap_or_default()
}

impl Rule for Inflation {
    fn caveat(&self) -> Option<String> {
        (self.author == Author::Person).then(|| "amounts after a gift to the vault, which any fix changes".to_owned())
    }

    fn needs_earlier_attack(&self) -> bool {
        true
    }
}

impl Trigger for Inflation {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let (world, call) = (old.world, old.call);
        if is_gifted(world, old) && self.author == Author::Person {
            return vec![Allowed::Revert, Allowed::Declared];
        }
        let mut amounts = vec![call.value];
        rewrite(world, call, |_, leaf| amounts.extend(leaf.as_uint().map(|(amount, _)| amount)));
        let is_dust = amounts.iter().all(|amount| *amount <= DUST);
        let claims: Vec<Gauge> = world.actors.iter().flat_map(|actor| Gauge::claims(world, actor.address)).collect();
        // A fix may bound what rounding takes, which matters only where few shares are minted.
        let minted =
            Gauge::read_all(&claims, &mut old.after).into_iter().zip(Gauge::read_all(&claims, &mut old.before));
        let fewest = minted.filter(|(after, before)| after > before).map(|(after, before)| after - before).min();
        let is_blurred = matches!(call.callback, salve_evm::Callback::Reenter(_))
            && old.trace.reentries(world.target).next().is_some();
        let refusable =
            is_blurred || fewest.is_none_or(|shares| shares < FEW_SHARES) || is_dust && self.author == Author::Person;
        // With virtual shares, an empty vault no longer divides by zero.
        if old.trace.output == Panic::from(PanicKind::DivisionByZero).abi_encode() {
            return vec![Allowed::Declared];
        }
        if refusable && self.entries.include(world, call) { vec![Allowed::Revert] } else { Vec::new() }
    }

    /// After a gift a share has another price, so amounts differ. Nobody else may be paid.
    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        let world = old.world;
        if !is_gifted(world, old) {
            return new.trace.changes.is_empty() && new.trace.transfers().next().is_none();
        }
        let concerned = |account: Address| account == old.call.from || names(&old.call.data, account);
        world.actors.iter().map(|actor| actor.address).filter(|&account| !concerned(account)).all(|account| {
            let assets = Gauge::assets(world, account);
            let [before, was, is] =
                [&mut old.before, &mut old.after, &mut new.after].map(|evm| Gauge::read_all(&assets, evm));
            is == before || was != before
        })
    }
}

impl Hazard for Inflation {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let (world, attacker) = (hunt.world, hunt.attacker());
        let victim = world.actors_of(ActorKind::User).next().map_or(attacker, |actor| actor.address);
        let Some((deposit, trace)) = hunt.working(&self.entries.0, Some(attacker)) else { return Vec::new() };
        let pulled = trace
            .frames
            .iter()
            .find(|frame| !frame.read_only && world.mock(frame.to).is_some_and(|mock| mock.kind == MockKind::Token));
        let by = |from: Address, amount: U256| {
            let mut is_amount = deposit.value.is_zero();
            // Any later number is a bound on the shares, which the victim leaves open.
            let call = rewrite(world, &with_amount(world, &deposit, amount), |_, leaf| {
                if let DynSolValue::Uint(number, 96..) = leaf
                    && !std::mem::take(&mut is_amount)
                {
                    *number = U256::ZERO;
                }
            });
            Call { from, ..with_account(world, &at_once(&call), None, from) }
        };
        let mut endings = Vec::new();
        for tenths in [9_u8, 19] {
            let start = [
                by(attacker, U256::ONE),
                gift(world, attacker, pulled.map(|frame| frame.to)),
                by(victim, GIFT * U256::from(tenths) / U256::from(10)),
            ];
            let claims = Gauge::claims(world, attacker);
            let Some(held) = trial(&mut hunt.evm, &start.each_ref(), |evm, _| Gauge::read_all(&claims, evm)) else {
                continue;
            };
            let amounts: std::collections::BTreeSet<U256> =
                held.into_iter().filter(|amount| !amount.is_zero()).chain([U256::ONE]).collect();
            for function in
                hunt.functions().into_iter().filter_map(|selector| world.subject.function(selector?.as_slice()))
            {
                let exit =
                    Call { data: borrowed(world, function, Some(&start[0])), ..Call::new(attacker, world.target, []) };
                endings.extend(
                    amounts
                        .iter()
                        .map(|&amount| start.iter().cloned().chain([with_amount(world, &exit, amount)]).collect()),
                );
            }
        }
        endings
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        // Only the trick itself: with other calls among them, a profit may be honest.
        let [.., first, gift, second] = scene.history else { return None };
        let is_deposit = |past: &salve_harness::fuzz::Past| self.entries.include(world, &past.call);
        let others = scene.history.iter().filter(|past| {
            past.call.to == world.target
                && !is_deposit(past)
                && world.actor(past.call.from).is_none_or(|actor| actor.kind != ActorKind::Privileged)
        });
        let gifts = scene.history.iter().filter(|past| is_gift(world, &past.call)).count();
        let fits =
            is_deposit(first) && is_deposit(second) && is_gift(world, &gift.call) && gifts == 1 && others.count() == 0;
        let lone = scene.history.iter().filter(|past| is_deposit(past)).count() == 2;
        if !fits
            || !lone
            || scene.history.len() < scene.inherited + 3
            || world.is_attacker(second.call.from)
            || !world.is_attacker(call.from)
            || !simulate(evm, call).succeeded()
        {
            return None;
        }
        let assets = Gauge::assets(world, call.from);
        let (at_start, before) = (wealth(world, &mut world.evm.clone()), Gauge::read_all(&assets, evm));
        let (at_end, after) = trial(evm, &[call], |evm, _| (wealth(world, evm), Gauge::read_all(&assets, evm)))?;
        let at = (0..assets.len())
            .find(|&at| at_end[at].saturating_sub(at_start[at]) > GIFT / U256::from(100) && after[at] > before[at])?;
        let profit = assets[at].amount(at_end[at] - at_start[at]);
        let text = format!(
            "after a gift to the vault, the first depositor leaves by {} with {profit} of the second's deposit",
            function_name(world, call)
        );
        let reading = Reading { gauge: assets[at].clone(), movement: Movement::between(before[at], after[at]) };
        Some(Harm { text, check: Check::succeeds_with(vec![reading]) })
    }
}
