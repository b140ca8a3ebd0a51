//! A price that one trade can move. A right fix acts as the old code does when the exchange is at rest.

use alloy_primitives::{Address, Selector};
use alloy_sol_types::{SolCall, sol};
use salve_evm::Evm;
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Scene},
    world::{MockKind, MoveKind, World, mocks::mockSkewCall},
};

use super::{
    Rule,
    target::{Entries, Target, function_name, trial},
};

sol! {
    function getReserves() returns (uint112 first, uint112 second, uint32 time);
}

pub(super) struct SpotPrice {
    entries: Entries,
    /// A view may go on quoting the spot price, as long as nothing acts on it.
    acting: Entries,
}

impl SpotPrice {
    pub(super) fn new(target: &Target<'_>) -> Self {
        let functions = [target.detection.entry].into_iter().chain(target.detection.other_entries.iter().copied());
        let acting = target.selectors(&functions.filter(|&id| !target.model[id].is_read_only()).collect::<Vec<_>>());
        Self {
            entries: target.entries.clone(),
            acting: if acting.0.is_empty() { target.entries.clone() } else { acting },
        }
    }
}

pub(super) fn skew(from: Address, pair: Address, value: i8) -> Call {
    Call::new(from, pair, mockSkewCall { value }.abi_encode())
}

/// The calls that put every pushed exchange back at rest.
pub(super) fn settling(world: &World, evm: &mut Evm, from: Address) -> Vec<Call> {
    let pushed = world.mocks_of(MockKind::Pair).filter(|pair| {
        let reserves = evm.view(pair.address, getReservesCall {}.abi_encode()).unwrap_or_default();
        getReservesCall::abi_decode_returns(&reserves).is_ok_and(|reserves| reserves.first != reserves.second)
    });
    pushed.map(|pair| skew(from, pair.address, 0)).collect()
}

impl Rule for SpotPrice {}

impl Trigger for SpotPrice {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        // The price that a fix reads instead may be out of order, which the old code never noticed.
        let is_unasked = |call: &Call| old.trace.frames.iter().all(|frame| frame.to != call.to);
        let faults =
            old.world.moves().into_iter().filter(|step| step.kind == MoveKind::Fault && is_unasked(&step.call));
        let mut faults = faults.filter(|step| {
            old.world.mock(step.call.to).is_some_and(|mock| matches!(mock.kind, MockKind::Feed | MockKind::Stub))
        });
        let is_faulty = faults.any(|step| {
            old.history.iter().any(|past| (past.call.to, &past.call.data) == (step.call.to, &step.call.data))
        });
        if is_faulty && self.entries.entered(old.world, old.call, old.trace) {
            return vec![Allowed::Revert, Allowed::Declared];
        }
        let is_push = old.call.data.starts_with(&mockSkewCall::SELECTOR) && old.world.mock(old.call.to).is_some();
        let setup = settling(old.world, &mut old.before, old.call.from);
        if is_push || setup.is_empty() || !self.entries.entered(old.world, old.call, old.trace) {
            return Vec::new();
        }
        vec![Allowed::Revert, Allowed::ActAs { setup, call: old.call.clone() }]
    }

    fn accepts(&self, _old: &mut Run<'_>, _new: &mut Run<'_>) -> bool {
        true
    }
}

impl Hazard for SpotPrice {
    fn entries(&self) -> &[Option<Selector>] {
        &self.acting.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let (world, attacker) = (hunt.world, hunt.attacker());
        let Some(entry) = hunt.pick(&self.acting.0) else { return Vec::new() };
        let mut endings = Vec::new();
        for push in
            world.mocks_of(MockKind::Pair).flat_map(|pair| [1, -1].map(|value| skew(attacker, pair.address, value)))
        {
            let (mark, from) = (hunt.evm.mark(), hunt.suspect());
            push.run(&mut hunt.evm);
            endings.push(vec![push, hunt.attempt(entry, from).0]);
            hunt.evm.rollback(mark);
        }
        endings
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let settling = Some(settling(world, evm, call.from))
            .filter(|calls| !calls.is_empty() && self.acting.include(world, call))?;
        let mut gauges = [Gauge::holdings(world, call.from), Gauge::assets(world, world.target)].concat();
        // A view that quotes the price moves with it whatever the call does.
        let settled: Vec<&Call> = settling.iter().collect();
        let mut at_rest = trial(evm, &settled, |evm, _| Gauge::read_all(&gauges, evm))?.into_iter();
        gauges.retain(|gauge| at_rest.next() == Some(gauge.read(evm)));
        let look = |evm: &mut Evm, trace: &salve_evm::Trace| (Gauge::read_all(&gauges, evm), trace.word());
        let (pushed, answer) = trial(evm, &[call], look)?;
        let fair = trial(evm, &[&settled[..], &[call]].concat(), look);
        let before = Gauge::read_all(&gauges, evm);
        let function = function_name(world, call);
        let differs = |&at: &usize| pushed[at] != fair.as_ref().map_or(before[at], |(fair, _)| fair[at]);
        let Some(at) = (0..gauges.len()).find(differs) else {
            let answer = answer.filter(|answer| fair.is_some_and(|(_, fair)| fair != Some(*answer)))?;
            let reading = Reading {
                gauge: Gauge::View { to: call.to, data: call.data.clone(), word: 0 },
                movement: Movement::Is(answer),
            };
            return Some(Harm {
                text: format!("one trade moves what {function} answers"),
                check: Check::succeeds_with(vec![reading]),
            });
        };
        let check = Check::succeeds_with(vec![Reading {
            gauge: gauges[at].clone(),
            movement: Movement::between(before[at], pushed[at]),
        }]);
        Some(Harm {
            text: format!(
                "after one trade has pushed the price, {function} gives what it would not at rest: {}",
                check.describe(world)
            ),
            check,
        })
    }
}
