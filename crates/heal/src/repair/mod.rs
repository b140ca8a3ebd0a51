//! Candidates, and the rounds that prove them.

mod groups;
mod model;
mod rank;
mod rounds;
mod status;
mod submitted;
mod trials;

use std::{collections::BTreeMap, thread};

use itertools::Itertools;
use salve_core::{Candidate, Event, Events, HealReport, Phase, Route, Skipped, Stage, Verdict};
use salve_kb::{Kb, KbError, Lesson, Outcome};
use salve_rules::fix::{Proposals, propose};
use salve_solidity::{
    compile::{self, compiler_for},
    project::Project,
};
pub use submitted::{recheck, submit};

use self::{
    rounds::{PER_ROUND, Rounds},
    trials::Trials,
};
use crate::{
    HealError, HealOptions,
    gates::{self, Baseline, gate_event},
    scan::{self, Scan, ScanOptions},
};

/// Finds the bugs in the project's selected files, and looks for one patch that passes the gates.
pub fn heal(project: &Project, options: &HealOptions, events: &Events) -> Result<HealReport, HealError> {
    if let Some(sources) = &options.patched_sources {
        let patched =
            sources.iter().try_fold(project.clone(), |patched, (file, text)| patched.with_file(file, text))?;
        return submit(project, &patched, options, events);
    }
    let rewards = options.verify.knowledge.rewards()?;

    // The rules alone take milliseconds. What they suggest is compiled while witnesses are searched.
    let glance = scan::scan(project, &scan_options(options), &Events::default());
    let plan = Plan::new(project, &glance, &rewards);
    thread::scope(|scope| {
        let likely = plan
            .groups
            .iter()
            .flat_map(|group| plan.proposals.patches_for(group, &rewards).into_iter().take(PER_ROUND));
        let likely: Vec<_> = likely.filter_map(|patch| project.with_edits(&patch.edits).ok()).collect();
        let ahead = move || likely.iter().for_each(|patched| gates::compile_ahead(project, patched));

        let is_slow = plan.route(&glance, options).0 == Route::Slow && options.verify.external;
        let models = options.models.clone().filter(|_| is_slow);
        let thorough = ScanOptions { witnesses: true, external: is_slow, models, ..scan_options(options) };
        scope.spawn(ahead);
        let unbuilt = unbuilt(project, &glance)?;
        let mut scan = scan::scan(project, &thorough, events);
        scan.report.skipped.extend(unbuilt);
        repair(project, scan, &rewards, options, events)
    })
}

/// Teaches the knowledge base the candidates that a gate refused. It ignores a person's patch.
pub fn learn(knowledge: &Kb, report: &HealReport) -> Result<(), KbError> {
    let Some(worst) = report.findings.iter().max_by_key(|finding| finding.severity) else { return Ok(()) };
    for candidate in report.candidates.iter().filter(|candidate| candidate.verdict() == Verdict::Refuse) {
        let aimed_at = candidate.strategies.first().and_then(|id| id.split('/').next()?.parse().ok());
        knowledge.record(&Lesson { outcome: Outcome::Refused, candidate, class: aimed_at.unwrap_or(worst.class) })?;
    }
    Ok(())
}

fn scan_options(options: &HealOptions) -> ScanOptions {
    ScanOptions { settings: options.scan.clone(), kb: Some(options.verify.knowledge.clone()), ..options.verify.scan() }
}

/// The fixes for a scan's serious findings, and the groups in which they are tried.
struct Plan {
    proposals: Proposals,
    groups: Vec<Vec<usize>>,
    has_fix: Vec<bool>,
}

impl Plan {
    fn new(project: &Project, scan: &Scan, rewards: &BTreeMap<String, f64>) -> Self {
        let proposals = propose(project, &scan.model, &scan.detections);
        let mut has_fix = vec![false; scan.report.findings.len()];
        let mut serious = Vec::new();
        for (index, finding) in scan.report.findings.iter().enumerate().take(scan.detections.len()) {
            if finding.severity.is_serious() && !scan.report.skipped.iter().any(|skipped| skipped.file == finding.file)
            {
                let patches = proposals.patches_for(&[index], rewards);
                has_fix[index] = !patches.is_empty();
                let edited = patches.into_iter().flat_map(|patch| patch.edits).map(|edit| edit.file);
                let related = finding.related.iter().map(|related| related.file.clone());
                let named = related.filter(|file| gates::is_own(project, file)).chain([finding.file.clone()]);
                serious.push((index, edited.chain(named).collect()));
            }
        }
        Self { proposals, groups: groups::independent(project, serious), has_fix }
    }

