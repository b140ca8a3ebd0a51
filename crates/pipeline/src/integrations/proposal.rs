//! A repair's report as a pull request, for the command line and the server alike.

use std::collections::BTreeMap;

use salve_app::AppReport;
use salve_connect::pulls::{Proposal, Repository};
use salve_core::{HealReport, Verdict};
use salve_heal::evidence::Evidence;

/// No unproven patch reaches the default threshold for a pull request.
const UNPROVEN: f64 = 0.5;

pub fn app_proposal(report: &AppReport, repository: Repository, base: Option<String>, folder: &str) -> Proposal {
    Proposal {
        repository,
        base,
        folder: folder.to_owned(),
        title: report.title(),
        body: report.markdown(),
        diff: report.diff.clone(),
        files: BTreeMap::new(),
        confidence: report.confidence(),
        discloses: false,
    }
}

/// The chosen patch, with a regression test for each bug that it closes, and the evidence. `None` with no patch.
pub fn contract_proposal(
    report: &HealReport,
    repository: Repository,
    base: Option<String>,
    folder: &str,
) -> Option<Proposal> {
    let candidate = report.chosen_candidate()?;
    let closed: Vec<_> = candidate.closes.iter().filter_map(|index| report.findings.get(*index)).collect();
    let worst = closed.iter().max_by_key(|finding| finding.severity);
    let title = worst.map_or_else(
        || candidate.summary.clone(),
        |worst| format!("Fix {} in {}.{}", worst.class, worst.contract, worst.function),
    );

    // Named by the patch, so that a later fix of the same contract adds files and replaces none.
    let mark = &blake3::hash(candidate.diff.as_bytes()).to_hex()[..8];
    let tests = closed.iter().enumerate().filter_map(|(index, finding)| {
        let name = format!("test/{}-{}-{mark}-{}.t.sol", finding.contract, finding.class, index + 1);
        Some((name, finding.witness.as_ref()?.test.clone()?))
    });
    let body = Evidence::of_heal(report).markdown();
    let ceiling = if candidate.verdict() == Verdict::Accept { 1.0 } else { UNPROVEN };
    Some(Proposal {
        repository,
        base,
        folder: folder.to_owned(),
        title,
        diff: candidate.diff.clone(),
        files: tests.chain([(format!("docs/evidence/{mark}.md"), body.clone())]).collect(),
        body,
        confidence: closed.iter().map(|finding| finding.confidence).fold(ceiling, f64::min),
        discloses: true,
    })
}
