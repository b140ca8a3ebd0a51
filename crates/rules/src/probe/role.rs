//! Who holds a role, learnt by running the old code's own checks.

use alloy_json_abi::Function;
use alloy_primitives::{Address, B256, Bytes, Selector, U256, keccak256};
use alloy_sol_types::{SolCall, sol};
use salve_evm::{Evm, Trace};
use salve_harness::{
    fuzz::{Call, Past},
    world::{ActorKind, World},
};
use salve_solidity::model::{Callee, Expr, ExprKind, Model, Type, VariableId};

use super::{
    arguments::borrowed,
    intent,
    target::{Setting, Target, simulate, was_named, word},
};
use crate::{
    analysis::Guard,
    detect::{Detection, Facts},
};

/// An account that no call ever names.
const STRANGER: Address = Address::repeat_byte(0x57);
const MAX_SIBLINGS: usize = 4;

sol! {
    function hasRole(bytes32 role, address account);
}

/// The role that the old code suggests for a finding. Where it suggests several, this is any of them.
pub struct Role {
    tests: Vec<Test>,
    certain: bool,
}

pub(super) enum Test {
    /// Functions with the guard. A holder gets further in them than a stranger.
    Siblings {
        functions: Vec<Function>,
        /// The guard asks about the record that the arguments name.
        per_record: bool,
    },
    /// A view that takes an account.
    Predicate(Selector),
    Is(Setting),
    /// A role in the contract's `hasRole` table.
    Member(B256),
    /// The slot of a mapping from accounts.
    Listed(U256),
}

impl Role {
    /// `world` holds the old code.
    pub fn intended(model: &Model, detection: &Detection, world: &World) -> Option<Self> {
        Some(Self::of(&Target::new(model, detection, world).ok()?)).filter(Self::is_known)
    }

    pub(super) fn of(target: &Target<'_>) -> Self {
        let siblings = |guards: &[Guard]| guards.iter().map(|guard| Test::siblings(target, guard)).collect::<Vec<_>>();
        let members = |roles: Vec<B256>| {
            let certain = roles.len() == 1;
            (roles.into_iter().map(Test::Member).collect::<Vec<_>>(), certain)
        };
        let looked_up = intent::looked_up(target);
        let sole =
            || intent::sole_account(target).and_then(|id| target.setting(id)).map(Test::Is).into_iter().collect();
        let (tests, certain) = match &target.detection.facts {
            Facts::MissingGuard { .. }
                if let Some(nominee) = intent::nominee(target).and_then(|id| target.setting(id)) =>
            {
                (vec![Test::Is(nominee)], true)
            }
            Facts::MissingGuard { .. } | Facts::IneffectiveGuard { predicate: None, .. } if !looked_up.is_empty() => {
                (members(looked_up).0, true)
            }
            Facts::MissingGuard { .. }
                if let stated = Test::stated(target)
                    && !stated.is_empty() =>
            {
                (stated, true)
            }
            Facts::MissingGuard { intended, .. }
                if let idle = intent::idle(target, intended)
                    && !idle.is_empty() =>
            {
                members(idle)
            }
            Facts::MissingGuard { intended, .. } | Facts::Delegatecall { intended, allow_list: None, .. }
                if intended.is_empty() =>
            {
                (sole(), true)
            }
            Facts::MissingGuard { intended, certain, .. } => {
                (siblings(&intended[..if *certain { intended.len().min(1) } else { intended.len() }]), *certain)
            }
            Facts::IneffectiveGuard { predicate: Some(predicate), .. } => (
                target
                    .model
                    .selector(*predicate)
                    .map(|selector| Test::Predicate(selector.into()))
                    .into_iter()
                    .collect(),
                true,
            ),
            Facts::IneffectiveGuard { intended, .. } => match Test::stated(target) {
                stated if stated.is_empty() => (siblings(intended), intended.len() == 1),
                stated => (stated, true),
            },
            Facts::Initializer { intended, .. } | Facts::Delegatecall { intended, .. } => {
                (siblings(&intended[..intended.len().min(1)]), true)
            }
            _ => (Vec::new(), false),
        };
        Self { tests, certain }
    }

    pub(super) fn is_known(&self) -> bool {
        !self.tests.is_empty()
    }

    pub(super) fn doubt(&self) -> Option<String> {
        match (self.is_known(), self.certain) {
            (false, _) => Some("the old code shows no role that should make this call".to_owned()),
            (true, false) => Some("the old code suggests more than one role for this call".to_owned()),
            (true, true) => None,
        }
    }

    /// Whether the account holds the role in this state, or `None` if no check can be reached to tell.
    pub fn holds(&self, world: &World, evm: &mut Evm, account: Address) -> Option<bool> {
        self.held_by(world, evm, &Call::new(account, world.target, Bytes::new()))
    }

    fn held_by(&self, world: &World, evm: &mut Evm, call: &Call) -> Option<bool> {
        let answers: Vec<Option<bool>> = self.tests.iter().map(|test| test.passes(world, evm, call)).collect();
        if answers.contains(&Some(true)) { Some(true) } else { answers.into_iter().flatten().next() }
    }

    /// For a trigger: a right fix may refuse this caller.
    pub(super) fn may_lack(&self, world: &World, evm: &mut Evm, call: &Call) -> bool {
        if self.certain {
            return self.held_by(world, evm, call) != Some(true);
        }
        !self.is_known() || self.tests.iter().any(|test| test.passes(world, evm, call) != Some(true))
    }

