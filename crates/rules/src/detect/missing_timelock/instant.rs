//! Power that takes effect at once.

use salve_solidity::model::BinaryOp;

use super::{INSTANT_EXECUTION, SINGLE_KEY, declared_delay};
use crate::{
    analysis::{Change, ContractAnalysis, Entry, Gate, Taint, Term},
    detect::{Hit, hit::name_of},
};

pub(super) fn check(cx: &ContractAnalysis<'_>, hits: &mut Vec<Hit>) {
    hits.extend(cx.actions().filter_map(|entry| instant_execution(cx, entry).or_else(|| instant_upgrade(cx, entry))));
}

fn instant_execution<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>) -> Option<Hit> {
    let terms = &cx.terms;
    let is_proposed = |value| {
        terms.place_of(value).is_some_and(|place| cx.users_choose(place) && !terms.indexed_by(place, Taint::CALLER))
    };
    let (step, _) = entry.calls().find(|(step, call)| {
        !call.is_static
            && (is_proposed(call.target)
                || entry
                    .payments
                    .iter()
                    .any(|it| it.step == step.index && is_proposed(it.to) && is_proposed(it.amount)))
    })?;
    let is_weighted = |place| {
        cx.writes_to(place).any(|(voter, write)| {
            terms.key(write.place) == terms.key(place)
                && !cx.takes_payment(voter)
                && matches!(cx.change(write), Change::Credit(weight) if terms.depends_on(weight, Taint::CALLER))
        })
    };
    let needed = entry.needed_for(step);
    needed.iter().find(|&&it| terms.places(it).into_iter().any(is_weighted))?;
    let waits: Vec<_> = needed.into_iter().filter(|&it| terms.depends_on(it, Taint::CLOCK)).collect();
    let has_delay =
        waits.iter().any(|&it| !terms.collect(it, |term| matches!(term, Term::Math(BinaryOp::Add, ..))).is_empty());
    let message = format!("`{}` runs a proposal as soon as it has passed, with no time to react", entry.function.name);
    (!has_delay && waits.len() < 2)
        .then(|| Hit::new(&INSTANT_EXECUTION, cx, (entry, step), message).low_unless(has_idle_delay(cx)))
}

fn instant_upgrade<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>) -> Option<Hit> {
    let (step, _) = cx.upgrade_in(entry).filter(|_| entry.gate == Gate::Role)?;
    if entry.needed_for(step).into_iter().any(|it| cx.terms.depends_on(it, Taint::CLOCK)) {
        return None;
    }
    let guard = cx.guards().into_iter().find(|guard| guard.entry == entry.function.id)?;
    let span = guard.protection.span();
    let function = cx.model.function_at(span.file, span.start)?;
    Some(
        Hit::new(&SINGLE_KEY, cx, (entry, step), "whoever passes this check can replace the code at once")
            .site(name_of(function)),
    )
}

/// Whether the contract declares a delay that no function which changes state mentions.
fn has_idle_delay(cx: &ContractAnalysis<'_>) -> bool {
    declared_delay(cx).is_some_and(|delay| {
        let mut is_used = false;
        for frame in cx
            .actions()
            .filter(|entry| entry.gate < Gate::Role || entry.outputs().any(|it| cx.terms.made_of(it, Taint::CLOCK)))
            .flat_map(|entry| &entry.frames)
        {
            cx.model[frame.function].walk_exprs(&mut |expr| is_used |= expr.as_variable() == Some(delay));
        }
        !is_used
    })
}
