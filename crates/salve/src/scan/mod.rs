//! The `scan` and `explain` commands.

mod explain;
mod sarif;
mod text;

use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use salve_core::{Events, LaneOutcome, ScanReport, Severity};
use salve_heal::scan::{Baseline, Scan, ScanOptions, Suppressed, scan};
use salve_kb::{Kb, KbSettings};
use salve_llm::Models;
use salve_solidity::{model::File, project::Project};
use serde::Serialize;

use crate::{exit::Exit, output, settings::Settings};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Find bugs in Solidity files or projects
    Scan(Args),
    /// Say what a rule looks for and how to fix what it finds; with no name, list the rules
    Explain {
        /// A rule, or a class of bugs
        rule: Option<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Files, or Foundry, Hardhat or plain folders
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also search for witnesses, and run Slither, Mythril and the model where they are installed or named
    #[arg(long)]
    deep: bool,
    /// With --deep: no Slither, Mythril or model
    #[arg(long, conflicts_with = "model")]
    no_external: bool,
    /// Have this language model review the source, which is sent to it
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Exit with 1 on a finding of this severity or above
    #[arg(long, value_enum, default_value_t = Threshold::High, value_name = "SEVERITY")]
    fail_on: Threshold,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Leave out the findings that this file holds
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Accept today's findings, by writing them to this file
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    write_baseline: Option<PathBuf>,
    /// Also report what `salve-ignore` comments hide
    #[arg(long)]
    no_ignore: bool,
    /// The seed of the witness search
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Threshold {
    High,
    Medium,
    Low,
    Info,
    Never,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

#[derive(Serialize)]
struct JsonReport<'a> {
    #[serde(flatten)]
    report: &'a ScanReport,
    suppressed: &'a [Suppressed],
}

pub(crate) fn run(command: Command, settings: &Settings) -> anyhow::Result<Exit> {
    match command {
        Command::Scan(args) => run_scan(&args, settings),
        Command::Explain { rule } => {
            output::text(&explain::page(rule.as_deref())?)?;
            Ok(Exit::Fine)
        }
    }
}

fn run_scan(args: &Args, settings: &Settings) -> anyhow::Result<Exit> {
    let options = options(args, settings)?;
    let baseline = args.baseline.as_deref().map(read_baseline).transpose()?;
    let project = Project::open_all(&args.paths)?;
    let is_slow = args.deep || options.models.is_some();
    let mut scan = scan(&project, &options, &if is_slow { output::progress() } else { Events::default() });

    let is_complete = is_complete(&scan.report);
    let has_code = |file: &File| file.reported && !(file.contracts.is_empty() && file.functions.is_empty());
    if is_complete && !scan.model.files().iter().any(has_code) {
        anyhow::bail!("there is no contract, library or function in these files; check the path");
    }
    if let Some(baseline) = baseline {
        baseline.apply(&mut scan);
    }
    if let Some(path) = &args.write_baseline {
        write_baseline(path, &mut scan, is_complete)?;
    }
    let Scan { model, mut report, suppressed, .. } = scan;
    report.findings.sort_by_cached_key(|it| (Reverse(it.severity), it.file.clone(), it.start, it.rule.clone()));

    match args.format {
        Format::Text => output::text(&text::render(&model, &report, &suppressed))?,
        Format::Json => output::json(&JsonReport { report: &report, suppressed: &suppressed })?,
        Format::Sarif => output::json(&sarif::log(&project.root, &model, &report))?,
    }
    let least = match args.fail_on {
        Threshold::High => Some(Severity::High),
        Threshold::Medium => Some(Severity::Medium),
        Threshold::Low => Some(Severity::Low),
        Threshold::Info => Some(Severity::Info),
        Threshold::Never => None,
    };
    let fails = least.is_some_and(|least| report.findings.iter().any(|finding| finding.severity >= least));
    // The process ends here, and freeing every node of the model would take a tenth of the scan's time.
    std::mem::forget(model);
    Ok(match (is_complete, fails) {
        (false, _) => Exit::CouldNotRun,
        (true, true) => Exit::Attention,
        (true, false) => Exit::Fine,
    })
}

fn options(args: &Args, settings: &Settings) -> anyhow::Result<ScanOptions> {
    let env = |name: &str| settings.env(name);
    let external = args.deep && !args.no_external;
    let models = if external || args.model.is_some() {
        Models::configure(args.model.as_deref(), &settings.section("model")?, &env)?
    } else {
        None
    };
    let mut knowledge = KbSettings::from_env(&env);
    // A plain scan contacts nothing.
    knowledge.qdrant_url = knowledge.qdrant_url.filter(|_| args.deep);
    Ok(ScanOptions {
        witnesses: args.deep,
        external,
        models,
        kb: Some(Kb::open(&knowledge)?),
        ignore_suppressions: args.no_ignore,
        seed: args.seed,
        ..scan_options(settings)?
    })
}

/// The native rules, with what `salve.toml` says about scanning and about setting contracts up.
pub(crate) fn scan_options(settings: &Settings) -> anyhow::Result<ScanOptions> {
    Ok(ScanOptions { settings: settings.section("scan")?, setup: settings.section("setup")?, ..ScanOptions::default() })
}

/// Whether every file was read, and every engine that started came to its end.
fn is_complete(report: &ScanReport) -> bool {
    report.skipped.is_empty()
        && report.lanes.iter().all(|lane| matches!(lane.outcome, LaneOutcome::Ran | LaneOutcome::Absent))
}

fn read_baseline(path: &Path) -> anyhow::Result<Baseline> {
    let advice = || format!("cannot use the baseline {0}; make one with `--write-baseline {0}`", path.display());
    let text = fs::read_to_string(path).with_context(advice)?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(advice)
}

fn write_baseline(path: &Path, scan: &mut Scan, is_complete: bool) -> anyhow::Result<()> {
    if !is_complete {
        let error = anyhow::anyhow!("{} is left as it was, since the scan is incomplete", path.display());
        output::error(&error);
        return Ok(());
    }
    // `salve scan --write-baseline src/Vault.sol` is an easy slip.
    if fs::metadata(path).is_ok_and(|found| found.len() > 0) && read_baseline(path).is_err() {
        anyhow::bail!("{} exists and is not a baseline; name another file, or delete it", path.display());
    }
    let baseline = Baseline::of(scan);
    salve_exec::write_atomically(path, (serde_json::to_string_pretty(&baseline)? + "\n").as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))?;
    baseline.apply(scan);
    Ok(())
}
