//! A queued action that runs before its delay has passed. The time at which it is ready is learnt from the old run:
//! a moment that the queueing call stored and the action never looks at, or else the queueing time plus the delay.

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Selector, U256};
use rustc_hash::FxHashSet;
use salve_evm::{Change, Evm, Tx};
use salve_harness::{
    fuzz::{Allowed, Call, ExtraWrite, Past, Run, Trigger},
    witness::{Check, Harm, Hazard, Hunt, Scene},
    world::{World, written},
};
use salve_solidity::model::{FunctionId, Type, VariableId};

use super::{
    Rule,
    arguments::rewrite,
    target::{Entries, Setting, Target, function_name, relive, simulate},
};

const DELAYS: std::ops::RangeInclusive<u64> = 60..=5 * 365 * 86_400;

pub(super) struct Timelock {
    entries: Entries,
    queue: Entries,
    old: World,
    /// The delay, or if the rule names none, the settings that no function reads.
    unused: Vec<Setting>,
}

impl Timelock {
    pub(super) fn new(target: &Target<'_>, queue: FunctionId, stated: Option<VariableId>) -> Self {
        let model = target.model;
        let mut read = FxHashSet::default();
        for function in
            model.entries(target.contract).into_iter().flat_map(|entry| model.reach(target.contract, entry.id))
        {
            let mut assigned = FxHashSet::default();
            model[function].walk_exprs(&mut |expr| match &expr.kind {
                salve_solidity::model::ExprKind::Assign { target, .. } => _ = assigned.insert(target.span),
                _ if model[function].is_read_only() && model[function].is_entry() || assigned.contains(&expr.span) => {}
                _ => read.extend(expr.as_variable()),
            });
        }
        // Any function that writes what the queueing one does may also set the time.
        let stamped = written(model, target.contract, &model[queue]);
        let others = model.entries(target.contract).into_iter().filter(|entry| entry.id != target.detection.entry);
        let others =
            others.filter(|entry| written(model, target.contract, entry).iter().any(|id| stamped.contains(id)));
        let queues: Vec<FunctionId> = [queue].into_iter().chain(others.map(|entry| entry.id)).collect();
        let declared = model.lineage(target.contract).flat_map(|base| &base.variables).copied();
        let unused = declared.filter(|id| {
            stated.map_or(!read.contains(id), |delay| delay == *id) && matches!(model[*id].ty, Type::Uint(_))
        });
        Self {
            entries: target.entries.clone(),
            queue: target.selectors(&queues),
            old: target.world.clone(),
            unused: unused.filter_map(|id| target.setting(id)).collect(),
        }
    }

    /// The earliest and the latest time that the old code suggests for this call.
    fn ready(&self, history: &[Past], call: &Call, now: &Evm) -> Option<(u64, u64)> {
        let mut earlier: Vec<(u64, Vec<Change>)> = Vec::new();
        let mut evm = relive(&self.old, history, |past, trace, _| {
            if self.queue.include(&self.old, &past.call) {
                earlier.push((
                    past.timestamp,
                    trace.changes.into_iter().filter(|it| it.address == self.old.target).collect(),
                ));
            }
        });
        evm.block = now.block;
        evm.cover(self.old.implementation);
        let trace = evm.simulate(&Tx { comparisons: true, callback: Default::default(), ..call.tx(&evm) });
        // A value that still stands says more than a slot alone, and a record more than a list's length.
        let closeness = |change: &Change| match trace.accesses.iter().find(|access| access.slot == change.slot) {
            None => 0,
            Some(read) => {
                (if read.value == change.after { 16 } else { 1 }) << (8 * usize::from(change.slot.bit_len() > 32))
            }
        };
        let tested = |moment: u64| {
            let pair = [U256::from(moment), U256::from(evm.block.timestamp)];
            trace.comparisons.iter().any(|it| [it.left, it.right] == pair || [it.right, it.left] == pair)
        };
        let related = earlier
            .iter()
            .map(|(time, changes)| (changes.iter().map(closeness).sum::<u64>(), *time, changes))
            .filter(|(shared, ..)| *shared > 0);
        let standing = |time: u64, changes: &[Change]| {
            let now: Vec<Change> =
                changes.iter().map(|it| Change { after: evm.storage(it.address, it.slot), ..*it }).collect();
            let (then, now) = (moments(time, changes), moments(time, &now));
            then.into_iter().filter(|moment| now.contains(moment)).collect::<Vec<_>>()
        };
        let stamped = related.clone().filter(|(_, time, changes)| !standing(*time, changes).is_empty());
        let (_, time, changes) =
            stamped.max_by_key(|(shared, ..)| *shared).or_else(|| related.max_by_key(|(shared, ..)| *shared))?;
        let mut times: Vec<u64> =
            moments(time, changes).into_iter().filter(|&moment| moment > time && !tested(moment)).collect();
        if times.is_empty() {
            let delays = self.unused.iter().map(|setting| setting.read(&self.old, &mut evm).saturating_to::<u64>());
            let since = moments(time, changes).into_iter().max().unwrap_or(time);
            times.extend(delays.filter(|delay| DELAYS.contains(delay)).map(|delay| since + delay));
        }
        Some((*times.iter().min()?, *times.iter().max()?))
    }
}

