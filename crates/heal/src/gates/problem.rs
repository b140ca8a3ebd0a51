//! One reason to refuse a patch, and how reasons add up to a gate.

use std::fmt;

use itertools::Itertools;
use salve_core::{Counterexample, Gate, GateStatus};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// A short stable name. For upgrade safety it is the one that OpenZeppelin's tools use.
    pub kind: &'static str,
    pub message: String,
    /// `file:line`.
    pub place: Option<String>,
    pub help: Option<String>,
}

impl Problem {
    pub(crate) fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), place: None, help: None }
    }

    pub(crate) fn at(self, place: &str) -> Self {
        Self { place: Some(place.to_owned()), ..self }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn within(self, scope: &str) -> Self {
        Self { message: format!("in {scope}, {}", self.message), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.kind, self.message)?;
        if let Some(place) = &self.place {
            write!(f, " ({place})")?;
        }
        self.help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

/// What a gate's checks found. One failure fails the gate, and one gap keeps it from passing.
#[derive(Debug, Default)]
pub(crate) struct Checks {
    held: Vec<String>,
    failures: Vec<String>,
    gaps: Vec<String>,
    not_checked: Vec<String>,
    counterexample: Option<Counterexample>,
}

impl Checks {
    pub(crate) fn held(&mut self, what: impl Into<String>) {
        self.held.push(what.into());
    }

    pub(crate) fn fail(&mut self, why: impl ToString) {
        self.failures.push(why.to_string());
    }

    pub(crate) fn refute(&mut self, why: impl ToString, counterexample: Counterexample) {
        self.fail(why);
        self.counterexample.get_or_insert(counterexample);
    }

    /// Fails on each problem, or records what held if there is none.
    pub(crate) fn require(&mut self, problems: Vec<Problem>, otherwise: &str) {
        if problems.is_empty() {
            self.held(otherwise);
        }
        problems.into_iter().for_each(|problem| self.fail(problem));
    }

    /// Something that the gate needs could not be done.
    pub(crate) fn gap(&mut self, why: impl Into<String>) {
        self.gaps.push(why.into());
    }

    /// Something that the gate does not need was left out, which a signer should know.
    pub(crate) fn note(&mut self, what: impl Into<String>) {
        self.not_checked.push(what.into());
    }

    pub(crate) fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Takes in the result for one contract, under its name if there are several.
    pub(crate) fn absorb(&mut self, gate: Gate, contract: Option<&str>) {
        let named = |text: String| contract.map_or_else(|| text.clone(), |name| format!("{name}: {text}"));
        self.not_checked.extend(gate.not_checked.into_iter().map(named));
        self.counterexample = self.counterexample.take().or(gate.counterexample);
        match gate.status {
            GateStatus::Pass => self.held(named(gate.detail)),
            GateStatus::Fail => self.fail(named(gate.detail)),
            GateStatus::NotRun => self.gap(named(gate.detail)),
        }
    }

    pub(crate) fn into_gate(mut self, number: u8) -> Gate {
        let joined = |lines: &[String], separator| lines.iter().unique().join(separator);
        let mut gate = if self.has_failed() {
            self.not_checked.append(&mut self.gaps);
            Gate::fail(number, joined(&self.failures, "\n"))
        } else if !self.gaps.is_empty() {
            Gate::not_run(number, joined(&self.gaps, "\n"))
        } else if self.held.is_empty() {
            Gate::not_run(number, "there was nothing to check")
        } else {
            Gate::pass(number, joined(&self.held, "; "))
        };
        gate.counterexample = self.counterexample;
        gate.not_checked = self.not_checked.into_iter().unique().collect();
        gate
    }
}
