//! Slither, run in a sandbox on the syntax trees that our own compiler run gives.

use std::{collections::BTreeMap, fs, path::Path, sync::LazyLock, time::Duration};

use regex::Regex;
use salve_core::{Class, Finding, Severity};
use salve_exec::tools;
use salve_solidity::{
    compile::{compile_json, compiler_for, standard_input},
    model::Model,
    project::Project,
};
use semver::Version;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ScanSettings,
    engine::{Claim, Engine, Fault, Run, confined, one_line, report_of, reported, reported_span},
};

const EXPORT: &str = "project_export.json";

pub(super) fn run(project: &Project, model: &Model, settings: &ScanSettings) -> Run {
    if settings.slither_seconds == 0 {
        return Run::absent(Engine::Slither, "turned off in salve.toml");
    }
    let Some(program) = tools::find("slither") else {
        return Run::absent(Engine::Slither, "put `slither` on PATH, or set SALVE_SLITHER");
    };
    let mut run = Run::new(Engine::Slither);
    let mut by_compiler: BTreeMap<Version, Vec<&str>> = BTreeMap::new();
    for file in reported(model) {
        match compiler_for(project, &[&file.path]) {
            Ok(compiler) => by_compiler.entry(compiler).or_default().push(&file.path),
            Err(error) => run.record(&file.path, Err(Fault::failed(error))),
        }
    }
    let limit = Duration::from_secs(settings.slither_seconds.into());
    for (compiler, files) in by_compiler {
        let sources = compile(project, &files, &compiler, &mut run);
        if !sources.is_empty() {
            let result = analyse(&program, limit, project, model, &compiler, sources);
            run.record(format_args!("the files for solc {compiler}"), result);
        }
    }
    run
}

/// Each source's name and syntax tree.
type Trees = Vec<(String, Value)>;

/// The trees of these files, leaving out those that do not compile: one of them must not cost the rest.
fn compile(project: &Project, files: &[&str], compiler: &Version, run: &mut Run) -> Trees {
    let mut files = files.to_vec();
    while !files.is_empty() {
        let (culprits, message) = match trees(project, &files, compiler) {
            Ok(trees) => return trees,
            Err(refusal) => refusal,
        };
        let culprits = project.importers(culprits.iter().map(String::as_str));
        let (sound, mut broken): (Vec<_>, Vec<_>) = files.iter().partition(|file| !culprits.contains(file));
        if broken.is_empty() {
            broken = std::mem::take(&mut files);
        } else {
            files = sound;
        }
        run.record(broken.join(", "), Err(Fault::failed(message)));
    }
    Trees::new()
}

/// On failure: the files at fault, if the compiler names any, and the first message.
fn trees(project: &Project, files: &[&str], compiler: &Version) -> Result<Trees, (Vec<String>, String)> {
    if let Some(missing) = files.iter().find_map(|file| project.missing_import(file)) {
        return Err((vec![missing.importer.clone()], missing.to_string()));
    }
    let mut output = standard_input(project, files, compiler)
        .and_then(|mut input| {
            input["settings"]["outputSelection"] = json!({"*": {"": ["ast"]}});
            compile_json(compiler, &input)
        })
        .map_err(|error| (Vec::new(), error.to_string()))?;
    let errors = || output["errors"].as_array().into_iter().flatten().filter(|error| error["severity"] == "error");
    if let Some(first) = errors().next() {
        let culprits = errors().filter_map(|error| error["sourceLocation"]["file"].as_str()).map(str::to_owned);
        let message = one_line(first["message"].as_str().unwrap_or_default());
        return Err((culprits.collect(), format!("does not compile: {message}")));
    }
    let sources = output["sources"].as_object_mut().into_iter().flatten();
    Ok(sources.map(|(name, source)| (name.clone(), source["ast"].take())).collect())
}

fn analyse(
    program: &Path,
    limit: Duration,
    project: &Project,
    model: &Model,
    compiler: &Version,
    trees: Trees,
) -> Result<Vec<Finding>, Fault> {
    let folder = tempfile::tempdir().map_err(Fault::failed)?;
    write_export(folder.path(), project, compiler, trees).map_err(Fault::failed)?;
    let output = confined(program, folder.path(), limit)
        .args([EXPORT, "--json", "-", "--fail-none", "--exclude-informational", "--exclude-optimization"])
        .run()?;
    // A crash may print nothing at all, and a clean run has no `detectors`.
    let report: Report = report_of(&output)?;
    if !report.success || !output.status.success() {
        return Err(Fault::traceback(&report.error.unwrap_or_else(|| output.failure())));
    }
    Ok(report.results.detectors.into_iter().filter_map(|alarm| alarm.into_finding(model)).collect())
}

