//! Outcomes that hang on the exact second.

use salve_core::{Class, Lane, Severity};

use super::{Detector, Hit, Rule, bad_randomness, hit::name_of, rule::fixture};
use crate::analysis::{ContractAnalysis, Effect, Entry, Step, Taint, Term, TermId, Terms};

pub(super) const DETECTOR: Detector =
    Detector { rules: &[&EXACT_TIME, &TIME_DECIDES, &MIXED_CLOCKS, &IDLE_DEADLINE], check };

const EXACT_TIME: Rule = Rule {
    id: "exact-timestamp",
    class: Class::Timestamp,
    lane: Lane::Static,
    severity: Severity::Medium,
    summary: "Something happens only if a block has one exact timestamp.",
    explanation: "`block.timestamp` is required to equal a deadline, or a payment is made only if it does. Skipping \
        work that was already done in this block is safe, and a limit of one call for each timestamp is graded low.",
    story: "Blocks are seconds apart, so most seconds never have one. The function can never run, or runs only for \
        whoever builds the block.",
    remedy: "Compare with `>=` or `<`.",
    fixture: fixture!("timestamp"),
};

const TIME_DECIDES: Rule = Rule {
    id: "timestamp-decides",
    class: Class::Timestamp,
    lane: Lane::Static,
    severity: Severity::Medium,
    summary: "The last digits of the timestamp pick a winner.",
    explanation: "The timestamp is all the chance that a draw has. Deadlines and elapsed time, which a few seconds \
        do not change, are not reported.",
    story: "Whoever builds the block, or simply waits for the right one, wins every time.",
    remedy: "Use a source of randomness, or a rule that does not depend on the second.",
    fixture: fixture!("timestamp"),
};

const MIXED_CLOCKS: Rule = Rule {
    id: "mixed-clocks",
    class: Class::Timestamp,
    lane: Lane::Semantic,
    severity: Severity::High,
    summary: "A time in seconds is compared with a block number.",
    explanation: "One function stores a value from one clock, and another compares it with the other clock.",
    story: "Every timestamp is far above every block number, so a lock is open at once, or never.",
    remedy: "Use one clock throughout.",
    fixture: fixture!("timestamp"),
};

const IDLE_DEADLINE: Rule = Rule {
    id: "unenforced-deadline",
    class: Class::Timestamp,
    lane: Lane::Semantic,
    severity: Severity::Medium,
    summary: "A function takes a deadline and never looks at the clock.",
    explanation: "A parameter that is named as a deadline or an expiry is neither compared with the time, stored nor \
        passed on. Being part of a signed message does not enforce it.",
    story: "An order or a voucher is used long after its signer meant it to lapse.",
    remedy: "Require that `block.timestamp` is not past it.",
    fixture: fixture!("timestamp"),
};

fn check(cx: &ContractAnalysis<'_>, hits: &mut Vec<Hit>) {
    let terms = &cx.terms;
    let has_chance = bad_randomness::has_chance(cx);
    for entry in cx.actions() {
        hits.extend(
            entry
                .conditions()
                .filter_map(|(step, it)| exact(cx, entry, step, it).or_else(|| mixed(cx, entry, step, it))),
        );
        hits.extend(idle_deadline(cx, entry));
        for (draw, seed) in if has_chance { bad_randomness::draws(cx, entry) } else { Vec::new() } {
            let others = Taint::ENTROPY | Taint::RESULT | Taint::INPUT | Taint::STORAGE | Taint::CALLER;
            if terms.made_of(seed, Taint::TIMESTAMP) && !terms.made_of(seed, others) {
                let message = format!("the second in which `{}` runs decides its outcome", entry.function.name);
                hits.push(Hit::new(&TIME_DECIDES, cx, (entry, draw), message));
            }
        }
    }
}

fn exact<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>, step: &Step<'m>, condition: TermId) -> Option<Hit> {
    let terms = &cx.terms;
    let (same, moment) = terms.parts(condition).into_iter().find_map(|part| match terms[part] {
        Term::Eq(Terms::NOW, moment) if moment != Terms::ZERO => Some((part, moment)),
        _ => None,
    })?;
    let stamp =
        terms.place_of(moment).and_then(|place| entry.writes().find(|it| it.place == place && it.value == Terms::NOW));
    let is_required = matches!(step.effect, Effect::Require(_));
    if let Some(stamp) = stamp {
        let hit = Hit::new(
            &EXACT_TIME,
            cx,
            (entry, step),
            "this allows one call for each timestamp, which is not one for each block on every chain",
        );
        return is_required
            .then(|| hit.severity(Severity::Low).related_step(cx, (entry, stamp.step), "the time is stored here"));
    }
    let is_last_update = terms
        .sources(moment)
        .into_iter()
        .any(|place| cx.writes_to(place).any(|(_, write)| cx.value_written(write, place) == Some(Terms::NOW)));
    let unlocks = entry.steps.iter().any(|it| it.changes_state() && entry.known_at(it).any(|known| known == same));
    let is_deadline = is_required && terms.are_opposite(condition, same);
    let message = format!("`{}` depends on a block having exactly this timestamp", entry.function.name);
    ((unlocks || is_deadline) && !is_last_update).then(|| Hit::new(&EXACT_TIME, cx, (entry, step), message))
}

fn mixed<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>, step: &Step<'m>, condition: TermId) -> Option<Hit> {
    let terms = &cx.terms;
    let (ours, other) =
        match (terms.made_of(condition, Taint::TIMESTAMP), terms.made_of(condition, Taint::BLOCK_NUMBER)) {
            (true, false) => (Taint::TIMESTAMP, Taint::BLOCK_NUMBER),
            (false, true) => (Taint::BLOCK_NUMBER, Taint::TIMESTAMP),
            _ => return None,
        };
    let is_other_clock = |side| {
        terms.ingredients(side).into_iter().any(|part| {
            let later = terms
                .place_of(part)
                .into_iter()
                .flat_map(|place| cx.writes_to(place).filter_map(move |it| cx.value_written(it.1, place)));
            let initial = if matches!(terms[part], Term::Immutable(_)) { cx.initial_values(part) } else { Vec::new() };
            later.chain(initial).any(|it| {
                cx.summands(it).into_iter().any(|it| matches!(terms[it], Term::Env(_)) && terms.made_of(it, other))
            })
        })
    };
    let message = "this compares seconds with a block number";
    cx.compares(condition, |side| terms.made_of(side, ours), is_other_clock)
        .then(|| Hit::new(&MIXED_CLOCKS, cx, (entry, step), message))
}

fn idle_deadline<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>) -> Option<Hit> {
    let terms = &cx.terms;
    let deadline = entry.function.parameters.iter().map(|&it| &cx.model[it]).find(|parameter| {
        let name = parameter.name.trim_matches('_').to_lowercase();
        parameter.ty.is_integer() && ["deadline", "expiry", "expiresat", "validuntil"].contains(&name.as_str())
    })?;
    let is_passed_on =
        entry.outputs().any(|it| !terms.made_of(it, Taint::HASH) && cx.inputs_of(it).contains(&deadline.id));
    let is_blind = entry.conditions().any(|(_, it)| terms.depends_on(it, Taint::CLOCK | Taint::OPAQUE));
    let is_signed = entry.steps.iter().any(|step| matches!(step.effect, Effect::Recover(_)));
    let message = format!("`{}` never compares `{}` with the time", entry.function.name, deadline.name);
    let hit = Hit::at(&IDLE_DEADLINE, entry.function.id, name_of(entry.function), message);
    (!is_passed_on && !is_blind && (is_signed || !entry.payments.is_empty())).then_some(hit)
}
