//! A price that is used however old it is.

use alloy_primitives::{Address, Selector, U256};
use alloy_sol_types::{SolCall, sol};
use salve_evm::{Evm, Trace};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Harm, Hazard, Hunt, Replay, Scene},
    world::{ActorKind, MockKind, World, mocks::mockAgeCall},
};
use salve_solidity::model::{ExprKind, VariableId};

use super::{
    Rule,
    arguments::rewrite,
    target::{Entries, Pcs, Setting, Target, account_name, before_last, function_name, outgoing, simulate, trial},
};
use crate::analysis::Site;

/// With no limit in the old code, a fix may choose any that is at least this long.
const SHORTEST_LIMIT: u64 = 60;
/// One that is shorter than this is left unproven.
const USUAL_HEARTBEAT: u64 = 3600;
/// And none is longer than this.
const LONGEST_LIMIT: u64 = 7 * 86_400;

sol! {
    function latestRoundData() returns (uint80 round, int256 answer, uint256 startedAt, uint256 updatedAt, uint80 answeredIn);
}

pub(super) struct StaleOracle {
    entries: Entries,
    site: Pcs,
    limit: Option<Setting>,
}

struct Answer {
    feed: Address,
    age: U256,
    is_positive: bool,
    is_complete: bool,
}

impl StaleOracle {
    pub(super) fn new(target: &Target<'_>, max_age: Option<VariableId>, sibling_check: Option<Site>) -> Self {
        let mut stated = None;
        if let Some(check) = sibling_check.and_then(|site| target.expr(site.function, site.span)) {
            check.walk(&mut |expr| {
                let number = target.model.constant(expr).filter(|_| matches!(expr.kind, ExprKind::Number(_)));
                stated = stated.max(number.filter(|number| *number >= U256::from(SHORTEST_LIMIT)));
            });
        }
        let limit = max_age.and_then(|variable| target.setting(variable)).or(stated.map(Setting::Fixed));
        Self { entries: target.entries.clone(), site: target.calls_at_site(), limit }
    }

    /// Says so, if only the new code refuses the witness's last call with an answer of this age.
    fn refusal(
        &self,
        old: &World,
        new: &World,
        witness: &Replay,
        age: impl FnOnce(&mut Evm) -> Option<U256>,
    ) -> Option<String> {
        let ([mut old_evm, mut new_evm], last) = before_last(old, new, witness)?;
        let age = age(&mut old_evm)?;
        let trace = simulate(&mut old_evm, last);
        let feeds = answers(old, &mut old_evm, &trace, &self.site).into_iter();
        let calls: Vec<Call> =
            feeds.map(|it| Call::new(last.from, it.feed, mockAgeCall { value: age }.abi_encode())).collect();
        let calls: Vec<&Call> = calls.iter().chain([last]).collect();
        let [worked, works] = [&mut old_evm, &mut new_evm].map(|evm| trial(evm, &calls, |_, _| ()).is_some());
        (worked && !works).then(|| format!("{} refuses an answer that is {age} seconds old", function_name(old, last)))
    }
}

fn answers(world: &World, evm: &mut Evm, trace: &Trace, site: &Pcs) -> Vec<Answer> {
    let asked = outgoing(world, trace).filter(|frame| {
        site.made(frame)
            && !(frame.undone && trace.succeeded())
            && world.mock(frame.to).is_some_and(|mock| mock.kind == MockKind::Feed)
    });
    let now = U256::from(evm.block.timestamp);
    let answer = |feed: Address| {
        let round =
            latestRoundDataCall::abi_decode_returns(&evm.view(feed, latestRoundDataCall {}.abi_encode())?).ok()?;
        let (age, is_complete) = (now.saturating_sub(round.updatedAt), round.answeredIn >= round.round);
        Some(Answer { feed, age, is_positive: round.answer.is_positive(), is_complete })
    };
    asked.map(|frame| frame.to).filter_map(answer).collect()
}

