//! Delays that do not hold, and power with no delay.

use salve_core::{Class, Lane, Severity};
use salve_solidity::model::{BinaryOp, VariableId};

use super::{Detector, Facts, Hit, Rule, hit::name_of, intent, rule::fixture};
use crate::analysis::{
    Change, ContractAnalysis, Entry, Gate, Scenario, Step, Taint, Term, TermId, Terms, Value, Write,
};

pub(super) const DETECTOR: Detector =
    Detector { rules: &[&UNENFORCED, &BYPASS, &INSTANT_EXECUTION, &SINGLE_KEY], check };

const UNENFORCED: Rule = Rule {
    id: "delay-not-enforced",
    class: Class::MissingTimelock,
    lane: Lane::Governance,
    severity: Severity::High,
    summary: "A change is queued with a time, and can be carried out before that time.",
    explanation: "One function stores a pending change and when it is due. The function that applies it succeeds in \
        the same block, because it never looks at the time or compares it the wrong way.",
    story: "Users count on two days' notice. A stolen key queues and applies a change in one block.",
    remedy: "Require that the time is set and has passed.",
    fixture: fixture!("missing-timelock"),
};

const BYPASS: Rule = Rule {
    id: "timelock-bypass",
    class: Class::MissingTimelock,
    lane: Lane::Governance,
    severity: Severity::High,
    summary: "What one function changes only after a delay, another changes at once.",
    explanation: "A setting or the contract's code is changed through a queue that works, and also by a function \
        with no wait. Setting the delay itself at once, with no minimum, is graded medium. A shortcut that can only \
        lower the value, as for a fee, is not reported.",
    story: "The administrator, or whoever has their key, takes the short way, and nobody has time to leave.",
    remedy: "Send every change of that setting through the queue.",
    fixture: fixture!("missing-timelock"),
};

const INSTANT_EXECUTION: Rule = Rule {
    id: "instant-execution",
    class: Class::MissingTimelock,
    lane: Lane::Governance,
    severity: Severity::Medium,
    summary: "A proposal can run the moment that it has enough votes.",
    explanation: "A stored call is made once a weighted tally passes, with no check of the time. If it waits for the \
        vote to end and no longer, it is graded low. A multisig, in which each signer counts once, is not reported.",
    story: "A large holder proposes, votes and empties the treasury before anyone else has seen the proposal.",
    remedy: "Make a passed proposal wait.",
    fixture: fixture!("missing-timelock"),
};

const SINGLE_KEY: Rule = Rule {
    id: "instant-upgrade",
    class: Class::MissingTimelock,
    lane: Lane::Governance,
    severity: Severity::Info,
    summary: "One account can replace the code at once.",
    explanation: "The source cannot show whether that account is a person's key, a multisig or a timelock.",
    story: "The key is stolen, and the thief upgrades before anyone can withdraw.",
    remedy: "Give the right to upgrade to a multisig or a timelock.",
    fixture: fixture!("missing-timelock"),
};

const NOW: u64 = 2_000_000_000;
/// Stands for any configured delay.
const DELAY: u64 = 86_400;

/// A function that stores when something is due, or when it was asked for.
struct Queue<'a, 'm> {
    entry: &'a Entry<'m>,
    /// The write of the time, or of a struct that holds it.
    stamp: Write<'a, 'm>,
    time: TermId,
    variable: VariableId,
}

fn check(cx: &ContractAnalysis<'_>, hits: &mut Vec<Hit>) {
    for queue in cx.actions().filter_map(|entry| queue(cx, entry)) {
        let appliers: Vec<_> = cx.actions().filter_map(|entry| Some((entry, applies(cx, &queue, entry)?))).collect();
        for &(entry, step) in &appliers {
            if waits(cx, &queue, entry, step) {
                hits.extend(bypasses(cx, &queue, entry, step));
            } else {
                let message = format!(
                    "`{}` does not wait for `{}`, so it works right after `{}`",
                    entry.function.name, cx.model[queue.variable].name, queue.entry.function.name
                );
                let hit = Hit::new(&UNENFORCED, cx, (entry, step), message).related_step(
                    cx,
                    (queue.entry, queue.stamp.step),
                    "the time is set here",
                );
                hits.push(
                    hit.facts(Facts::Timelock {
                        queue: queue.entry.function.id,
                        stamp: queue.stamp.step.site,
                        ready_at: Some(queue.variable),
                        delay: intent::setting_named(cx, &["delay", "timelock", "notice", "cooldown"])
                            .filter(|_| queue.time == Terms::NOW),
                    }),
                );
            }
        }
    }
    for entry in cx.actions() {
        hits.extend(instant_execution(cx, entry).or_else(|| instant_upgrade(cx, entry)));
    }
}

