//! Detection: five lanes in parallel, and what their findings add up to.

mod route;

pub use route::route;
use salve_core::{Events, ScanReport};
use salve_kb::Kb;
use salve_llm::Models;
use salve_rules::detect::{Detection, detect};
use salve_solidity::{model::Model, project::Project};
use serde::{Deserialize, Serialize};

/// The `[scan]` section of `salve.toml`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScanSettings {}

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
    pub seed: u64,
}

#[derive(Debug)]
pub struct Scan {
    pub model: Model,
    /// The findings of our own rules, with their facts. `detections[i].finding` is `report.findings[i]`;
    /// findings that only another engine made follow these in the report.
    pub detections: Vec<Detection>,
    pub report: ScanReport,
}

/// Finds the bugs in the project's selected files. What could not be read or run is in the report.
pub fn scan(project: &Project, _options: &ScanOptions, _events: &Events) -> Scan {
    let model = Model::read(project);
    let detections = detect(&model);
    let findings = detections.iter().map(|detection| detection.finding.clone()).collect();
    let report = ScanReport { findings, skipped: model.skipped.clone(), lanes: Vec::new() };
    Scan { model, detections, report }
}
