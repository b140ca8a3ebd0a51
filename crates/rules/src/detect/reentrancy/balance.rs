//! Balances that are measured across a call.

use super::{BALANCE_DELTA, Callee, callee};
use crate::{
    analysis::{ContractAnalysis, Entry, Gate, Step, Taint, TermId},
    detect::{Facts, Hit},
};

pub(super) fn check(cx: &ContractAnalysis<'_>, hits: &mut Vec<Hit>) {
    for entry in cx.actions().filter(|entry| entry.gate < Gate::Role) {
        for (step, call) in entry.calls() {
            if callee(cx, entry, step, call) != Some(Callee::Untrusted) || !is_measured(cx, entry, step, call.result) {
                continue;
            }
            let stored = cx.stored_before(entry, step);
            let is_open = |other: &&Entry<'_>| !cx.is_refused(&mut cx.after(&stored, false), other);
            let deposits: Vec<_> = cx.actions().filter(|other| is_deposit(cx, other)).filter(is_open).collect();
            let Some(deposit) = deposits.first() else { continue };
            let name = &deposit.function.name;
            let message = format!("what `{name}` takes in during this call is counted again as this call's payment");
            let facts = Facts::Reentrancy {
                late_writes: Vec::new(),
                reentries: deposits.iter().map(|other| other.function.id).collect(),
                lock: cx.lock_use(entry).or_else(|| cx.any_lock()),
                broken_lock: cx.broken_lock(entry, step),
            };
            let hit = Hit::new(&BALANCE_DELTA, cx, (entry, step), message).facts(facts);
            hits.push(hit.related(deposit.function.header.name, "this can run during the call"));
        }
    }
}

/// Whether something after the call combines a balance from before it with one from after.
fn is_measured<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>, call: &Step<'m>, result: TermId) -> bool {
    let later = entry.steps[call.index + 1..].iter().filter(|step| cx.is_users(step.site.span) || step.changes_state());
    later.flat_map(|step| step.outputs().into_iter().chain(step.condition())).any(|value| cx.spans(value, result))
}

fn is_deposit<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>) -> bool {
    let mut credits = entry.writes().filter(|&write| cx.change(write).is_credit());
    entry.gate < Gate::Role && cx.takes_payment(entry) && credits.any(|it| cx.terms.indexed_by(it.place, Taint::CHOSEN))
}
