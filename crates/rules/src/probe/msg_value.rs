//! One payment that counts for every item of a batch. Each item's price is learnt by buying it alone.

use alloy_dyn_abi::DynSolValue;
use alloy_json_abi::StateMutability;
use alloy_primitives::{Selector, U256};
use salve_evm::{Evm, Tx};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger, ether},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Replay, Scene},
    world::World,
};

use super::{
    Rule,
    arguments::{decode, encode, rewrite},
    target::{Entries, Target, at_once, function_name, trial},
};

/// More than fit in a call's gas.
const MAX_ITEMS: usize = 1000;

pub(super) struct MsgValueLoop {
    entries: Entries,
}

impl MsgValueLoop {
    pub(super) fn new(target: &Target<'_>) -> Self {
        Self { entries: target.entries.clone() }
    }
}

/// The batch as one call for each item: of its arrays, or of a count if it has no array.
fn items(world: &World, call: &Call) -> Option<Vec<Call>> {
    let values = decode(world, call)?;
    let length = values.iter().filter_map(DynSolValue::as_array).map(<[_]>::len).max();
    let is_count = |value: &DynSolValue| {
        value.as_uint().is_some_and(|(count, _)| (2..=MAX_ITEMS).contains(&count.saturating_to::<usize>()))
    };
    let counter = values.iter().rposition(is_count).filter(|_| length.is_none());
    let count = length.or_else(|| Some(values[counter?].as_uint()?.0.saturating_to()))?;
    let item = |index: usize| {
        let single = values.iter().enumerate().map(|(at, value)| match value.as_array() {
            Some(all) if all.len() == count => DynSolValue::Array(vec![all[index].clone()]),
            _ if Some(at) == counter => DynSolValue::Uint(U256::ONE, 256),
            _ => value.clone(),
        });
        Call { data: encode(&call.data, single.collect()), ..at_once(call) }
    };
    (2..=MAX_ITEMS).contains(&count).then(|| (0..count).map(item).collect())
}

/// What every account holds after the calls, but for the payer's ether.
fn holdings(world: &World, evm: &mut Evm, calls: &[&Call]) -> Option<Vec<U256>> {
    let mut gauges: Vec<Gauge> = world.actors.iter().flat_map(|actor| Gauge::holdings(world, actor.address)).collect();
    gauges.retain(|gauge| calls.iter().all(|call| *gauge != Gauge::Ether { account: call.from }));
    trial(evm, calls, |evm, _| Gauge::read_all(&gauges, evm))
}

/// The items, each with the least ether that buys what it gets here. `None` if one cannot be bought alone.
fn priced(world: &World, evm: &mut Evm, call: &Call) -> Option<Vec<Call>> {
    let (mark, mut bought) = (evm.mark(), Vec::<Call>::new());
    evm.cover(world.implementation_in(evm));
    let all = items(world, call)?.into_iter().try_for_each(|item| {
        // Past the first few, like items have a like price.
        if let Some(like) = bought.last().filter(|last| last.data == item.data && bought.len() > 3).cloned() {
            return like.run(evm).succeeded().then(|| bought.push(like));
        }
        let compared = evm.simulate(&Tx { comparisons: true, ..item.tx(evm) }).comparisons;
        let against = compared.iter().filter(|it| it.left == item.value || it.right == item.value);
        let mut prices: Vec<U256> =
            against.flat_map(|it| [it.left, it.right]).chain([U256::ZERO, item.value]).collect();
        rewrite(world, &item, |_, leaf| prices.extend(leaf.as_uint().map(|(amount, _)| amount)));
        prices.sort_unstable();
        prices.dedup();
        let full = holdings(world, evm, &[&item]);
        let item = prices.into_iter().map(|price| item.clone().with_value(price)).find(|cheaper| {
            holdings(world, evm, &[cheaper]).is_some_and(|got| full.as_ref().is_none_or(|full| got == *full))
        })?;
        item.run(evm);
        bought.push(item);
        Some(())
    });
    evm.rollback(mark);
    all.map(|()| bought)
}

fn total(items: &[Call]) -> U256 {
    items.iter().fold(U256::ZERO, |sum, item| sum.saturating_add(item.value))
}

fn is_calls(world: &World, call: &Call) -> bool {
    world.subject.function(&call.data).is_some_and(|function| function.inputs.iter().any(|input| input.ty == "bytes[]"))
}

