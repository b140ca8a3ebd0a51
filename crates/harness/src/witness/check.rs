//! A harm as plain data: what the last call of a sequence does, when the bug is there.

use alloy_primitives::U256;
use itertools::Itertools;
use salve_evm::{Evm, Trace};
use serde::{Deserialize, Serialize};

use super::Gauge;
use crate::{
    fuzz::Call,
    world::{IMPLEMENTATION_SLOT, World},
};

const MAX_EFFECTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Movement {
    /// By exactly this much.
    Rises(U256),
    Falls(U256),
    Changes,
    Stays,
    /// It has this value afterwards.
    Is(U256),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub gauge: Gauge,
    pub movement: Movement,
}

/// The harm is there if the call ends this way and every reading holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub succeeds: bool,
    pub readings: Vec<Reading>,
    /// A call that, made again and again, adds at least this much gas to the last call each time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<(Call, u64)>,
    /// What a view answers when a wallet asks it in the middle of the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<U256>,
}

impl Movement {
    pub fn between(before: U256, after: U256) -> Self {
        match after.cmp(&before) {
            std::cmp::Ordering::Greater => Self::Rises(after - before),
            std::cmp::Ordering::Less => Self::Falls(before - after),
            std::cmp::Ordering::Equal => Self::Stays,
        }
    }

    fn holds(self, before: U256, after: U256) -> bool {
        match (self, Self::between(before, after)) {
            (Self::Is(value), _) => after == value,
            (Self::Changes, seen) => seen != Self::Stays,
            (wanted, seen) => wanted == seen,
        }
    }
}

impl Reading {
    pub fn describe(&self, world: &World) -> String {
        let label = self.gauge.label(world);
        match self.movement {
            Movement::Rises(by) => format!("{label} rises by {}", self.gauge.amount(by)),
            Movement::Falls(by) => format!("{label} falls by {}", self.gauge.amount(by)),
            Movement::Is(value) => format!("{label} is {value}"),
            Movement::Changes => format!("{label} changes"),
            Movement::Stays => format!("{label} stays the same"),
        }
    }
}

impl Check {
    pub const FAILS: Self = Self { succeeds: false, readings: Vec::new(), growth: None, answer: None };
    /// How often the call of a growth is made.
    pub const GROWTH: u64 = 16;

    pub fn succeeds_with(readings: Vec<Reading>) -> Self {
        Self { succeeds: true, readings, ..Self::FAILS }
    }

    pub fn grows(by: Call, gas_each: u64) -> Self {
        Self { succeeds: true, growth: Some((Call { warp: 0, roll: 0, ..by }, gas_each)), ..Self::FAILS }
    }

    pub fn answers(word: U256) -> Self {
        Self { succeeds: true, answer: Some(word), ..Self::FAILS }
    }

    /// The gas that the call needs more once `by` has been made [`Self::GROWTH`] times, which it leaves made.
    /// Where one account may make it only once, each time has its own.
    pub fn added_gas(evm: &mut Evm, by: &Call, call: &Call) -> Option<u64> {
        let gas = |evm: &mut Evm| {
            Some(evm.simulate(&call.tx(evm))).filter(Trace::succeeded).map(|trace| trace.frames[0].gas_used)
        };
        let before = gas(evm)?;
        for _ in 0..Self::GROWTH {
            let from = by.from.create(evm.nonce(by.from));
            evm.set_nonce(by.from, evm.nonce(by.from) + 1);
            evm.set_balance(from, by.value);
            if !by.run(evm).succeeded() {
                Call { from, ..by.clone() }.run(evm);
            }
        }
        gas(evm)?.checked_sub(before)
    }

    /// The most telling things that a call changes: assets, then views, and storage only if nothing else shows it.
    /// `None` if it fails or changes nothing. The chain is left as it was.
    pub fn effects(world: &World, evm: &mut Evm, call: &Call) -> Option<Self> {
        let accounts = || world.actors.iter().map(|actor| actor.address);
        let gauges: Vec<Gauge> = ([world.target].into_iter().chain(accounts()))
            .flat_map(|account| Gauge::assets(world, account))
            .chain(Gauge::facts(world, None))
            .chain(accounts().flat_map(|account| Gauge::facts(world, Some(account))))
            .collect();
        let mark = evm.mark();
        let trace = call.run(evm);
        let after = trace.succeeded().then(|| Gauge::read_all(&gauges, evm));
        evm.rollback(mark);

        // After an upgrade every view is another contract's, so they tell nothing.
        if trace.changes.iter().any(|change| (change.address, change.slot) == (world.target, IMPLEMENTATION_SLOT)) {
            let gauge = Gauge::Slot { address: world.target, slot: IMPLEMENTATION_SLOT };
            return Some(Self::succeeds_with(vec![Reading { gauge, movement: Movement::Changes }]));
        }
        let mut readings = Vec::new();
        for (gauge, after) in gauges.into_iter().zip(after?) {
            let movement = match Movement::between(gauge.read(evm), after) {
                Movement::Stays => continue,
                amount if gauge.is_number(world) => amount,
                _ => Movement::Changes,
            };
            readings.push(Reading { gauge, movement });
        }
        if readings.is_empty() {
            let slots = trace.changes.iter().map(|change| Gauge::Slot { address: change.address, slot: change.slot });
            readings.extend(slots.map(|gauge| Reading { gauge, movement: Movement::Changes }));
        }
        readings.truncate(MAX_EFFECTS);
        (!readings.is_empty()).then(|| Self::succeeds_with(readings))
    }

    /// Adds what the call does to each of these gauges that is not yet among the readings.
    pub fn with_movements(mut self, evm: &mut Evm, call: &Call, gauges: Vec<Gauge>) -> Self {
        let (before, mark) = (Gauge::read_all(&gauges, evm), evm.mark());
        call.run(evm);
        for (gauge, before) in gauges.into_iter().zip(before) {
            if self.readings.iter().all(|reading| reading.gauge != gauge) {
                self.readings.push(Reading { movement: Movement::between(before, gauge.read(evm)), gauge });
            }
        }
        evm.rollback(mark);
        self
    }

    /// Makes the call, and says whether it did the harm.
    pub fn run(&self, evm: &mut Evm, call: &Call) -> bool {
        evm.advance(call.warp, call.roll);
        let grew =
            self.growth.as_ref().is_none_or(|(by, each)| Self::added_gas(evm, by, call) >= Some(each * Self::GROWTH));
        let before: Vec<U256> = self.readings.iter().map(|reading| reading.gauge.read(evm)).collect();
        let trace = Call { warp: 0, roll: 0, ..call.clone() }.run(evm);
        let holds = |(reading, before): (&Reading, U256)| reading.movement.holds(before, reading.gauge.read(evm));
        let answered = self.answer.is_none_or(|word| {
            trace
                .reentries(call.to)
                .any(|frame| frame.succeeded() && frame.output.starts_with(&word.to_be_bytes::<32>()))
        });
        grew && answered && trace.succeeded() == self.succeeds && self.readings.iter().zip(before).all(holds)
    }

    pub fn describe(&self, world: &World) -> String {
        let moving = self.readings.iter().filter(|reading| reading.movement != Movement::Stays);
        let told: Vec<&Reading> =
            if moving.clone().next().is_some() { moving.collect() } else { self.readings.iter().collect() };
        told.into_iter().take(MAX_EFFECTS).map(|reading| reading.describe(world)).join(", and ")
    }
}
