//! A language model reads the source. It only suggests: a finding must quote real code, and starts low in confidence.

use std::{fmt::Write, thread};

use salve_core::{Class, Finding, LaneOutcome, Severity};
use salve_llm::{LlmError, Models, Prompt, Role, strict_object};
use salve_solidity::model::{ContractKind, File, Model, Span};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{
    counted,
    engine::{Claim, Engine, Fault, Run, code_of, joined, one_line, reported, reported_span},
};

/// The most source in one request.
const PART_BYTES: usize = 48_000;
/// How far the quoted code may be from the line that the model gives.
const LINE_SLACK: u32 = 3;
/// Requests in flight.
const AT_ONCE: usize = 4;

const INSTRUCTIONS: &str = "You review Solidity for bugs that lose funds or control. Look above all for what data-flow \
    rules miss: a function that lacks a check or a piece of book-keeping that its siblings have, wrong accounting, and \
    governance that one key or borrowed votes can capture. Each line of the source starts with its number; comments \
    are removed. Report only bugs that this source shows, and an empty list if there are none. For each, give the \
    line, the faulty code copied exactly from that line without its number, and one or two sentences on how it is used.";

/// What one request is about.
struct Part<'a> {
    file: &'a File,
    /// The whole file, without its comments.
    code: &'a str,
    first_line: u32,
    listing: String,
}

#[derive(Deserialize)]
struct Reply {
    findings: Vec<Suggestion>,
}

#[derive(Deserialize)]
struct Suggestion {
    class: Class,
    severity: Severity,
    line: i64,
    code: String,
    explanation: String,
}

pub(super) fn run(model: &Model, models: &Models) -> Run {
    let mut run = Run::new(Engine::Review);
    let sources: Vec<_> = reported(model).filter(|file| has_logic(model, file)).map(|it| (it, code_of(it))).collect();
    let parts: Vec<Part<'_>> = sources.iter().flat_map(|(file, code)| parts(model, file, code)).collect();
    let mut dropped = 0;
    for (number, batch) in (1..).zip(parts.chunks(AT_ONCE)) {
        let replies = ask_all(models, batch);
        let all_failed = replies.iter().all(Result::is_err);
        for (part, reply) in batch.iter().zip(replies) {
            let findings = reply.map_err(Fault::failed).map(|reply| {
                let suggested = reply.findings.len();
                let kept: Vec<_> = reply.findings.into_iter().filter_map(|it| grounded(model, part, it)).collect();
                dropped += suggested - kept.len();
                kept
            });
            run.record(format_args!("{}:{}", part.file.path, part.first_line), findings);
        }
        // The client has already retried, so the rest would fail too, each after its own wait.
        if all_failed {
            if let Some(next) = parts.get(number * AT_ONCE) {
                run.note(LaneOutcome::Failed, format!("not reviewed from {} on", next.file.path));
            }
            return run;
        }
    }
    let ungrounded = format!("dropped {} that quoted no real code", counted(dropped, "suggestion"));
    run.note(LaneOutcome::Ran, format!("{}; {ungrounded}", models.name(Role::Review)));
    run
}

fn ask_all(models: &Models, parts: &[Part<'_>]) -> Vec<Result<Reply, LlmError>> {
    let ask = |part: &Part<'_>| {
        models.ask(Role::Review, &Prompt::new(INSTRUCTIONS, schema()).data(&part.file.path, &part.listing))
    };
    thread::scope(|scope| {
        let asked: Vec<_> = parts.iter().map(|part| scope.spawn(move || ask(part))).collect();
        asked.into_iter().map(joined).collect()
    })
}

fn has_logic(model: &Model, file: &File) -> bool {
    !file.functions.is_empty() || file.contracts.iter().any(|&id| model[id].kind != ContractKind::Interface)
}

fn schema() -> Value {
    let finding = strict_object(json!({
        "line": {"type": "integer"},
        "code": {"type": "string"},
        "explanation": {"type": "string"},
        "class": {"type": "string", "enum": Class::iter().collect::<Vec<_>>()},
        "severity": {"type": "string", "enum": ["high", "medium", "low"]},
    }));
    strict_object(json!({"findings": {"type": "array", "items": finding}}))
}

/// The numbered lines of code, cut between functions where that keeps a part within twice its size.
fn parts<'a>(model: &Model, file: &'a File, code: &'a str) -> Vec<Part<'a>> {
    let mut parts: Vec<Part<'a>> = Vec::new();
    for (number, line) in (1..).zip(code.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let is_inside = || file.line_span(number).is_some_and(|line| model.function_at(file.id, line.start).is_some());
        let is_full = |bytes: usize| bytes >= 2 * PART_BYTES || (bytes >= PART_BYTES && !is_inside());
        if parts.last().is_none_or(|part| is_full(part.listing.len())) {
            parts.push(Part { file, code, first_line: number, listing: String::new() });
        }
        if let Some(part) = parts.last_mut() {
            let _ = writeln!(part.listing, "{number}: {}", line.trim());
        }
    }
    parts
}

/// The finding, if the code that it quotes is at or near its line.
fn grounded(model: &Model, &Part { file, code, .. }: &Part<'_>, suggestion: Suggestion) -> Option<Finding> {
    let quoted = suggestion.code.lines().map(str::trim).find(|line| !line.is_empty())?;
    let claimed = u32::try_from(suggestion.line).ok().filter(|_| quoted.contains(char::is_alphabetic))?;
    let near = claimed.saturating_sub(LINE_SLACK)..=claimed.saturating_add(LINE_SLACK);
    let find = |line: Span| {
        let start = line.start as usize + code[line.range()].find(quoted)?;
        reported_span(model, &file.path, start..start + quoted.len())
    };
    let span =
        near.filter_map(|line| find(file.line_span(line)?)).min_by_key(|&span| model.line(span).abs_diff(claimed))?;
    let Suggestion { class, severity, explanation, .. } = suggestion;
    let claim =
        Claim { engine: Engine::Review, class, rule: "model-review".into(), severity, message: one_line(&explanation) };
    Some(claim.at(model, span))
}
