//! A missing or broken check on the caller, the upgrade's included.

use alloy_primitives::{Address, Selector};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Harm, Hazard, Hunt, Replay, Scene},
    world::{World, mocks::MARKER},
};

use super::{
    Role, Rule,
    target::{Entries, Target, account_name, at_once, function_name, same_shape, simulate, trial},
};

pub(super) struct Access {
    entries: Entries,
    role: Role,
    /// The check is there, and may be the wrong way round.
    has_check: bool,
}

impl Access {
    pub(super) fn new(target: &Target<'_>) -> Self {
        let has_check = matches!(target.detection.facts, crate::detect::Facts::IneffectiveGuard { .. });
        Self { entries: target.entries.clone(), role: Role::of(target), has_check }
    }
}

fn as_stranger(call: &Call) -> Call {
    Call { from: Address::repeat_byte(0x58), value: Default::default(), ..at_once(call) }
}

impl Rule for Access {
    fn doubt(&self) -> Option<String> {
        self.role.doubt()
    }

    fn doubt_about(&self, _old: &World, new: &World, _witness: &Replay) -> Option<String> {
        super::initializer::open_to_first_caller(&self.entries, new)
    }
}

impl Trigger for Access {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        if !self.entries.entered(old.world, old.call, old.trace) {
            return Vec::new();
        }
        let may_lack = self.role.may_lack(old.world, &mut old.before, old.call);
        if old.trace.succeeded() {
            return if may_lack { vec![Allowed::Revert] } else { Vec::new() };
        }
        let shut_out = self.has_check && !may_lack && simulate(&mut old.before, &as_stranger(old.call)).succeeded();
        if shut_out { vec![Allowed::Declared] } else { Vec::new() }
    }

    /// The holder of the role now gets what a stranger got.
    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        let stranger = simulate(&mut old.before, &as_stranger(old.call));
        let amounts = |trace: &salve_evm::Trace| trace.transfers().map(|frame| frame.value).collect::<Vec<_>>();
        let redirected = amounts(&stranger) == amounts(new.trace) && stranger.logs.len() == new.trace.logs.len();
        same_shape(&stranger, new.trace) || redirected
    }
}

impl Hazard for Access {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let attacker = hunt.attacker();
        let upgrade = Call::new(attacker, hunt.world.target, hunt.world.upgrade_call(MARKER));
        let upgrade = Some(upgrade).filter(|call| self.entries.include(hunt.world, call));
        let own = hunt.working(&self.entries.0, Some(attacker)).map(|(call, _)| call);
        let copied = hunt.working(&self.entries.0, None).map(|(call, _)| Call { from: attacker, ..call });
        // A patch may also let in a role that was not meant.
        let anyone = hunt.pick(&hunt.world.actors).map(|actor| actor.address);
        let other = copied.clone().or(upgrade.clone()).zip(anyone).filter(|_| hunt.suspect().is_none());
        [upgrade, own, copied, other.map(|(call, from)| Call { from, ..call })]
            .into_iter()
            .flatten()
            .map(|call| vec![call])
            .collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        trial(evm, &[call], |_, _| ())?;
        if !self.entries.include(world, call) || !self.role.lacks(world, evm, scene.history, call) {
            return None;
        }
        let check = Check::effects(world, evm, call)?;
        let (who, function) = (account_name(world, call.from), function_name(world, call));
        Some(Harm { text: format!("{who}, who lacks the role, calls {function}: {}", check.describe(world)), check })
    }
}
