//! Mythril, run in a sandbox on each contract's runtime code.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use alloy_primitives::hex;
use salve_core::{Class, Finding, Severity};
use salve_exec::tools;
use salve_harness::fuzz::instructions;
use salve_solidity::{
    compile::{Artifact, Build, compile},
    model::{Contract, Model},
    project::Project,
};
use serde::Deserialize;

use super::{
    ScanSettings, counted,
    engine::{Claim, Engine, Fault, Run, confined, one_line, report_of, reported, reported_span},
};

/// Contracts are searched one after another, and none starts after this many times one contract's limit.
const TURNS: u32 = 8;
/// For Mythril to load and to write its report, before it is killed.
const GRACE: Duration = Duration::from_secs(60);

/// Python runs this first. While Mythril is imported it asks a web server for solc's releases, and makes locks in
/// shared memory for its one process. The sandbox allows neither.
const PRELUDE: &str = "import multiprocessing, solcx, threading
solcx.get_installable_solc_versions = lambda *args, **kwargs: []
multiprocessing.Lock = multiprocessing.context.BaseContext.Lock = lambda *args: threading.Lock()
";

pub(super) fn run(project: &Project, model: &Model, settings: &ScanSettings) -> Run {
    if settings.mythril_seconds == 0 {
        return Run::absent(Engine::Mythril, "turned off in salve.toml");
    }
    let Some(program) = tools::find("myth") else {
        return Run::absent(Engine::Mythril, "put `myth` on PATH, or set SALVE_MYTH");
    };
    let mut run = Run::new(Engine::Mythril);
    let limit = Duration::from_secs(settings.mythril_seconds.into());
    let deadline = Instant::now() + limit * TURNS;
    let contracts: Vec<&Contract> = (reported(model).flat_map(|file| &file.contracts))
        .filter(|&&id| model.is_deployable(id) && !model.entries(id).is_empty())
        .map(|&id| &model[id])
        .collect();
    for (index, contract) in contracts.iter().enumerate() {
        if Instant::now() >= deadline {
            let left = counted(contracts.len() - index, "contract");
            run.record(left, Err(Fault::timed_out("not searched in time; scan fewer files at once")));
            break;
        }
        let result = search(&program, limit, project, model, contract, &mut run.findings);
        run.record(&contract.name, result.map(|()| Vec::new()));
    }
    run
}

/// What it found stays in `findings` even if the search was cut short.
fn search(
    program: &Path,
    limit: Duration,
    project: &Project,
    model: &Model,
    contract: &Contract,
    findings: &mut Vec<Finding>,
) -> Result<(), Fault> {
    let path = &model[contract.span.file].path;
    let build = compile(project, path).map_err(|error| Fault::failed(one_line(&error.to_string())))?;
    let artifact = build.artifact(&format!("{path}:{}", contract.name)).map_err(Fault::failed)?;
    if !artifact.is_deployable() {
        return Ok(());
    }
    let folder = tempfile::tempdir().map_err(Fault::failed)?;
    fs::write(folder.path().join("code.hex"), hex::encode(&artifact.runtime.bytes)).map_err(Fault::failed)?;
    fs::write(folder.path().join("sitecustomize.py"), PRELUDE).map_err(Fault::failed)?;

    let started = Instant::now();
    let output = confined(program, folder.path(), limit + GRACE)
        .args(["analyze", "--bin-runtime", "-f", "code.hex", "--no-onchain-data", "-t", "2", "-o", "json"])
        .args(["--execution-timeout", &limit.as_secs().to_string()])
        .env("PYTHONPATH", folder.path())
        .run()?;
    // It exits with 0 on its own errors, and with 1 when it has found something.
    let report: Report = report_of(&output)?;
    if !report.success || report.error.is_some() {
        return Err(Fault::traceback(&report.error.unwrap_or_default()));
    }
    findings
        .extend(report.issues.into_iter().filter_map(|issue| issue.into_finding(model, contract, &build, artifact)));
    // Its report looks the same when it ran out of time.
    if started.elapsed() >= limit {
        return Err(Fault::timed_out(format!("the search stopped at its limit of {} s", limit.as_secs())));
    }
    Ok(())
}

#[derive(Deserialize)]
struct Report {
    success: bool,
    error: Option<String>,
    #[serde(default)]
    issues: Vec<Issue>,
}

#[derive(Deserialize)]
struct Issue {
    #[serde(rename = "swc-id")]
    swc: String,
    title: String,
    severity: String,
    description: String,
    /// An offset in the runtime code.
    address: usize,
}

impl Issue {
    fn into_finding(self, model: &Model, contract: &Contract, build: &Build, artifact: &Artifact) -> Option<Finding> {
        let class = match self.swc.as_str() {
            "101" => Class::Arithmetic,
            "104" => Class::UncheckedCall,
            "105" | "106" | "124" => Class::AccessControl,
            "107" => Class::Reentrancy,
            "112" => Class::UnsafeDelegatecall,
            "113" => Class::DenialOfService,
            "114" => Class::FrontRunning,
            "115" => Class::TxOrigin,
            "116" => Class::Timestamp,
            "120" => Class::BadRandomness,
            "110" | "127" => Class::Logic,
            _ => return None,
        };
        // Code of the compiler's own, or of a dependency, is not the user's to fix.
        let instruction = instructions(&artifact.runtime).into_iter().find(|it| it.pc == self.address)?;
        let span = reported_span(model, build.sources.get(instruction.source?)?, instruction.range)?;
        let span = if span == contract.span { contract.name_span } else { span };
        // On runtime code it assumes any storage at all, so it calls even an honest withdrawal "high".
        let severity = if self.severity == "Low" { Severity::Low } else { Severity::Medium };
        let message = one_line(&format!("{}: {}", self.title, self.description.lines().next().unwrap_or_default()));
        let claim =
            Claim { engine: Engine::Mythril, class, rule: format!("mythril/SWC-{}", self.swc), severity, message };
        Some(claim.at(model, span))
    }
}
