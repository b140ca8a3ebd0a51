//! What `heal` and `verify` print for a person.

use anstyle::{AnsiColor, Style};
use salve_core::{Candidate, Finding, Gate, GateStatus, HealReport, HealStatus, Verdict, VerifyReport};
use salve_heal::evidence::{Evidence, call_lines, gas_percent};

use crate::output::{BAD, DIM, GOOD, WARN};

const BOLD: Style = Style::new().bold();
const PLAIN: Style = Style::new();
const DETAIL_COLUMN: usize = 28;

#[derive(Default)]
struct Page(String);

pub(crate) fn heal_text(report: &HealReport) -> String {
    let evidence = Evidence::of_heal(report);
    let mut page = Page::default();
    page.findings(&evidence);
    page.candidates(&report.candidates, report.chosen);
    // With no winner, the candidate that got furthest shows best what is in the way.
    let passes = |candidate: &&Candidate| candidate.gates.iter().filter(|gate| gate.status == GateStatus::Pass).count();
    if let Some(shown) = report.chosen_candidate().or_else(|| report.candidates.iter().rev().max_by_key(passes)) {
        page.diff(&shown.diff);
        page.gates(&shown.gates);
    }
    page.measurements(&evidence);
    for skipped in &report.skipped {
        page.line(WARN, 0, &format!("skipped {}: {}", skipped.file, skipped.reason));
    }

    let left = format!("{} high or medium finding(s) left", evidence.left.len());
    match report.status {
        HealStatus::Clean if report.skipped.is_empty() => page.outcome(GOOD, "clean", "no high or medium finding"),
        HealStatus::Clean => page.outcome(WARN, "incomplete", "no high or medium finding in the files that were read"),
        HealStatus::Healed => page.outcome(GOOD, "healed", "all five gates passed, and nothing serious is left"),
        HealStatus::Partial => page.outcome(WARN, "partial", &format!("all five gates passed, with {left}")),
        HealStatus::Unproven => page.outcome(WARN, "unproven", "no gate failed, but not all of them ran"),
        HealStatus::Unhealed if report.candidates.is_empty() => page.outcome(BAD, "unhealed", "there is no sound fix"),
        HealStatus::Unhealed => page.outcome(BAD, "unhealed", "every candidate failed a gate"),
    }
    page.0
}

pub(super) fn verify_text(report: &VerifyReport, asked: &[u8]) -> String {
    let evidence = Evidence::of_verify(report);
    let mut page = Page::default();
    page.findings(&evidence);
    page.gates(&report.gates);
    page.measurements(&evidence);
    let failed = report.gates.iter().filter(|gate| gate.status == GateStatus::Fail);
    let failed: Vec<_> = failed.map(|gate| format!("gate {} ({})", gate.gate, gate.name)).collect();
    match report.verdict {
        Verdict::Accept => page.outcome(GOOD, "accepted", "all five gates passed"),
        Verdict::Refuse => page.outcome(BAD, "refused", &format!("it fails {}", failed.join(", "))),
        Verdict::Unproven if asked_gates_pass(report, asked) => {
            page.outcome(WARN, "unproven", "the gates that you asked for passed, and a proof takes all five");
        }
        Verdict::Unproven => page.outcome(WARN, "unproven", "no gate failed, but not all of them ran"),
    }
    page.0
}

/// Whether `--gates` was given, and nothing stands against the gates that it names.
pub(super) fn asked_gates_pass(report: &VerifyReport, asked: &[u8]) -> bool {
    let mut named = report.gates.iter().filter(|gate| asked.contains(&gate.gate));
    !asked.is_empty() && report.verdict != Verdict::Refuse && named.all(|gate| gate.status == GateStatus::Pass)
}

impl Page {
    fn line(&mut self, style: Style, indent: usize, text: &str) {
        for line in text.lines() {
            self.0 += &format!("{:indent$}{style}{}{style:#}\n", "", printable(line));
        }
    }

    fn gap(&mut self) {
        self.0.push('\n');
    }

    fn outcome(&mut self, style: Style, word: &str, why: &str) {
        self.0 += &format!("{style}{word}{style:#}: {why}\n");
    }