    /// For a harm: this caller has no right to the call.
    pub(super) fn lacks(&self, world: &World, evm: &mut Evm, history: &[Past], call: &Call) -> bool {
        let is_outsider = || {
            world.actor(call.from).is_some_and(|actor| actor.kind != ActorKind::Privileged)
                && !was_named(world, history, call.from, None)
                && history
                    .iter()
                    .all(|past| past.call.from != call.from || past.call.to != world.target || !self.is_known())
        };
        self.held_by(world, evm, call).map_or_else(is_outsider, |holds| !holds)
    }
}

impl Test {
    fn siblings(target: &Target<'_>, guard: &Guard) -> Self {
        let model = target.model;
        let text = model.text(guard.protection.span());
        let alike = model.entries(target.contract).into_iter().filter(|entry| {
            entry.id != guard.entry && entry.invocations.iter().any(|invocation| model.text(invocation.span) == text)
        });
        let functions = [guard.entry].into_iter().chain(alike.map(|entry| entry.id));
        let functions = functions.filter_map(|id| target.world.subject.function(&model.selector(id)?).cloned());
        let per_record =
            model[guard.entry].parameters.iter().any(|&id| intent::mentions(model, guard.protection.span(), id));
        Self::Siblings { functions: functions.take(MAX_SIBLINGS).collect(), per_record }
    }

    pub(super) fn listed_in(target: &Target<'_>, mapping: VariableId) -> Option<Self> {
        target.getter(mapping).map(Self::Predicate).or_else(|| target.slot(mapping).map(|(slot, _)| Self::Listed(slot)))
    }

    /// The state that a broken check looks at.
    fn stated(target: &Target<'_>) -> Vec<Self> {
        let (model, site) = (target.model, target.detection.site);
        let mut tests = Vec::new();
        let mut read = |expr: &Expr| match &expr.kind {
            ExprKind::Variable(id) if model[*id].function.is_none() && expr.ty.is_account() => {
                tests.extend(target.setting(*id).map(Self::Is));
            }
            ExprKind::Variable(id) if matches!(&expr.ty, Type::Mapping(key, value) if key.is_account() && !value.is_reference()) =>
            {
                tests.extend(Self::listed_in(target, *id));
            }
            ExprKind::Call(call) if call.args.is_empty() && expr.ty.is_account() => {
                if let Callee::Internal { function, .. } = call.callee
                    && let Some(selector) = model.selector(function)
                {
                    let getter =
                        salve_harness::witness::Gauge::View { to: target.world.target, data: selector.into(), word: 0 };
                    tests.push(Self::Is(Setting::Getter(getter)));
                }
            }
            _ => {}
        };
        match (&target.detection.facts, intent::toothless(target)) {
            (Facts::MissingGuard { .. }, Some(modifier)) => model[modifier].walk_exprs(&mut read),
            (Facts::MissingGuard { .. }, None) => {}
            _ => target.expr(site.function, site.span).into_iter().for_each(|condition| condition.walk(&mut read)),
        }
        tests
    }

    pub(super) fn passes(&self, world: &World, evm: &mut Evm, call: &Call) -> Option<bool> {
        let account = call.from.into_word();
        match self {
            Self::Is(setting) => Some(setting.read(world, evm) == word(call.from)),
            Self::Member(role) => {
                let answer = evm.view(world.target, hasRoleCall { role: *role, account: call.from }.abi_encode())?;
                Some(answer.iter().any(|byte| *byte != 0))
            }
            Self::Predicate(selector) => {
                let answer = evm.view(world.target, [selector.as_slice(), account.as_slice()].concat())?;
                Some(answer.iter().any(|byte| *byte != 0))
            }
            Self::Listed(slot) => {
                let entry = keccak256([account.0, slot.to_be_bytes()].concat());
                Some(!evm.storage(world.target, entry.into()).is_zero())
            }
            Self::Siblings { functions, per_record } => {
                evm.cover(world.implementation_in(evm));
                let inputs = functions.iter().flat_map(|function| {
                    [Some(call), None]
                        .into_iter()
                        .take(if *per_record { 1 } else { 2 })
                        .map(|like| borrowed(world, function, like))
                });
                inputs.into_iter().find_map(|data| gets_further(world, evm, call.from, &data))
            }
        }
    }
}

/// `None` if this calldata tells nobody from a stranger.
pub(super) fn gets_further(world: &World, evm: &mut Evm, account: Address, data: &Bytes) -> Option<bool> {
    let mut run =
        |from: Address| simulate(evm, &Call { origin: Some(from), ..Call::new(from, world.target, data.clone()) });
    let refused = Some(run(STRANGER)).filter(|trace| !trace.succeeded())?;
    let mut passes = |from: Address| {
        let trace = run(from);
        trace.succeeded() || trace.path.len() != refused.path.len() && !same_refusal(&trace, from, &refused)
    };
    if passes(account) {
        return Some(true);
    }
    world.actors.iter().any(|actor| actor.address != account && passes(actor.address)).then_some(false)
}

/// The same error, apart from the account that it names. Two empty ones cannot be told apart.
fn same_refusal(trace: &Trace, from: Address, refused: &Trace) -> bool {
    let mut output = trace.output.to_vec();
    if let Some(at) = output.windows(20).position(|window| from == *window) {
        output[at..at + 20].copy_from_slice(STRANGER.as_slice());
    }
    !output.is_empty() && output == refused.output[..]
}