/// The times, from `now` on, that these writes stored, alone in a slot or packed. Part of an address or a hash can
/// look like one, so a time that is not a whole number of minutes away counts only if it is alone in its slot.
fn moments(now: u64, changes: &[Change]) -> Vec<u64> {
    let windows = changes.iter().flat_map(|change| {
        (0..29_usize).map(move |byte| {
            let [before, after] =
                [change.before, change.after].map(|word| u64::from((word >> (8 * byte)).wrapping_to::<u32>()));
            (before != after).then_some((after, change.after == U256::from(after)))
        })
    });
    let near = windows.flatten().filter(|(time, _)| (now..=now + DELAYS.end()).contains(time));
    near.filter(|(time, is_alone)| *is_alone || (time - now).is_multiple_of(60)).map(|(time, _)| time).collect()
}

impl Rule for Timelock {}

impl Trigger for Timelock {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let early = self.entries.include(old.world, old.call)
            && self
                .ready(old.history, old.call, &old.before)
                .is_some_and(|(_, latest)| old.before.block.timestamp <= latest);
        if early { vec![Allowed::Revert] } else { Vec::new() }
    }

    /// The queueing call now records a time in a variable that was never set.
    fn explains(&self, old: Option<&mut Run<'_>>, write: &ExtraWrite) -> bool {
        let is_moment =
            |now: u64| write.new.checked_sub(U256::from(now)).is_some_and(|ahead| ahead <= U256::from(*DELAYS.end()));
        write.old.is_zero() && write.before.is_zero() && old.is_some_and(|old| is_moment(old.before.block.timestamp))
    }
}

impl Hazard for Timelock {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let Some(entry) = hunt.pick(&self.entries.0) else { return Vec::new() };
        let (call, trace) = hunt.attempt(entry, None);
        if !trace.succeeded() {
            // The action may be queued by a hash, which shows as the key that it was looked up under.
            let key = trace.preimages.iter().filter_map(|it| it.key).rfind(|key| key.bit_len() > 160);
            let queued = key.zip(hunt.working(&self.queue.0, None)).map(|(key, (queue, _))| {
                rewrite(hunt.world, &queue, |_, leaf| {
                    if let DynSolValue::FixedBytes(id, 32) = leaf {
                        *id = key.into();
                    }
                })
            });
            return queued.map(|queue| vec![queue, call]).into_iter().collect();
        }
        let wait = self
            .ready(&hunt.history, &call, &hunt.evm)
            .and_then(|(earliest, _)| earliest.checked_sub(hunt.evm.block.timestamp + 1));
        [Some(call.clone()), wait.map(|seconds| call.after(seconds))]
            .into_iter()
            .flatten()
            .map(|call| vec![call])
            .collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        if !self.entries.include(world, call) || !simulate(evm, call).succeeded() {
            return None;
        }
        let early =
            self.ready(scene.history, call, evm)?.0.checked_sub(evm.block.timestamp).filter(|early| *early > 0)?;
        let check = Check::effects(world, evm, call)?;
        Some(Harm {
            text: format!(
                "{} runs {early} seconds before its delay has passed: {}",
                function_name(world, call),
                check.describe(world)
            ),
            check,
        })
    }
}

/// A function that makes at once a change that others must queue.
pub(super) struct Shortcut {
    entries: Entries,
}

impl Shortcut {
    pub(super) fn new(target: &Target<'_>) -> Self {
        Self { entries: target.entries.clone() }
    }
}

impl Rule for Shortcut {}

impl Trigger for Shortcut {
    /// Closing it takes away a call that worked, which only a person can accept.
    fn fired(&self, _old: &mut Run<'_>) -> Vec<Allowed> {
        Vec::new()
    }
}

impl Hazard for Shortcut {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        hunt.working(&self.entries.0, None).map(|(call, _)| vec![call]).into_iter().collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, now) = (scene.world, scene.evm.block.timestamp);
        let is_sudden = now == world.evm.block.timestamp && self.entries.include(world, call);
        let only_queues = !moments(now, &simulate(scene.evm, call).changes).iter().all(|moment| *moment == now);
        let check = (is_sudden && !only_queues).then(|| Check::effects(world, scene.evm, call)).flatten()?;
        Some(Harm {
            text: format!("{} takes effect with no delay: {}", function_name(world, call), check.describe(world)),
            check,
        })
    }
}