fn queue<'a, 'm>(cx: &ContractAnalysis<'m>, entry: &'a Entry<'m>) -> Option<Queue<'a, 'm>> {
    let terms = &cx.terms;
    // A queue that hands the change to another contract leaves the waiting to it.
    if entry.calls().any(|(step, call)| !call.is_static && entry.payments.iter().all(|it| it.step != step.index)) {
        return None;
    }
    entry.writes().find_map(|stamp| {
        let fields = match &terms[stamp.value] {
            Term::Record(fields) => fields.clone(),
            _ => vec![(cx.variables(stamp.place).next()?, stamp.value)],
        };
        fields.into_iter().find_map(|(variable, time)| {
            // Code cannot tell a time to wait for from a deadline that was never checked; its name can.
            let lower = cx.model[variable].name.to_lowercase();
            let says = |words: &[&str]| words.iter().any(|word| lower.contains(word));
            let is_due = says(&[
                "ready",
                "effective",
                "unlock",
                "after",
                "execut",
                "activ",
                "timelock",
                "avail",
                "earliest",
                "notbefore",
            ]) || lower.ends_with("eta")
                || lower.starts_with("eta");
            let is_asked = says(&["queued", "proposed", "scheduled", "requested", "announced", "pending"]);
            let is_deadline =
                says(&["end", "expir", "deadline", "until", "clos", "next", "due"]) && !is_due && !is_asked;
            let is_later = matches!(terms[time], Term::Math(BinaryOp::Add, a, b) if [a, b].contains(&Terms::NOW))
                || (matches!(terms[time], Term::Input(_)) && is_due);
            let is_queue = (is_later && !is_deadline && (is_due || is_asked || entry.gate == Gate::Role))
                || (time == Terms::NOW && is_asked);
            is_queue.then_some(Queue { entry, stamp, time, variable })
        })
    })
}

/// The step at which a function acts on what was queued.
fn applies<'e, 'm>(cx: &ContractAnalysis<'m>, queue: &Queue<'_, 'm>, entry: &'e Entry<'m>) -> Option<&'e Step<'m>> {
    let terms = &cx.terms;
    let queued = |place| {
        queue.entry.writes().any(|it| cx.change(it).amount().is_none() && terms.may_overlap(it.place, place))
            || terms.may_overlap(queue.stamp.place, place)
    };
    let is_pending = |value| terms.sources(value).into_iter().any(queued);
    let is_consumed = entry.writes().any(|write| queued(write.place) && terms.constant(write.value).is_some());
    let is_looked_up =
        entry.requires().any(|(_, it)| terms.depends_on(it, Taint::INPUT) && terms.places(it).into_iter().any(queued));
    let is_vesting = entry.outputs().any(|value| terms.depends_on(value, Taint::CLOCK) && is_pending(value));
    if entry.is(queue.entry) || is_vesting || !(is_consumed || cx.upgrade_in(entry).is_some()) {
        return None;
    }
    entry.steps.iter().filter(|step| step.changes_state()).find(|step| match step.effect {
        crate::analysis::Effect::Write { place, value } => {
            let is_set = cx.change(Write { step, place, value }) == Change::Set && !queued(place);
            is_set && (is_pending(value) || (is_looked_up && terms.made_of(value, Taint::INPUT)))
        }
        _ => {
            let is_refund = entry.payments.iter().any(|it| it.step == step.index && it.to == Terms::SENDER)
                && queue.entry.gate < Gate::Role
                && cx.takes_payment(queue.entry);
            !is_refund
                && step
                    .outputs()
                    .into_iter()
                    .any(|it| is_pending(it) || (is_looked_up && terms.made_of(it, Taint::INPUT)))
        }
    })
}