    fn route(&self, scan: &Scan, options: &HealOptions) -> (Route, &'static str) {
        scan::route(&scan.report.findings, options.tvl_estimate, |index| self.has_fix[index])
    }
}

/// The selected files that do not compile: none of them may pass for clean. It is an error if no file is left.
fn unbuilt(project: &Project, scan: &Scan) -> Result<Vec<Skipped>, HealError> {
    let is_read = |file: &&str| scan.report.skipped.iter().all(|skipped| skipped.file != *file);
    let files = project.selected().map(|(file, _)| file).filter(is_read).collect_vec();
    if let ([], Some(Skipped { file, reason })) = (&files[..], scan.report.skipped.first().cloned()) {
        return Err(HealError::Unreadable { file, reason });
    }
    // A file with a finding is compiled alone, as the gates will want it. The rest share a run where they can.
    let (alone, rest): (Vec<_>, Vec<_>) =
        files.iter().partition(|&&file| scan.report.findings.iter().any(|it| it.file == file));
    let together = rest.into_iter().into_group_map_by(|&file| {
        (compiler_for(project, &[file]).ok(), std::ptr::from_ref(project.settings_for(file)))
    });
    let doubtful = together.into_values().filter(|batch| compile::compile_files(project, batch).is_err()).flatten();

    let mut broken = Vec::new();
    for file in alone.into_iter().chain(doubtful).sorted() {
        broken.extend(compile::compile(project, file).err().map(|cause| (file.to_owned(), cause)));
    }
    if !broken.is_empty() && broken.len() == files.len() {
        let (file, cause) = broken.swap_remove(0);
        return Err(HealError::OldCodeBroken { file, cause });
    }
    Ok(broken.into_iter().map(|(file, cause)| Skipped { file, reason: cause.to_string() }).collect())
}

fn repair(
    project: &Project,
    scan: Scan,
    rewards: &BTreeMap<String, f64>,
    options: &HealOptions,
    events: &Events,
) -> Result<HealReport, HealError> {
    let plan = Plan::new(project, &scan, rewards);
    let route = announce_route(plan.route(&scan, options), events);
    let baseline = Baseline::new(project, scan, route, &options.verify)?;
    let trials = Trials { baseline: &baseline, options, events };

    let (mut candidates, mut winners) = (Vec::new(), Vec::new());
    for group in &plan.groups {
        let tried =
            Rounds { trials: &trials, proposals: &plan.proposals, rewards, group }.run(candidates.len(), events)?;
        winners.extend(rank::best(&tried).map(|best| candidates.len() + best));
        candidates.extend(tried.into_iter().map(|attempt| attempt.candidate));
    }
    let chosen = choose(&mut candidates, winners, &trials);
    Ok(status::report(baseline, candidates, chosen, plan.proposals.unfixed(), events))
}

fn announce_route((route, reason): (Route, &str), events: &Events) -> Route {
    events.emit(Event::new(Stage::Route, Phase::Finished, format!("{route}: {reason}")).with("route", route));
    route
}

/// One patch out of the groups' winners. Proven parts are never mixed with unproven ones.
fn choose(candidates: &mut Vec<Candidate>, mut winners: Vec<usize>, trials: &Trials) -> Option<usize> {
    let is_proven = |&index: &usize| candidates[index].verdict() == Verdict::Accept;
    if winners.iter().any(is_proven) {
        winners.retain(is_proven);
    }
    if winners.len() < 2 {
        return winners.pop();
    }
    let whole = groups::combined(&winners.iter().map(|&index| &candidates[index]).collect_vec());
    trials.announce(candidates.len(), &whole);
    whole.gates.iter().for_each(|gate| trials.events.emit(gate_event(gate, Some(candidates.len()))));
    candidates.push(whole);
    Some(candidates.len() - 1)
}