/// A crytic-compile export. Slither reads each source again for its lines, so a copy lies beside it, under a number:
/// the real name may lead out of the folder.
fn write_export(folder: &Path, project: &Project, compiler: &Version, trees: Trees) -> std::io::Result<()> {
    let mut filenames = Vec::new();
    let mut units = serde_json::Map::new();
    for (number, (name, tree)) in trees.into_iter().enumerate() {
        let copy = folder.join(format!("{number}.sol"));
        fs::write(&copy, project.files.get(&name).map(|source| source.parseable()).unwrap_or_default().as_bytes())?;
        filenames.push(json!({"absolute": copy, "relative": name, "short": name, "used": name}));
        units.insert(name, Value::from_iter([("ast", tree)]));
    }
    let mut export = json!({
        "compilation_units": {"project": {
            "compiler": {"compiler": "solc", "version": compiler, "optimized": false},
            "filenames": filenames,
        }},
        "package": null,
        "working_dir": folder,
        "type": 1,
        "crytic_version": "0.0.2",
    });
    export["compilation_units"]["project"]["source_units"] = units.into();
    fs::write(folder.join(EXPORT), export.to_string())
}

#[derive(Deserialize)]
struct Report {
    success: bool,
    error: Option<String>,
    #[serde(default)]
    results: Results,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    detectors: Vec<Alarm>,
}

#[derive(Deserialize)]
struct Alarm {
    check: String,
    impact: String,
    confidence: String,
    description: String,
    elements: Vec<Element>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Element {
    r#type: String,
    source_mapping: Mapping,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mapping {
    filename_relative: String,
    start: usize,
    length: usize,
}

impl Alarm {
    fn into_finding(self, model: &Model) -> Option<Finding> {
        let class = class_of(&self.check)?;
        let span_of = |Element { source_mapping: it, .. }: &Element| {
            reported_span(model, &it.filename_relative, it.start..it.start.saturating_add(it.length))
        };
        let statement = self.elements.iter().filter(|element| element.r#type == "node").find_map(span_of);
        let span = statement.or_else(|| span_of(self.elements.first()?))?;
        // A whole function or contract is shown by its name.
        let span = match (model.function_at(span.file, span.start), model.contract_at(span.file, span.start)) {
            (Some(function), _) if function.span.start == span.start => function.header.name,
            (_, Some(contract)) if contract.span.start == span.start => contract.name_span,
            _ => span,
        };
        let severity = match (self.impact.as_str(), self.confidence.as_str()) {
            ("High", "High") => Severity::High,
            ("High" | "Medium", _) => Severity::Medium,
            _ => Severity::Low,
        };
        let (rule, message) = (format!("slither/{}", self.check), headline(&self.description));
        Some(Claim { engine: Engine::Slither, class, rule, severity, message }.at(model, span))
    }
}

/// The first line of a description, without the `(File.sol#8-12)` after each name.
fn headline(description: &str) -> String {
    static PLACE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" ?\([^()]*#\d[\d-]*\)").expect("it is valid"));
    one_line(PLACE.replace_all(description.lines().next().unwrap_or_default(), "").trim_end_matches([':', ' ']))
}

/// `None` for checks of style, and for those that say nothing of a bug by themselves.
fn class_of(check: &str) -> Option<Class> {
    Some(match check {
        "reentrancy-eth" | "reentrancy-no-eth" | "reentrancy-balance" => Class::Reentrancy,
        "arbitrary-send-eth" | "suicidal" | "protected-vars" | "controlled-array-length" => Class::AccessControl,
        "tx-origin" => Class::TxOrigin,
        "unprotected-upgrade" => Class::UnprotectedUpgrade,
        "controlled-delegatecall" => Class::UnsafeDelegatecall,
        "arbitrary-send-erc20" | "arbitrary-send-erc20-permit" => Class::ArbitraryFrom,
        "unchecked-lowlevel" | "unchecked-send" => Class::UncheckedCall,
        "unchecked-transfer" => Class::UncheckedTransfer,
        "divide-before-multiply" | "incorrect-exp" | "incorrect-shift" => Class::Arithmetic,
        "encode-packed-collision" | "domain-separator-collision" => Class::SignatureReplay,
        "pyth-unchecked-confidence" | "pyth-unchecked-publishtime" | "chronicle-unchecked-price" => Class::StaleOracle,
        "msg-value-loop" | "delegatecall-loop" => Class::MsgValueLoop,
        "calls-loop" | "return-bomb" | "locked-ether" => Class::DenialOfService,
        "weak-prng" | "gelato-unprotected-randomness" => Class::BadRandomness,
        "timestamp" => Class::Timestamp,
        "uninitialized-storage" => Class::UninitializedStorage,
        "array-by-reference"
        | "incorrect-equality"
        | "incorrect-modifier"
        | "incorrect-return"
        | "incorrect-unary"
        | "mapping-deletion"
        | "rtlo"
        | "shadowing-state"
        | "tautological-compare"
        | "tautology"
        | "write-after-write" => Class::Logic,
        _ => return None,
    })
}
