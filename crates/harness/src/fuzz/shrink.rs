//! Makes a sequence short and its values plain, while it still shows what it showed.

use alloy_primitives::U256;
use salve_evm::{Callback, Reentry};

use super::{Call, abi::Interface};
use crate::world::World;

const MAX_PASSES: usize = 4;
const MAX_LENGTH_TRIED: usize = 4;

/// `holds` must be true of `calls`, and is true of the result.
pub fn shrink(world: &World, mut calls: Vec<Call>, mut holds: impl FnMut(&[Call]) -> bool) -> Vec<Call> {
    let abi = &world.subject.artifact().abi;
    let interface = Interface::new(abi, abi);
    for _ in 0..MAX_PASSES {
        let before = calls.clone();
        drop_calls(&mut calls, &mut holds);
        merge_payments(&mut calls, &mut holds);
        for index in 0..calls.len() {
            simplify(&mut calls, index, &mut holds);
            shorten_arrays(&interface, &mut calls, index, &mut holds);
        }
        round_numbers(&interface, world, &mut calls, &mut holds);
        if calls == before {
            break;
        }
    }
    calls
}

fn drop_calls(calls: &mut Vec<Call>, holds: &mut impl FnMut(&[Call]) -> bool) {
    let mut size = calls.len().div_ceil(2);
    while size > 0 {
        let mut start = 0;
        while start < calls.len() {
            let mut rest = calls.clone();
            let dropped: Vec<Call> = rest.drain(start..calls.len().min(start + size)).collect();
            // The time that passed may matter even when the calls that it passed before do not.
            if let Some(next) = rest.get_mut(start) {
                next.warp += dropped.iter().map(|call| call.warp).sum::<u64>();
                next.roll += dropped.iter().map(|call| call.roll).sum::<u64>();
            }
            if !rest.is_empty() && holds(&rest) {
                *calls = rest;
            } else {
                start += size;
            }
        }
        size /= 2;
    }
}

/// Makes one payment of two that differ only in their amounts.
fn merge_payments(calls: &mut Vec<Call>, holds: &mut impl FnMut(&[Call]) -> bool) {
    for later in (1..calls.len()).rev() {
        let payment = &calls[later];
        let is_alike = |call: &Call| (call.from, call.to, &call.data) == (payment.from, payment.to, &payment.data);
        let Some(earlier) = calls[..later].iter().position(is_alike).filter(|_| !payment.value.is_zero()) else {
            continue;
        };
        let mut merged = calls.clone();
        merged[earlier].value = merged.remove(later).value.saturating_add(calls[earlier].value);
        if holds(&merged) {
            *calls = merged;
        }
    }
}

fn simplify(calls: &mut [Call], index: usize, holds: &mut impl FnMut(&[Call]) -> bool) {
    let changes: [fn(&mut Call); 6] = [
        |call| (call.callback, call.callback_of) = (Callback::Accept, None),
        |call| (call.warp, call.roll) = (0, 0),
        |call| call.as_wallet = false,
        |call| call.origin = None,
        |call| call.callback_of = None,
        |call| {
            if let Callback::Reenter(reentry) = &mut call.callback {
                *reentry = Reentry { times: 1, bubble: false, ..reentry.clone() };
            }
        },
    ];
    for change in changes {
        let before = calls[index].clone();
        change(&mut calls[index]);
        if calls[index] != before && !holds(calls) {
            calls[index] = before;
        }
    }
}

fn shorten_arrays(interface: &Interface, calls: &mut [Call], index: usize, holds: &mut impl FnMut(&[Call]) -> bool) {
    let whole = calls[index].data.clone();
    let resized = (1..=MAX_LENGTH_TRIED).filter_map(|length| interface.entry_of(&whole).resized(&whole, length));
    for shorter in resized.take_while(|data| data.len() < whole.len()) {
        calls[index].data = shorter;
        if holds(calls) {
            return;
        }
    }
    calls[index].data = whole;
}

/// Replaces each number, everywhere at once since amounts tend to be paired, by the plainest one that will do.
fn round_numbers(interface: &Interface, world: &World, calls: &mut Vec<Call>, holds: &mut impl FnMut(&[Call]) -> bool) {
    let mut numbers = Vec::new();
    map_numbers(interface, world, calls, &mut |number| {
        numbers.push(number);
        number
    });
    numbers.sort_unstable();
    numbers.dedup();
    for number in numbers {
        for plain in plainer(number) {
            let simpler =
                map_numbers(interface, world, calls, &mut |other| if other == number { plain } else { other });
            if holds(&simpler) {
                *calls = simpler;
                break;
            }
        }
    }
}

fn map_numbers(interface: &Interface, world: &World, calls: &[Call], map: &mut dyn FnMut(U256) -> U256) -> Vec<Call> {
    let mut rewrite = |data: &mut alloy_primitives::Bytes, value: &mut U256| {
        *value = map(*value);
        for leaf in interface.leaves(data).iter().filter(|leaf| leaf.kind.is_number()) {
            let number = map(leaf.read(data));
            if leaf.kind.holds(number) {
                *data = leaf.replace(data, number);
            }
        }
    };
    let mut calls = calls.to_vec();
    for call in calls.iter_mut().filter(|call| call.to == world.target) {
        rewrite(&mut call.data, &mut call.value);
        if let Callback::Reenter(reentry) = &mut call.callback {
            rewrite(&mut reentry.data, &mut reentry.value);
        }
    }
    calls
}

/// Rounder numbers to try in its place, plainest first. Never zero, with which a sequence shows little.
fn plainer(number: U256) -> Vec<U256> {
    let ten = U256::from(10);
    let Some(digits) = number.checked_log10().filter(|_| number > ten) else { return Vec::new() };
    let power = |exponent: usize| ten.pow(U256::from(exponent));
    let leading = number / power(digits) * power(digits);
    let mut candidates: Vec<U256> = [18, 20, 21, 24].into_iter().filter(|e| *e <= digits).map(power).collect();
    candidates.extend([power(digits), leading, leading.saturating_add(power(digits))]);
    if digits < 18 {
        candidates.splice(0..0, [U256::ONE, power(digits.min(3))]);
    }
    candidates.into_iter().take_while(|candidate| *candidate != number).collect()
}
