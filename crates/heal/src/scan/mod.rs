//! Detection: five lanes in parallel, and what their findings add up to.

mod baseline;
mod correlate;
mod engine;
mod mythril;
mod patterns;
mod review;
mod route;
mod settings;
mod slither;
mod suppress;
mod threat;

use std::thread;

pub use baseline::{Baseline, fingerprints};
pub use route::route;
use salve_core::{Event, Events, Finding, LaneOutcome, Phase, ScanReport, Stage};
use salve_harness::world::WorldOptions;
use salve_kb::Kb;
use salve_llm::Models;
use salve_rules::{
    detect::{Detection, detect},
    probe,
};
use salve_solidity::{model::Model, project::Project};
use serde::Serialize;
pub use settings::{PatternRule, ScanSettings};

use self::engine::{Engine, Run};

/// The default runs the native rules alone: no compiler, no other process and no network.
#[derive(Clone, Debug, Default)]
pub struct ScanOptions {
    pub settings: ScanSettings,
    /// Search for a witness of each finding on the local EVM.
    pub witnesses: bool,
    /// Run Slither and Mythril, where they are installed.
    pub external: bool,
    /// The model that reviews the source.
    pub models: Option<Models>,
    /// The known bugs of the threat lane, which does not run without them.
    pub kb: Option<Kb>,
    /// Report what `salve-ignore` comments would hide.
    pub ignore_suppressions: bool,
    /// How the witness search sets contracts up.
    pub setup: WorldOptions,
    pub seed: u64,
}

#[derive(Debug)]
pub struct Scan {
    pub model: Model,
    /// The findings of our own rules, with their facts. `detections[i].finding` is `report.findings[i]`;
    /// findings that only another engine made follow these in the report.
    pub detections: Vec<Detection>,
    pub report: ScanReport,
    pub suppressed: Vec<Suppressed>,
}

/// A finding that the user has accepted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Suppressed {
    #[serde(flatten)]
    pub finding: Finding,
    pub reason: String,
    /// By the baseline file, and not by a comment.
    pub in_baseline: bool,
}

/// Finds the bugs in the project's selected files. What could not be read or run is in the report.
pub fn scan(project: &Project, options: &ScanOptions, events: &Events) -> Scan {
    let model = Model::read(project);
    let files = model.files().iter().filter(|file| file.reported).count();
    events.say(Stage::Detect, Phase::Started, format!("scanning {}", counted(files, "file")));

    let (detections, runs) = run_lanes(project, &model, options, events);
    let lanes = runs.iter().flat_map(Run::reports).collect();
    let (detections, others) = correlate::merge(detections, runs);
    let findings = detections.iter().map(|detection| detection.finding.clone()).chain(others).collect();
    let report = ScanReport { findings, skipped: model.skipped.clone(), lanes };
    let mut scan = Scan { model, detections, report, suppressed: Vec::new() };
    if !options.ignore_suppressions {
        suppress::apply(&mut scan);
    }

    let findings = &scan.report.findings;
    let serious = findings.iter().filter(|finding| finding.severity.is_serious()).count();
    let message = format!("{}, {serious} high or medium", counted(findings.len(), "finding"));
    events.emit(Event::new(Stage::Detect, Phase::Finished, message).with("lanes", &scan.report.lanes));
    scan
}

fn run_lanes(project: &Project, model: &Model, options: &ScanOptions, events: &Events) -> (Vec<Detection>, Vec<Run>) {
    let settings = &options.settings;
    thread::scope(|scope| {
        let mut started = Vec::new();
        if !settings.rules.is_empty() {
            started.push(scope.spawn(|| patterns::run(model, &settings.rules)));
        }
        if options.external {
            started.push(scope.spawn(|| slither::run(project, model, settings).announced(events)));
            started.push(scope.spawn(|| mythril::run(project, model, settings).announced(events)));
        }
        if let Some(models) = &options.models {
            started.push(scope.spawn(|| review::run(model, models).announced(events)));
        }
        // Last, because the first engine to name a bug words it, and a likeness says the least.
        if let Some(kb) = &options.kb {
            started.push(scope.spawn(|| threat::run(model, kb)));
        }

        let mut detections = detect(model);
        let mut runs = vec![Run::new(Engine::Rules)];
        if options.witnesses {
            runs.push(search_witnesses(project, model, &mut detections, options).announced(events));
        }
        runs.extend(started.into_iter().map(engine::joined));
        (detections, runs)
    })
}

fn search_witnesses(project: &Project, model: &Model, detections: &mut [Detection], options: &ScanOptions) -> Run {
    let mut run = Run::new(Engine::Witness);
    let unshown = probe::show(project, model, detections, &options.setup, options.seed);
    let shown = detections.iter().filter(|detection| detection.finding.witness.is_some()).count();
    run.note(LaneOutcome::Ran, format!("reproduced {shown} of {}", counted(detections.len(), "finding")));
    for (index, why) in unshown {
        let Finding { file, line, .. } = &detections[index].finding;
        run.note(LaneOutcome::Ran, format!("{file}:{line}: {}", engine::one_line(&why)));
    }
    run
}

impl Scan {
    /// Moves findings to `suppressed`: `accept` gives the reason for the one at an index, if there is one.
    fn suppress(&mut self, in_baseline: bool, accept: impl Fn(usize, &Finding) -> Option<String>) {
        let mut detections = std::mem::take(&mut self.detections).into_iter();
        for (index, finding) in std::mem::take(&mut self.report.findings).into_iter().enumerate() {
            let detection = detections.next();
            match accept(index, &finding) {
                Some(reason) => self.suppressed.push(Suppressed { finding, reason, in_baseline }),
                None => {
                    self.detections.extend(detection);
                    self.report.findings.push(finding);
                }
            }
        }
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
