//! The outside tools of gate 5. Each can fail the gate; one that is absent or cannot run is listed as such.

mod copy;
mod echidna;
mod harness;
mod suite;
pub(super) mod witness_test;

use itertools::Itertools;
use salve_exec::tools;
use salve_harness::fuzz::Invariant;

pub(super) use self::suite::Results as TestResults;
use super::{Checks, pairs::Pair, trial::Trial};

const FAILURES_SHOWN: usize = 5;

/// The project's tests that passed on the old code must pass on the new.
pub(super) fn project_tests(trial: &Trial, checks: &mut Checks) {
    let (old, new, seed) = (&trial.old.project, &trial.new.project, trial.options.seed);
    let Some(file) =
        trial.pairs.first().map(|pair| pair.old.artifact().file.as_str()).filter(|_| suite::is_present(old))
    else {
        return;
    };
    if !trial.options.external {
        return checks.note("the project's own tests (outside tools are off)");
    }
    let before = match trial.baseline.tests.get_or_init(|| suite::run(old, file, seed)) {
        Ok(results) => results.iter().filter(|(_, failure)| failure.is_none()).map(|(name, _)| name).collect_vec(),
        Err(reason) => {
            return checks.note(format!("the project's own tests, which do not run on the old code: {reason}"));
        }
    };
    if before.is_empty() {
        return checks.note("the project's own tests, of which none passes on the old code");
    }
    let after = match suite::run(new, file, seed) {
        Ok(results) => results,
        Err(reason) => return checks.fail(format!("the project's tests no longer run: {reason}")),
    };

    let broken = before.iter().filter_map(|&name| match after.get(name) {
        Some(None) => None,
        Some(Some(reason)) => Some((name, reason.as_str())),
        None => Some((name, "it failed, or did not run")),
    });
    // A test may have relied on the bug, which only a person can say.
    let (excused, broken): (Vec<_>, Vec<_>) = broken.partition(|(name, _)| trial.is_allowed_test(name));
    excused.iter().for_each(|(name, _)| checks.note(format!("the test {name}, which fails now")));
    for (name, reason) in broken.iter().take(FAILURES_SHOWN) {
        checks.fail(format!("the project's test {name} passed before, and fails now: {reason}"));
    }
    if broken.len() > FAILURES_SHOWN {
        checks.fail(format!("so do {} more", broken.len() - FAILURES_SHOWN));
    }
    checks.held(format!("{} of the project's tests still pass", before.len() - excused.len()));
}

/// A property counts against the patch only if Echidna cannot break it on the old code too.
pub(super) fn echidna(trial: &Trial, pair: &Pair, mined: &[Invariant], checks: &mut Checks) {
    let Some(program) = tools::find("echidna").filter(|_| trial.options.external) else {
        return checks.note(if trial.options.external {
            "Echidna (absent)"
        } else {
            "Echidna (outside tools are off)"
        });
    };
    let Ok(old) = &pair.world else { return };
    let Ok(new) = old.redeploy(pair.new.clone()) else { return };
    let calls = trial.options.calls_on(trial.baseline.route);
    let run = |world| match harness::Harness::of(world, mined) {
        Some(harness) => echidna::run(&program, &harness, trial.options.seed, calls),
        None => Err("no invariant was mined, and the contract has no `echidna_*` or `invariant_*` property".to_owned()),
    };
    let outcome = run(&new).and_then(|broken| Ok((if broken.is_empty() { Vec::new() } else { run(old)? }, broken)));
    match outcome {
        Ok((before, after)) => {
            for broken in &after {
                match before.iter().any(|was| was.property == broken.property) {
                    true => checks.note(format!("`{}`, which Echidna breaks on the old code too", broken.property)),
                    false => checks.fail(format!("Echidna breaks `{}`: {}", broken.property, broken.calls.join(", "))),
                }
            }
            checks.held("Echidna breaks no property that held before");
        }
        Err(reason) => checks.note(format!("Echidna: {reason}")),
    }
}
