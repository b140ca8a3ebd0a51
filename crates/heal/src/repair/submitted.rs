//! Patches that come from elsewhere: a person's, or a worker's that the server must not take on trust.

use salve_core::{Candidate, Edit, Events, Finding, HealReport, Measurements, Origin, Route, Unfixed, Verdict};
use salve_solidity::project::Project;

use super::{announce_route, scan_options, status, trials::Trials};
use crate::{
    HealError, HealOptions,
    gates::{self, Aim, Baseline, Claim},
    scan::{self, Scan, ScanOptions},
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

    let scan = examine(old, &patched, Origin::Submitted, options, events);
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
    let chosen = claimed.chosen.zip(claimed.chosen_candidate());
    let patched = old.with_edits(chosen.map_or(&[], |(_, candidate)| &candidate.edits))?;
    let origin = chosen.map_or(Origin::Known, |(_, candidate)| candidate.origin);
    let mut scan = examine(old, &patched, origin, options, &Events::default());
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
            ..Claim::of(if origin == Origin::Submitted { Aim::WhatItTouches } else { Aim::WhatItRemoves })
        };
        let candidate = Candidate { diff: gates::diff(old, &patched), ..candidate.clone() };
        candidates[index] =
            Trials { baseline: &baseline, options, events }.judge(index, candidate, Ok(patched), &claim)?;
    }
    let chosen =
        claimed.chosen.filter(|&index| candidates.get(index).is_some_and(|it| it.verdict() != Verdict::Refuse));
    Ok(status::report(baseline, candidates, chosen, unfixable.collect(), events))
}

/// A person may patch a bug that a comment suppresses, so their patch is held against all findings.
fn examine(old: &Project, patched: &Project, origin: Origin, options: &HealOptions, events: &Events) -> Scan {
    let ignore_suppressions = origin == Origin::Submitted;
    gates::examine(old, patched, &ScanOptions { witnesses: true, ignore_suppressions, ..scan_options(options) }, events)
}
