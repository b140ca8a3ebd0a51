//! Code that a stranger can replace.

use salve_core::{Class, Lane, Severity};
use salve_solidity::model::{FunctionKind, U256};

use super::{Detector, Hit, Rule, hit::name_of, intent, rule::fixture};
use crate::analysis::{ContractAnalysis, Entry, Gate, Step, Taint, Term, TermId};

pub(super) const DETECTOR: Detector = Detector { rules: &[&OPEN_UPGRADE], check };

const OPEN_UPGRADE: Rule = Rule {
    id: "open-upgrade",
    class: Class::UnprotectedUpgrade,
    lane: Lane::Static,
    severity: Severity::High,
    summary: "Anyone can change the code behind a proxy.",
    explanation: "A caller with no role can put an address of their choice in the ERC-1967 implementation or beacon \
        slot, in a variable that the fallback function delegates to, or in an upgrade call to another proxy. Tests \
        of the new code, such as that it exists or reports the right owner, do not count: its author controls them.",
    story: "A stranger upgrades to a contract of their own and takes everything that the proxy holds.",
    remedy: "Put the administrator's check on `_authorizeUpgrade`, or on the function that sets the address.",
    fixture: fixture!("unprotected-upgrade"),
};

/// The implementation and beacon slots of ERC-1967.
const CODE_SLOTS: [U256; 2] = alloy_primitives::uint!([
    0x360894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc_U256,
    0xa3f0ad74e5423aebfd80d3ef4346578335a9a72aeaee59ff6cb3582b35133d50_U256,
]);

fn is_code_slot(cx: &ContractAnalysis<'_>, place: TermId) -> bool {
    let terms = &cx.terms;
    terms.enclosing(place).any(|part| {
        matches!(terms[part], Term::Slot(slot) if terms.constant(slot).is_some_and(|slot| CODE_SLOTS.contains(&slot)))
    })
}

/// Whether a place says which code a proxy runs.
pub(super) fn holds_code(cx: &ContractAnalysis<'_>, place: TermId) -> bool {
    let is_beacon = |entry: &Entry<'_>| {
        entry.function.name == "implementation" && entry.result.is_some_and(|it| cx.terms.place_of(it) == Some(place))
    };
    let forwards = |entry: &Entry<'_>| {
        entry.function.kind == FunctionKind::Fallback
            && entry.calls().any(|(_, call)| call.is_delegate() && cx.terms.reads(call.target, place))
    };
    is_code_slot(cx, place) || cx.entries.iter().any(|entry| forwards(entry) || is_beacon(entry))
}

/// Whether the contract is an implementation that upgrades its own proxy.
pub(super) fn is_upgradeable(cx: &ContractAnalysis<'_>) -> bool {
    let is_proxy = cx.entries.iter().any(|entry| {
        entry.function.kind == FunctionKind::Fallback && entry.calls().any(|(_, call)| call.is_delegate())
    });
    !is_proxy && cx.actions().any(|entry| entry.writes().any(|write| is_code_slot(cx, write.place)))
}

/// The step at which a function installs new code, and the address of that code.
pub(super) fn upgrade_in<'e, 'm>(cx: &ContractAnalysis<'m>, entry: &'e Entry<'m>) -> Option<(&'e Step<'m>, TermId)> {
    let written = entry.writes().find(|write| holds_code(cx, write.place)).map(|write| (write.step, write.value));
    written.or_else(|| {
        entry.calls().find_map(|(step, call)| match (call.name, &call.args[..]) {
            ("upgradeTo" | "upgradeToAndCall", &[code, ..]) | ("upgrade" | "upgradeAndCall", &[_, code, ..]) => {
                Some((step, code))
            }
            _ => None,
        })
    })
}

pub(super) fn open_upgrade<'e, 'm>(cx: &ContractAnalysis<'m>, entry: &'e Entry<'m>) -> Option<&'e Step<'m>> {
    let (step, code) = upgrade_in(cx, entry)?;
    let terms = &cx.terms;
    let is_own_proxy = terms.depends_on(code, Taint::INPUT)
        && step.as_call().is_some_and(|it| terms.made_of(it.target, Taint::INPUT))
        && cx.gate_at(entry, step) == Gate::Holder;
    let is_picked = terms.made_of(code, Taint::INPUT) && !cx.vets(entry, step, code);
    let is_planted = || terms.place_of(code).is_some_and(|place| cx.users_choose(place) && terms.is_single(place));
    (cx.gate_at(entry, step) < Gate::Proof && !is_own_proxy && (is_picked || is_planted())).then_some(step)
}

fn check(cx: &ContractAnalysis<'_>, hits: &mut Vec<Hit>) {
    for entry in cx.actions() {
        let Some(step) = open_upgrade(cx, entry) else { continue };
        // The guard belongs in the hook that the most derived contract supplies.
        let rank = |function: &salve_solidity::model::Function| {
            cx.contract.linearization.iter().position(|&base| Some(base) == function.contract)
        };
        let called = entry.frames.iter().map(|frame| &cx.model[frame.function]);
        let hooks = called.filter(|it| it.kind == FunctionKind::Function && cx.is_users(it.span) && rank(it).is_some());
        let Some(hook) = hooks.min_by_key(|function| rank(function)) else { continue };
        let message = format!("anyone can call `{}` and replace the contract's code", entry.function.name);
        let hit = Hit::new(&OPEN_UPGRADE, cx, (entry, step), message).site(name_of(hook));
        hits.push(hit.facts(intent::missing_guard(cx, entry)));
    }
}
