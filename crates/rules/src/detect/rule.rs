//! What is known about a rule without running it.

use salve_core::{Class, Lane, Severity};

#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    pub class: Class,
    pub lane: Lane,
    /// The usual severity. A finding may be graded lower when less is at stake.
    pub severity: Severity,
    /// One line.
    pub summary: &'static str,
    /// What the rule looks for, and what keeps it quiet.
    pub explanation: &'static str,
    /// How the bug is used.
    pub story: &'static str,
    /// What to do about it.
    pub remedy: &'static str,
}
