//! Findings as annotated source.

use std::{collections::BTreeMap, fmt::Write, ops::Range};

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};
use salve_core::{Finding, LaneOutcome, ScanReport, Severity, Witness};
use salve_heal::scan::Suppressed;
use salve_rules::detect::rules;
use salve_solidity::model::{File, Model};

use crate::output::{BAD, DIM, GOOD, WARN};

/// The most of a file that one snippet spans. Places further apart get their own, so that time stays linear.
const SNIPPET_BYTES: usize = 4_000;

pub(super) fn render(model: &Model, report: &ScanReport, suppressed: &[Suppressed]) -> String {
    let mut text = String::new();
    for finding in &report.findings {
        let _ = writeln!(text, "{}\n", Renderer::styled().render(&[annotated(model, finding)]));
    }
    let problem = |text: &mut String, what: &str, detail: String| {
        let title = Level::ERROR.with_name(what).primary_title(detail);
        let _ = writeln!(text, "{}", Renderer::styled().render(&[Group::with_title(title)]));
    };
    for skipped in &report.skipped {
        problem(&mut text, "skipped", format!("{}: {}", skipped.file, skipped.reason));
    }
    let mut engines: Vec<_> = report.lanes.iter().collect();
    engines.dedup_by_key(|lane| &lane.engine);
    for lane in engines {
        for detail in printable(&lane.detail).lines() {
            match lane.outcome {
                LaneOutcome::Ran => _ = writeln!(text, "{DIM}{}: {detail}{DIM:#}", lane.engine),
                LaneOutcome::Absent => _ = writeln!(text, "{DIM}{} did not run: {detail}{DIM:#}", lane.engine),
                outcome => problem(&mut text, &outcome.to_string(), format!("{}: {detail}", lane.engine)),
            }
        }
    }
    text + &summary(model, report, suppressed)
}

fn annotated<'a>(model: &'a Model, finding: &'a Finding) -> Group<'a> {
    let level = match finding.severity {
        Severity::High => Level::ERROR,
        Severity::Medium => Level::WARNING,
        Severity::Low | Severity::Info => Level::INFO,
    };
    let title = level.with_name(finding.severity.to_string()).primary_title(&finding.message).id(&finding.rule);
    let mut group = Group::with_title(title).elements(snippets(model, finding));

    let note = |name: &'static str, text: String| Level::NOTE.with_name(name).message(printable(&text));
    let rule = rules().find(|rule| rule.id == finding.rule);
    match (&finding.witness, rule) {
        (Some(witness), _) => group = group.element(note("witness", steps(witness))),
        (None, Some(rule)) if finding.severity.is_serious() => group = group.element(note("use", wrapped(rule.story))),
        _ => {}
    }
    if let Some(rule) = rule {
        group = group.element(note("fix", wrapped(rule.remedy)));
    }
    let lanes: Vec<_> = finding.lanes.iter().map(ToString::to_string).collect();
    group.element(note(
        "note",
        format!("{}; confidence {:.2} ({})", finding.class, finding.confidence, lanes.join(", ")),
    ))
}

type Mark<'a> = (Range<usize>, AnnotationKind, Option<&'a str>);

/// The faulty code first, with the related places that are near it.
fn snippets<'a>(model: &'a Model, finding: &'a Finding) -> impl Iterator<Item = Snippet<'a, Annotation<'a>>> {
    let primary = (&finding.file, finding.start, finding.end, AnnotationKind::Primary, None);
    let related =
        finding.related.iter().map(|it| (&it.file, it.start, it.end, AnnotationKind::Context, Some(&*it.note)));
    let mut clusters: Vec<(&File, Vec<Mark<'a>>)> = Vec::new();
    for (path, start, end, kind, label) in [primary].into_iter().chain(related) {
        let bytes = start as usize..end as usize;
        let Some(file) = model.file(path).filter(|file| file.text.get(bytes.clone()).is_some()) else { continue };
        let is_near = |(other, marks): &&mut (&File, Vec<Mark<'_>>)| {
            other.id == file.id && marks[0].0.start.abs_diff(bytes.start) < SNIPPET_BYTES
        };
        match clusters.iter_mut().find(is_near) {
            Some((_, marks)) => marks.push((bytes, kind, label)),
            None => clusters.push((file, vec![(bytes, kind, label)])),
        }
    }
    clusters.into_iter().map(|(file, marks)| snippet(file, marks))
}

fn snippet<'a>(file: &'a File, marks: Vec<Mark<'a>>) -> Snippet<'a, Annotation<'a>> {
    let line_at =
        |offset: usize| file.line_span(file.line_of(offset as u32)).map_or(offset..offset, |line| line.range());
    let first = marks.iter().map(|(bytes, ..)| bytes.start).min().unwrap_or_default();
    let last = marks.iter().map(|(bytes, ..)| bytes.end).max().unwrap_or_default();
    // A file may be one line long.
    let start = line_at(first).start.max(file.text.floor_char_boundary(first.saturating_sub(SNIPPET_BYTES)));
    let end = line_at(last).end.min(file.text.floor_char_boundary(last + SNIPPET_BYTES)).max(last);
    let annotations =
        marks.into_iter().map(|(bytes, kind, label)| kind.span(bytes.start - start..bytes.end - start).label(label));
    Snippet::source(&file.text[start..end])
        .path(&file.path)
        .line_start(file.line_of(first as u32) as usize)
        .annotations(annotations)
}

fn steps(witness: &Witness) -> String {
    let mut text = witness.harm.clone();
    for (number, step) in (1..).zip(&witness.calls) {
        let value = if matches!(&*step.value, "" | "0") { String::new() } else { format!(" with {} wei", step.value) };
        let note = step.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        let _ = write!(text, "\n{number}. {} calls {}{value}{note}", step.caller, step.call);
    }
    text
}

fn wrapped(prose: &str) -> String {
    const WIDTH: usize = 100;
    let mut lines: Vec<String> = Vec::new();
    for word in prose.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join("\n")
}

/// Notes are printed as they are, and a witness may hold a contract's own strings.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

fn summary(model: &Model, report: &ScanReport, suppressed: &[Suppressed]) -> String {
    let mut counts = BTreeMap::new();
    for finding in &report.findings {
        *counts.entry(finding.severity).or_insert(0) += 1;
    }
    let files = model.files().iter().filter(|file| file.reported).count();
    let scanned = format!("{files} file{}", if files == 1 { "" } else { "s" });
    let listed: Vec<_> = counts.iter().rev().map(|(severity, count)| format!("{count} {severity}")).collect();
    let mut line = match (counts.keys().next_back(), super::is_complete(report)) {
        (None, true) => format!("{GOOD}No findings{GOOD:#} in {scanned}"),
        (None, false) => format!("No findings in what was read of {scanned}"),
        (Some(&worst), _) => {
            let style = if worst == Severity::High { BAD } else { WARN };
            format!("{style}{}{style:#} in {scanned}", listed.join(", "))
        }
    };
    for (in_baseline, how) in [(false, "ignored by comments"), (true, "in the baseline")] {
        let count = suppressed.iter().filter(|it| it.in_baseline == in_baseline).count();
        if count > 0 {
            let _ = write!(line, "; {count} {how}");
        }
    }
    if !super::is_complete(report) {
        let _ = write!(line, "; {BAD}the scan is incomplete{BAD:#}");
    }
    if !counts.is_empty() {
        let _ = write!(line, ".\n{DIM}`salve explain RULE` tells more, and `salve heal PATH` proposes a patch{DIM:#}");
    }
    line + ".\n"
}
