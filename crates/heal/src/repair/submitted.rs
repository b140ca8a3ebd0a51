//! Patches that come from elsewhere: a person's, or a worker's that the server must not take on trust.

use salve_core::{Candidate, Edit, Events, Finding, HealReport, Measurements, Origin, Route, Unfixed, Verdict};
use salve_solidity::project::Project;

use super::{announce_route, heal, scan_options, status, trials::Trials};
use crate::{
    HealError, HealOptions,
    gates::{self, Aim, Baseline, Claim},
    scan::{self, ScanOptions},
};

/// Like [`heal`](super::heal), with a person's patch as the only candidate.
pub fn submit(old: &Project, new: &Project, options: &HealOptions, events: &Events) -> Result<HealReport, HealError> {
    let rewrite = |file: &str| {
        let (before, after) = (old.text(file).unwrap_or_default(), new.text(file)?);
        Some(Edit { file: file.to_owned(), start: 0, old: before.to_owned(), new: after.to_owned() })
    };
    let edits: Vec<_> = gates::changed_files(old, new).into_iter().filter_map(rewrite).collect();
    let patched = old.with_edits(&edits)?;
    let candidate = Candidate {
        origin: Origin::Submitted,
        strategies: Vec::new(),
        summary: "the submitted patch".to_owned(),
        round: 1,
        edits,
        diff: gates::diff(old, &patched),
        closes: Vec::new(),
        migration: None,
        gates: Vec::new(),
        measurements: Measurements::default(),
    };

    // A person may patch a bug that a comment suppresses, so their patch is held against all findings.
    let scan = gates::examine(old, &patched, &ScanOptions { ignore_suppressions: true, ..searching(options) }, events);
    let route = announce_route(scan::route(&scan.report.findings, options.tvl_estimate, |_| true), events);
    let baseline = Baseline::new(old, scan, route, &options.verify)?;
    let trials = Trials { baseline: &baseline, options, events };
    trials.announce(0, &candidate);
    let claim = Claim { migration: options.verify.migration.clone(), ..Claim::of(Aim::WhatItTouches) };
    let candidates = vec![trials.judge(0, candidate, Ok(patched), &claim)?];
    let chosen = (candidates[0].verdict() != Verdict::Refuse).then_some(0);
    Ok(status::report(baseline, candidates, chosen, Vec::new(), events))
}

/// Scans again and takes the chosen candidate's edits through the gates again. The rest of `claimed` can only make
/// the result worse: its extra findings stay in the report, and a slower route is kept.
pub fn recheck(
    old: &Project,
    claimed: &HealReport,
    options: &HealOptions,
    events: &Events,
) -> Result<HealReport, HealError> {
    // A person's patch is in the options, so nothing of the claim is needed.
    if options.patched_sources.is_some() {
        return heal(old, options, events);
    }
    let chosen = claimed.chosen.zip(claimed.chosen_candidate());
    let patched = old.with_edits(chosen.map_or(&[], |(_, candidate)| &candidate.edits))?;
    let mut scan = gates::examine(old, &patched, &searching(options), &Events::default());
    let route: Route = scan::route(&scan.report.findings, options.tvl_estimate, |_| true).0.max(claimed.route);

    let findings = &mut scan.report.findings;
    let mut own_index = |theirs: &Finding| {
        let is_same = |own: &Finding| {
            (&own.rule, &own.file, own.start, &own.contract)
                == (&theirs.rule, &theirs.file, theirs.start, &theirs.contract)
        };
        findings.iter().position(is_same).unwrap_or_else(|| {
            findings.push(Finding { witness: None, ..theirs.clone() });
            findings.len() - 1
        })
    };
    let renumbered: Vec<usize> = claimed.findings.iter().map(&mut own_index).collect();
    let mut candidates = claimed.candidates.clone();
    for candidate in &mut candidates {
        candidate.closes = candidate.closes.iter().filter_map(|&index| renumbered.get(index).copied()).collect();
    }
    let unfixable =
        claimed.unfixed.iter().filter_map(|it| Some(Unfixed { finding: *renumbered.get(it.finding)?, ..it.clone() }));
    scan.report.lanes.clone_from(&claimed.lanes);

    let baseline = Baseline::new(old, scan, route, &options.verify)?;
    if let Some((index, candidate)) = chosen {
        let needs = candidate
            .measurements
            .unaccepted
            .iter()
            .map(|function| (function.clone(), "honest use changes".to_owned()));
        let claim = Claim {
            migration: candidate.migration.as_ref().and_then(|calldata| calldata.parse().ok()),
            needs: needs.collect(),
            ..Claim::of(Aim::WhatItRemoves)
        };
        let candidate = Candidate { diff: gates::diff(old, &patched), ..candidate.clone() };
        candidates[index] =
            Trials { baseline: &baseline, options, events }.judge(index, candidate, Ok(patched), &claim)?;
    }
    let chosen =
        claimed.chosen.filter(|&index| candidates.get(index).is_some_and(|it| it.verdict() != Verdict::Refuse));
    Ok(status::report(baseline, candidates, chosen, unfixable.collect(), events))
}

fn searching(options: &HealOptions) -> ScanOptions {
    ScanOptions { witnesses: true, ..scan_options(options) }
}