/// Whether the step fails in the block in which the change was queued.
fn waits<'m>(cx: &ContractAnalysis<'m>, queue: &Queue<'_, 'm>, entry: &Entry<'m>, step: &Step<'m>) -> bool {
    let terms = &cx.terms;
    let due = if queue.time == Terms::NOW { NOW } else { NOW + DELAY };
    let is_stamp = |place| cx.value_written(queue.stamp, place) == Some(queue.time);
    let mut at_once = Scenario::new(terms, |id| match terms[id] {
        _ if id == Terms::NOW => Some(Value::of(NOW)),
        Term::Load { place, stored: None } if is_stamp(place) => Some(Value::of(due)),
        Term::Load { stored: None, .. } | Term::Immutable(_)
            if matches!(cx.type_of(id), salve_solidity::model::Type::Uint(_)) =>
        {
            Some(Value::of(DELAY))
        }
        _ => None,
    });
    let mut timed = entry.needed_for(step);
    // A caller who names the change must also be refused one that was never queued, whose time is zero.
    let empty: Vec<_> = queue.entry.writes().map(|write| (write.place, Terms::ZERO)).collect();
    let is_named = step.outputs().into_iter().any(|it| terms.made_of(it, Taint::INPUT));
    let is_pinned = timed.iter().any(|&it| matches!(terms[it], Term::Eq(a, b) if terms.made_of(a, Taint::STORAGE) != terms.made_of(b, Taint::STORAGE) && terms.made_of(it, Taint::INPUT)));
    if is_named && !is_pinned && !cx.after(&empty, true).refutes(timed.iter().copied()) {
        return false;
    }
    timed.retain(|&condition| {
        terms.depends_on(condition, Taint::CLOCK) && terms.places(condition).into_iter().any(is_stamp)
    });
    timed.into_iter().any(|condition| {
        at_once.truth(condition) != Some(true)
            && (at_once.truth(condition).is_some() || !matches!(terms[condition], Term::Not(_)))
    })
}

fn bypasses<'m>(cx: &ContractAnalysis<'m>, queue: &Queue<'_, 'm>, applier: &Entry<'m>, applied: &Step<'m>) -> Vec<Hit> {
    let terms = &cx.terms;
    let delayed = applier.writes().filter(|&it| {
        cx.change(it) == Change::Set && terms.constant(it.value).is_none() && !cx.writes(queue.entry, it.place)
    });
    let delayed = delayed.filter(|it| terms.is_single(it.place) && !terms.made_of(it.value, Taint::CLOCK));
    let settings = delayed.map(|write| (write.place, Severity::High));
    let delays = terms
        .places(queue.time)
        .into_iter()
        .filter(|_| queue.entry.gate == Gate::Role)
        .map(|place| (place, Severity::Medium));
    let shortcuts = settings
        .chain(delays)
        .flat_map(|(place, severity)| cx.writes_to(place).map(move |(entry, write)| (entry, write, severity)));
    let hits = shortcuts.filter_map(|(entry, write, severity)| {
        let needed = entry.needed_for(write.step);
        let is_limited = needed.iter().any(|&it| {
            let is_floor =
                |limit| severity == Severity::Medium && limit != Terms::ZERO || terms.reads(limit, write.place);
            terms.depends_on(it, Taint::CLOCK)
                || matches!(terms[it], Term::Eq(Terms::SENDER, Terms::THIS))
                || matches!(terms[it], Term::Eq(old, Terms::ZERO) if terms.reads(old, write.place))
                || (!matches!(terms[it], Term::Not(same) if matches!(terms[same], Term::Eq(..)))
                    && cx.compares(it, |side| side == write.value, is_floor))
        });
        if is_limited || !terms.made_of(write.value, Taint::INPUT | Taint::STORAGE) || entry.is(applier) {
            return None;
        }
        let message = format!(
            "`{}` changes `{}` at once, around the delay of `{}`",
            entry.function.name,
            cx.name_of(write.place),
            applier.function.name
        );
        let hit = Hit::new(&BYPASS, cx, (entry, write.step), message).severity(severity);
        let hit = if cx.is_users(entry.function.span) { hit.site(name_of(entry.function)) } else { hit };
        Some(hit.related_step(cx, (applier, applied), "this has to wait"))
    });
    hits.collect()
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
        .then(|| Hit::new(&INSTANT_EXECUTION, cx, (entry, step), message).low_unless(waits.is_empty()))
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