    fn findings(&mut self, evidence: &Evidence) {
        for finding in &evidence.closed {
            self.finding(finding, GOOD, "closed");
            self.gap();
        }
        for left in &evidence.left {
            self.finding(&left.finding, BAD, "open");
            left.reason.iter().for_each(|reason| self.line(WARN, 2, reason));
            self.gap();
        }
    }

    fn finding(&mut self, finding: &Finding, style: Style, state: &str) {
        let Finding { severity, class, contract, function, file, line, .. } = finding;
        self.0 += &format!("{style}{state}{style:#} ");
        self.line(BOLD, 0, &format!("{class} in {contract}.{function} ({severity}, {file}:{line})"));
        self.line(PLAIN, 2, &finding.message);
        if let Some(witness) = &finding.witness {
            self.line(PLAIN, 4, &call_lines(&witness.calls).join("\n"));
            self.line(PLAIN, 4, &format!("harm: {}", witness.harm));
        }
    }

    fn candidates(&mut self, candidates: &[Candidate], chosen: Option<usize>) {
        for (index, candidate) in candidates.iter().enumerate() {
            let marks: String = (candidate.gates.iter().map(|gate| look(gate.status)))
                .map(|(style, mark)| format!("{style}{mark}{style:#}"))
                .collect();
            let (style, note) = if chosen == Some(index) { (BOLD, " (chosen)") } else { (PLAIN, "") };
            self.0 += &format!("candidate {} {marks} ", index + 1);
            self.line(style, 0, &format!("{:<12} {}{note}", candidate.origin.to_string(), candidate.summary));
        }
        if !candidates.is_empty() {
            self.gap();
        }
    }

    fn diff(&mut self, diff: &str) {
        for line in diff.lines() {
            let style = match line.as_bytes() {
                [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] => BOLD,
                [b'+', ..] => AnsiColor::Green.on_default(),
                [b'-', ..] => AnsiColor::Red.on_default(),
                [b'@', ..] => DIM,
                _ => PLAIN,
            };
            self.line(style, 0, line);
        }
        self.gap();
    }

    fn gates(&mut self, gates: &[Gate]) {
        for gate in gates {
            let (style, mark) = look(gate.status);
            let (first, rest) = gate.detail.split_once('\n').unwrap_or((&gate.detail, ""));
            self.0 +=
                &format!("{style}{mark} {:<7}{style:#} {} {:<15} ", gate.status.to_string(), gate.gate, gate.name);
            self.line(PLAIN, 0, if first.is_empty() { " " } else { first });
            self.line(PLAIN, DETAIL_COLUMN, rest);
            if let Some(example) = &gate.counterexample {
                self.line(PLAIN, DETAIL_COLUMN + 2, &call_lines(&example.calls).join("\n"));
                self.line(PLAIN, DETAIL_COLUMN + 2, &format!("old: {}\nnew: {}", example.old, example.new));
            }
        }
        self.gap();
    }

    fn measurements(&mut self, evidence: &Evidence) {
        let mut lines = Vec::new();
        for contract in &evidence.measurements.contracts {
            let carried = contract.migration.iter();
            lines.extend(
                carried.map(|calldata| (WARN, format!("the upgrade of {} must carry {calldata}", contract.name))),
            );
        }
        for change in &evidence.measurements.gas {
            let (function, percent) = (&change.function, gas_percent(change));
            lines.push((PLAIN, format!("gas of {function}: {} → {} ({percent:+.2}%)", change.old, change.new)));
        }
        let unchecked = evidence.gates.iter().flat_map(|gate| &gate.not_checked);
        lines.extend(unchecked.map(|what| (DIM, format!("not checked: {what}"))));
        lines.iter().for_each(|(style, line)| self.line(*style, 0, line));
        if !lines.is_empty() {
            self.gap();
        }
    }
}

fn look(status: GateStatus) -> (Style, char) {
    match status {
        GateStatus::Pass => (GOOD, '✓'),
        GateStatus::Fail => (BAD, '✗'),
        GateStatus::NotRun => (WARN, '-'),
    }
}

/// Source text and revert reasons must not be able to steer the terminal.
fn printable(line: &str) -> String {
    line.replace(|character: char| character.is_control() && character != '\t', "\u{fffd}")
}
