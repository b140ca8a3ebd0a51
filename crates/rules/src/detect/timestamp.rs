//! Outcomes that hang on the exact second.

use salve_core::{Class, Lane, Severity};

use super::{Detector, Hit, Rule, bad_randomness, rule::fixture};
use crate::analysis::{ContractAnalysis, Effect, Entry, Step, Taint, Term, TermId, Terms};

pub(super) const DETECTOR: Detector = Detector { rules: &[&EXACT_TIME, &TIME_DECIDES], check };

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

fn check(cx: &ContractAnalysis<'_>, hits: &mut Vec<Hit>) {
    let terms = &cx.terms;
    let has_chance = bad_randomness::has_chance(cx);
    for entry in cx.actions() {
        hits.extend(entry.conditions().filter_map(|(step, condition)| exact(cx, entry, step, condition)));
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
    let is_last_update =
        terms.place_of(moment).is_some_and(|place| cx.writes_to(place).any(|(_, write)| write.value == Terms::NOW));
    let unlocks = entry.steps.iter().any(|it| it.changes_state() && entry.known_at(it).any(|known| known == same));
    let is_deadline = is_required && terms.are_opposite(condition, same);
    let message = format!("`{}` depends on a block having exactly this timestamp", entry.function.name);
    ((unlocks || is_deadline) && !is_last_update).then(|| Hit::new(&EXACT_TIME, cx, (entry, step), message))
}