impl Rule for StaleOracle {
    fn caveat(&self) -> Option<String> {
        self.limit.is_none().then(|| "whether the patch's limit on a price's age fits the feed's heartbeat".to_owned())
    }

    /// An answer that is just within the contract's own limit must still do.
    fn overreach(&self, old: &World, new: &World, witness: &Replay) -> Option<String> {
        let age = |evm: &mut Evm| self.limit.as_ref()?.read(old, evm).checked_sub(U256::ONE);
        Some(format!("{}, which is within the contract's limit", self.refusal(old, new, witness, age)?))
    }

    fn doubt_about(&self, old: &World, new: &World, witness: &Replay) -> Option<String> {
        let age = |_: &mut Evm| self.limit.is_none().then(|| U256::from(USUAL_HEARTBEAT - 1));
        Some(format!("{}, and many feeds are updated only once an hour", self.refusal(old, new, witness, age)?))
    }
}

impl Trigger for StaleOracle {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let world = old.world;
        // A limit that is kept for each feed cannot be read, and may have been set to any number that a call has given.
        let mut shortest = U256::from(SHORTEST_LIMIT);
        for past in old.history.iter().filter(|past| past.call.to == world.target) {
            rewrite(world, &past.call, |_, leaf| {
                shortest = leaf.as_uint().map_or(shortest, |(given, _)| shortest.min(given.max(U256::ONE)))
            });
        }
        let limit = self.limit.as_ref().map_or(shortest, |limit| limit.read(world, &mut old.before));
        let answers = answers(world, &mut old.before, old.trace, &self.site);
        let unfit = answers.iter().any(|answer| answer.age >= limit || !answer.is_positive || !answer.is_complete);
        if unfit { vec![Allowed::Revert] } else { Vec::new() }
    }
}

impl Hazard for StaleOracle {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let (world, attacker) = (hunt.world, hunt.attacker());
        let Some((call, trace)) = hunt.working(&self.entries.0, None) else { return Vec::new() };
        let limit = self.limit.as_ref().map_or(U256::from(LONGEST_LIMIT), |limit| limit.read(world, &mut hunt.evm));
        let faults = [
            mockAgeCall { value: U256::from(3 * LONGEST_LIMIT) }.abi_encode(),
            mockAgeCall { value: limit.saturating_add(U256::ONE) }.abi_encode(),
        ];
        let feeds = answers(world, &mut hunt.evm, &trace, &Pcs::default()).into_iter().map(|answer| answer.feed);
        feeds
            .flat_map(|feed| faults.clone().map(|fault| vec![Call::new(attacker, feed, fault), call.clone()]))
            .collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let trace = Some(simulate(evm, call)).filter(|trace| trace.succeeded() && self.entries.include(world, call))?;
        let limit = self.limit.as_ref().map(|limit| limit.read(world, evm));
        let administered = scene.history.iter().any(|past| {
            past.call.to == world.target
                && world.actor(past.call.from).is_some_and(|actor| actor.kind == ActorKind::Privileged)
        });
        let stale = answers(world, evm, &trace, &Pcs::default()).into_iter().filter(|answer| answer.is_positive).find(
            |answer| {
                // A limit that cannot be read may have been set to anything, but no test of age survives a time in the future.
                let from_the_future = Call::new(call.from, answer.feed, mockAgeCall { value: U256::MAX }.abi_encode());
                let never_looks = |evm: &mut Evm| trial(evm, &[&from_the_future, call], |_, _| ()).is_some();
                limit.map_or_else(
                    || answer.age > U256::from(LONGEST_LIMIT) && (!administered || never_looks(evm)),
                    |limit| answer.age > limit,
                )
            },
        )?;
        let (function, feed) = (function_name(world, call), account_name(world, stale.feed));
        let text = format!("{function} uses an answer of {feed} that is {} seconds old", stale.age);
        Some(match Check::effects(world, evm, call) {
            Some(check) => Harm { text: format!("{text}: {}", check.describe(world)), check },
            None => trace.word().map(|_| Harm { text, check: Check::succeeds_with(Vec::new()) })?,
        })
    }
}