impl Rule for MsgValueLoop {
    fn overreach(&self, old: &World, new: &World, witness: &Replay) -> Option<String> {
        let (batch, first) = witness.calls.split_last().filter(|(batch, _)| !is_calls(old, batch))?;
        let [mut old_evm, mut new_evm] = [old.evm.clone(), new.evm.clone()];
        first.iter().for_each(|call| drop((call.run(&mut old_evm), call.run(&mut new_evm))));
        old_evm.advance(batch.warp, batch.roll);
        let owed = total(&priced(old, &mut old_evm, batch)?);
        let refused = !batch.clone().with_value(owed).run(&mut new_evm).succeeded();
        refused.then(|| {
            format!("{} refuses a batch that is paid in full, with {}", function_name(old, batch), ether(owed))
        })
    }
}

impl Trigger for MsgValueLoop {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let (world, call) = (old.world, old.call);
        if !self.entries.include(world, call) {
            return Vec::new();
        }
        // A batch of calls cannot tell whose the ether is, so a right fix may take none at all.
        if is_calls(world, call) && !call.value.is_zero() {
            return vec![Allowed::Revert];
        }
        let Some(items) = priced(world, &mut old.before, call) else {
            let is_empty = decode(world, call).is_some_and(|all| {
                all.iter().any(|value| {
                    value.as_array().is_some_and(<[_]>::is_empty)
                        || value.as_uint().is_some_and(|(count, _)| count.is_zero())
                })
            });
            return if is_empty { vec![Allowed::Revert] } else { Vec::new() };
        };
        if total(&items) == call.value { vec![Allowed::Declared] } else { vec![Allowed::Revert, Allowed::Declared] }
    }

    /// The batch gives what its items give when they share the payment.
    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        let (world, call) = (old.world, at_once(old.call));
        let Some(priced) = priced(world, &mut old.before, &call) else { return false };
        let share = call.value / U256::from(priced.len());
        let shared: Vec<Call> = priced.iter().map(|item| item.clone().with_value(share)).collect();
        let kinds = |trace: &salve_evm::Trace| {
            trace.logs.iter().map(|log| log.data.topics().first().copied()).collect::<Vec<_>>()
        };
        if old.trace.succeeded() && kinds(old.trace) != kinds(new.trace) {
            return false;
        }
        let got = holdings(world, &mut new.before, &[&call]);
        let mut ways = [priced, shared].into_iter().filter(|items| total(items) <= call.value);
        ways.any(|items| {
            holdings(world, &mut old.before, &items.iter().collect::<Vec<_>>()).is_some_and(|fair| Some(fair) == got)
        })
    }
}

impl Hazard for MsgValueLoop {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let (world, attacker) = (hunt.world, hunt.attacker());
        let Some(entry) = hunt.pick(&self.entries.0) else { return Vec::new() };
        let (call, _) = hunt.attempt(entry, Some(attacker));
        if !is_calls(world, &call) {
            let prices = priced(world, &mut hunt.evm, &call).unwrap_or_default();
            let dearest = prices.iter().map(|item| item.value).max().map(|price| call.clone().with_value(price));
            return [Some(call), dearest].into_iter().flatten().map(|call| vec![call]).collect();
        }
        let payable = world
            .subject
            .artifact()
            .abi
            .functions()
            .filter(|function| function.state_mutability == StateMutability::Payable);
        let payable: Vec<_> = payable.map(|function| Some(function.selector())).collect();
        let batch = hunt.working(&payable, Some(attacker)).zip(decode(world, &call)).map(|((inner, _), values)| {
            let twice = DynSolValue::Array(vec![DynSolValue::Bytes(inner.data.to_vec()); 2]);
            let values = values.into_iter().map(|value| if value.as_array().is_some() { twice.clone() } else { value });
            vec![Call { data: encode(&call.data, values.collect()), value: inner.value, ..call.clone() }]
        });
        batch.into_iter().collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let got = holdings(world, evm, &[call]).filter(|_| self.entries.include(world, call))?;
        let items = priced(world, evm, call).filter(|items| total(items) > call.value)?;
        let fair = holdings(world, evm, &items.iter().collect::<Vec<_>>())?;
        let check =
            Check::effects(world, evm, call).filter(|_| got.iter().zip(&fair).all(|(got, fair)| got >= fair))?;
        let claims = world.actors.iter().flat_map(|actor| Gauge::claims(world, actor.address));
        let (function, paid, owed) = (function_name(world, call), ether(call.value), ether(total(&items)));
        let text = format!("{function} gives for {paid} what costs {owed} one item at a time");
        Some(Harm { text, check: check.with_movements(evm, call, claims.collect()) })
    }
}
