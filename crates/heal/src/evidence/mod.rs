//! The report that a signer reads.

mod markdown;

use alloy_primitives::{B256, keccak256};
use itertools::Itertools;
use salve_core::{
    CallStep, Finding, GasChange, Gate, GateStatus, HealReport, LaneOutcome, Measurements, Verdict, VerifyReport,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const LIMIT: &str = "Anything that the tested calls did not reach: this is testing, not a formal proof.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Evidence {
    /// Of the patch; absent if there is none.
    pub verdict: Option<Verdict>,
    pub summary: String,
    /// The bugs that the patch closes, with their witnesses.
    pub closed: Vec<Finding>,
    /// The high and medium findings that it leaves.
    pub left: Vec<Left>,
    pub diff: String,
    /// Hex calldata that the upgrade transaction must carry.
    pub migration: Option<String>,
    pub gates: Vec<Gate>,
    #[serde(flatten)]
    pub measurements: Measurements,
    pub not_checked: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Left {
    pub finding: Finding,
    pub reason: Option<String>,
}

impl Evidence {
    pub fn of_heal(report: &HealReport) -> Self {
        let chosen = report.chosen_candidate();
        let reason = |index| report.unfixed.iter().find(|it| it.finding == index).map(|it| it.reason.clone());
        let (closed, left) = split(&report.findings, chosen.map_or(&[], |candidate| &candidate.closes), reason);
        let gates = chosen.map(|candidate| candidate.gates.clone()).unwrap_or_default();

        let skipped = report.skipped.iter().map(|skipped| format!("{}: {}", skipped.file, skipped.reason));
        let idle = report.lanes.iter().filter(|lane| lane.outcome != LaneOutcome::Ran);
        let idle = idle.map(|lane| format!("{} ({}): {}", lane.engine, lane.outcome, lane.detail));
        Self {
            verdict: chosen.map(|candidate| candidate.verdict()),
            summary: chosen.map(|candidate| candidate.summary.clone()).unwrap_or_default(),
            closed,
            left,
            diff: chosen.map(|candidate| candidate.diff.clone()).unwrap_or_default(),
            migration: chosen.and_then(|candidate| candidate.migration.clone()),
            not_checked: not_checked(&gates, skipped.chain(idle)),
            gates,
            measurements: chosen.map(|candidate| candidate.measurements.clone()).unwrap_or_default(),
        }
    }

    pub fn of_verify(report: &VerifyReport) -> Self {
        let (closed, left) = split(&report.findings, &report.closes, |_| None);
        Self {
            verdict: Some(report.verdict),
            summary: String::new(),
            closed,
            left,
            diff: report.diff.clone(),
            migration: report.migration.clone(),
            gates: report.gates.clone(),
            measurements: report.measurements.clone(),
            not_checked: not_checked(&report.gates, []),
        }
    }

    /// keccak256 of the Markdown, which is what an approver reads and signs.
    pub fn hash(&self) -> B256 {
        keccak256(self.markdown())
    }

    pub fn markdown(&self) -> String {
        markdown::Page(self).to_string()
    }
}

/// A call sequence, one numbered line a call.
pub fn call_lines(calls: &[CallStep]) -> Vec<String> {
    let line = |(index, step): (usize, &CallStep)| {
        let value =
            if matches!(step.value.as_str(), "" | "0") { String::new() } else { format!(" with {} wei", step.value) };
        let note = step.note.as_ref().map(|note| format!("  [{note}]")).unwrap_or_default();
        format!("{}. {}: {}{value}{note}", index + 1, step.caller, step.call)
    };
    calls.iter().enumerate().map(line).collect()
}

/// How much gas a function gained, in percent.
pub fn gas_percent(change: &GasChange) -> f64 {
    (change.new as f64 - change.old as f64) * 100.0 / change.old.max(1) as f64
}

fn split(
    findings: &[Finding],
    closes: &[usize],
    reason: impl Fn(usize) -> Option<String>,
) -> (Vec<Finding>, Vec<Left>) {
    let closed = closes.iter().filter_map(|&index| findings.get(index)).cloned().collect();
    let left = (findings.iter().enumerate())
        .filter(|(index, finding)| finding.severity.is_serious() && !closes.contains(index))
        .map(|(index, finding)| Left { finding: finding.clone(), reason: reason(index) });
    (closed, left.collect())
}

fn not_checked(gates: &[Gate], more: impl IntoIterator<Item = String>) -> Vec<String> {
    let idle = gates.iter().filter(|gate| gate.status == GateStatus::NotRun);
    let idle = idle.map(|gate| format!("Gate {} ({}): {}", gate.gate, gate.name, gate.detail));
    let noted = gates.iter().flat_map(|gate| gate.not_checked.iter().cloned());
    idle.chain(noted).chain(more).chain([LIMIT.to_owned()]).unique().collect()
}
