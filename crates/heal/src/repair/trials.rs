//! Takes patches through the gates, and tells the listener how each one fares.

use std::thread;

use salve_core::{Candidate, Counterexample, Event, Events, Gate, Origin, Phase, Stage, Verdict};
use salve_rules::fix::Patch;
use salve_solidity::project::Project;

use crate::{
    HealError, HealOptions,
    gates::{self, Aim, Baseline, Claim, Judgement, gate_event},
};

pub(super) struct Trials<'a> {
    pub(super) baseline: &'a Baseline,
    pub(super) options: &'a HealOptions,
    pub(super) events: &'a Events,
}

impl Trials<'_> {
    /// The candidates are numbered from `first`. `earlier` are counterexamples to try before any others.
    pub(super) fn run(
        &self,
        patches: &[(Origin, Patch)],
        round: u8,
        first: usize,
        earlier: &[Counterexample],
    ) -> Result<Vec<Candidate>, HealError> {
        let old = &self.baseline.code.project;
        let mut prepared = Vec::new();
        for (index, (origin, patch)) in (first..).zip(patches) {
            let patched = old.with_edits(&patch.edits).map_err(|error| error.to_string());
            let candidate = Candidate {
                origin: *origin,
                strategies: patch.strategies.clone(),
                summary: patch.summary.clone(),
                round,
                edits: patch.edits.clone(),
                diff: patched.as_ref().map(|new| gates::diff(old, new)).unwrap_or_default(),
                closes: Vec::new(),
                migration: None,
                gates: Vec::new(),
                measurements: Default::default(),
            };
            let claim = Claim {
                aim: Aim::These(patch.closes.clone()),
                migration: patch.migration.as_ref().and_then(|calldata| calldata.parse().ok()),
                needs: patch.changes.iter().map(|change| (change.function.clone(), change.what.clone())).collect(),
                earlier,
            };
            self.announce(index, &candidate);
            prepared.push((index, candidate, patched, claim));
        }
        // Threads of their own, since each spends much of its time waiting for a compiler.
        thread::scope(|scope| {
            let running: Vec<_> = (prepared.into_iter())
                .map(|(index, candidate, patched, claim)| {
                    scope.spawn(move || self.judge(index, candidate, patched, &claim))
                })
                .collect();
            running
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    pub(super) fn announce(&self, index: usize, candidate: &Candidate) {
        let Candidate { origin, summary, round, diff, .. } = candidate;
        let event = Event::new(Stage::Patch, Phase::Progress, format!("candidate {} ({origin}): {summary}", index + 1));
        let event = event.with("candidate", index).with("origin", origin).with("round", round);
        self.events.emit(event.with("summary", summary).with("diff", diff));
    }

    /// Fills in all that the gates say of a candidate.
    pub(super) fn judge(
        &self,
        index: usize,
        candidate: Candidate,
        patched: Result<Project, String>,
        claim: &Claim,
    ) -> Result<Candidate, HealError> {
        let options = &self.options.verify;
        let told = |gate: &Gate| self.events.emit(gate_event(gate, Some(index)));
        let Judgement { gates, closes, measurements } = match patched {
            Ok(new) => gates::judge(self.baseline, new, claim, options, &told)?,
            Err(reason) => Judgement::stopped(Gate::fail(2, format!("the edits do not apply: {reason}")), &told),
        };
        let migration = measurements.migration(options.contract.as_deref());
        let candidate = Candidate { gates, closes, migration, measurements, ..candidate };

        let verdict = candidate.verdict();
        let word = match verdict {
            Verdict::Accept => "proven",
            Verdict::Unproven => "unproven",
            Verdict::Refuse => "refused",
        };
        let event = Event::new(Stage::Verify, Phase::Progress, format!("candidate {} is {word}", index + 1));
        self.events.emit(event.with("candidate", index).with("verdict", verdict));
        Ok(candidate)
    }
}
