//! What every engine hands back, and what they share.

use std::{fmt::Display, ops::Range, panic, path::Path, thread::ScopedJoinHandle, time::Duration};

use salve_core::{Class, Events, Finding, Lane, LaneOutcome, LaneReport, Phase, Severity, Stage};
use salve_exec::{ExecError, Output, Program, Sandbox};
use salve_solidity::model::{File, Model, Span};
use serde::de::DeserializeOwned;

/// What Slither or Mythril may use.
const MEMORY_LIMIT: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Engine {
    Rules,
    Patterns,
    Slither,
    Witness,
    Mythril,
    Review,
    Threat,
}

impl Engine {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Rules => "rules",
            Self::Patterns => "patterns",
            Self::Slither => "slither",
            Self::Witness => "witness",
            Self::Mythril => "mythril",
            Self::Review => "model",
            Self::Threat => "knowledge-base",
        }
    }

    fn lanes(self) -> &'static [Lane] {
        match self {
            Self::Rules => &[Lane::Static, Lane::Semantic, Lane::Governance],
            Self::Patterns | Self::Slither => &[Lane::Static],
            Self::Witness | Self::Mythril => &[Lane::Symbolic],
            Self::Review => &[Lane::Semantic, Lane::Governance],
            Self::Threat => &[Lane::Threat],
        }
    }

    /// How likely a finding is to be real on this engine's word alone.
    fn confidence(self) -> f64 {
        match self {
            Self::Rules | Self::Patterns | Self::Witness => 0.9,
            Self::Mythril => 0.5,
            Self::Slither => 0.4,
            Self::Review | Self::Threat => 0.25,
        }
    }
}

pub(super) struct Run {
    pub(super) engine: Engine,
    pub(super) findings: Vec<Finding>,
    /// Too weak to report: they only support the findings of other engines.
    pub(super) hints: Vec<Finding>,
    outcome: LaneOutcome,
    notes: Vec<String>,
}

impl Run {
    pub(super) fn new(engine: Engine) -> Self {
        Self { engine, findings: Vec::new(), hints: Vec::new(), outcome: LaneOutcome::Ran, notes: Vec::new() }
    }

    pub(super) fn absent(engine: Engine, why: &str) -> Self {
        Self { outcome: LaneOutcome::Absent, notes: vec![why.to_owned()], ..Self::new(engine) }
    }

    /// Records how one part of the work ended. The worst part decides the outcome.
    pub(super) fn note(&mut self, outcome: LaneOutcome, detail: impl Into<String>) {
        if outcome != LaneOutcome::Ran && self.outcome != LaneOutcome::Failed {
            self.outcome = outcome;
        }
        self.notes.push(detail.into());
    }

    pub(super) fn record(&mut self, part: impl Display, result: Result<Vec<Finding>, Fault>) {
        match result {
            Ok(findings) => self.findings.extend(findings),
            Err(fault) => self.note(fault.outcome, format!("{part}: {}", fault.detail)),
        }
    }

    pub(super) fn reports(&self) -> impl Iterator<Item = LaneReport> {
        let (engine, detail) = (self.engine.name(), self.notes.join("\n"));
        let report =
            move |&lane| LaneReport { lane, engine: engine.into(), outcome: self.outcome, detail: detail.clone() };
        self.engine.lanes().iter().map(report)
    }

    /// Says that a slow engine is done.
    pub(super) fn announced(self, events: &Events) -> Self {
        let is_complete = matches!(self.outcome, LaneOutcome::Ran | LaneOutcome::Absent);
        let phase = if is_complete { Phase::Progress } else { Phase::Alert };
        let detail = self.notes.first().map(|note| format!(": {note}")).unwrap_or_default();
        events.say(Stage::Detect, phase, format!("{} {}{detail}", self.engine.name(), self.outcome));
        self
    }
}

/// Why one part of an engine's work has no result.
pub(super) struct Fault {
    outcome: LaneOutcome,
    detail: String,
}

impl Fault {
    pub(super) fn failed(cause: impl Display) -> Self {
        Self { outcome: LaneOutcome::Failed, detail: cause.to_string() }
    }

    /// Python's last line has the cause.
    pub(super) fn traceback(text: &str) -> Self {
        Self::failed(one_line(text.trim().lines().last().unwrap_or("it gave no reason")))
    }

    pub(super) fn timed_out(detail: impl Display) -> Self {
        Self { outcome: LaneOutcome::TimedOut, detail: detail.to_string() }
    }
}

impl From<ExecError> for Fault {
    fn from(error: ExecError) -> Self {
        if matches!(error, ExecError::TimedOut { .. }) { Self::timed_out(error) } else { Self::failed(error) }
    }
}

/// An outside analyser, with no network and nothing to touch but one scratch folder.
pub(super) fn confined(program: &Path, folder: &Path, limit: Duration) -> Program {
    let sandbox = Sandbox { read: Vec::new(), write: vec![folder.to_owned()] };
    let program = Program::new(program).cwd(folder).env("HOME", folder).env("TMPDIR", folder);
    program.timeout(limit).memory(MEMORY_LIMIT).sandbox(sandbox)
}

pub(super) fn report_of<T: DeserializeOwned>(output: &Output) -> Result<T, Fault> {
    serde_json::from_slice(&output.stdout).map_err(|_| {
        let cause = Fault::traceback(&output.stderr_text()).detail;
        Fault::failed(format!("no report ({}): {cause}", output.status))
    })
}

/// A finding without its place.
pub(super) struct Claim {
    pub(super) engine: Engine,
    pub(super) class: Class,
    pub(super) rule: String,
    pub(super) severity: Severity,
    pub(super) message: String,
}

impl Claim {
    pub(super) fn at(self, model: &Model, span: Span) -> Finding {
        let is_governance = matches!(self.class, Class::FlashVote | Class::MissingTimelock | Class::UnprotectedUpgrade);
        let lane =
            if is_governance && self.engine == Engine::Review { Lane::Governance } else { self.engine.lanes()[0] };
        Finding {
            class: self.class,
            rule: self.rule,
            severity: self.severity,
            confidence: self.engine.confidence(),
            file: model[span.file].path.clone(),
            line: model.line(span),
            end_line: model.end_line(span),
            start: span.start,
            end: span.end,
            contract: model.contract_at(span.file, span.start).map(|it| it.name.clone()).unwrap_or_default(),
            function: model.function_at(span.file, span.start).map(|it| it.name.clone()).unwrap_or_default(),
            message: self.message,
            related: Vec::new(),
            lanes: vec![lane],
            witness: None,
        }
    }
}

pub(super) fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

pub(super) fn reported(model: &Model) -> impl Iterator<Item = &File> {
    model.files().iter().filter(|file| file.reported)
}

/// The span of bytes that another program named, if they are in a reported file.
pub(super) fn reported_span(model: &Model, path: &str, bytes: Range<usize>) -> Option<Span> {
    let file = model.file(path).filter(|file| file.reported)?;
    file.text.get(bytes.clone())?;
    Some(Span { file: file.id, start: bytes.start as u32, end: bytes.end as u32 })
}

/// A file's text with spaces in place of its comments, and every offset and line kept.
pub(super) fn code_of(file: &File) -> String {
    let mut code = String::with_capacity(file.text.len());
    for comment in &file.comments {
        code.push_str(&file.text[code.len()..comment.start as usize]);
        let blanked = file.text[comment.range()].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' });
        code.extend(blanked);
    }
    code.push_str(&file.text[code.len()..]);
    code
}

/// Another program's words as one line of bounded length.
pub(super) fn one_line(text: &str) -> String {
    const MAX_CHARS: usize = 400;
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
