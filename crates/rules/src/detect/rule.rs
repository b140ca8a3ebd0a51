//! What is known about a rule without running it, and its page.

use std::fmt::Write;

use salve_core::{Class, Lane, Severity};

#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    pub class: Class,
    pub lane: Lane,
    /// The usual severity. A finding is graded lower when less is at stake.
    pub severity: Severity,
    /// One line.
    pub summary: &'static str,
    /// What the rule looks for, and what keeps it quiet.
    pub explanation: &'static str,
    /// How the bug is used.
    pub story: &'static str,
    /// What to do about it.
    pub remedy: &'static str,
    /// The Solidity that it is tested on. Faulty lines end in `//~ rule`.
    pub fixture: &'static str,
}

impl Rule {
    /// The first contract of the fixture that has the bug, with a note on the faulty line.
    pub fn example(&self) -> String {
        let lines: Vec<_> = self.fixture.lines().collect();
        let faulty = lines.iter().position(|line| line.contains("//~") && line.contains(self.id)).unwrap_or(0);
        let start = lines[..faulty].iter().rposition(|line| line.contains("contract ") && line.ends_with('{'));
        let end = lines[faulty..].iter().position(|line| *line == "}").map_or(lines.len(), |end| faulty + end + 1);
        let noted = lines[start.unwrap_or(0)..end].iter().map(|line| match line.split_once("//~") {
            Some((code, marks)) if marks.contains(self.id) => format!("{code}// reported here\n"),
            Some((code, _)) => format!("{}\n", code.trim_end()),
            None => format!("{line}\n"),
        });
        noted.collect()
    }

    /// Its page, as Markdown.
    pub fn page(&self) -> String {
        let Self { id, class, lane, severity, summary, .. } = self;
        let mut page = format!("# {id}\n\n{summary}\n\nClass `{class}`, {lane} lane, usually {severity}.\n");
        let example = format!("```solidity\n{}```", self.example());
        for (heading, text) in [
            ("What it finds", self.explanation),
            ("How the bug is used", self.story),
            ("Example", &example),
            ("What to do", self.remedy),
        ] {
            let _ = write!(page, "\n## {heading}\n\n{text}\n");
        }
        page
    }
}

/// The text of `crates/rules/fixtures/<name>.sol`.
macro_rules! fixture {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/", $name, ".sol"))
    };
}
pub(super) use fixture;
