//! `salve app heal`.

use std::{
    fmt::Write,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use clap::ArgGroup;
use salve_app::{AppReport, AppStatus, Job, slow_queries, spec::Document, traces};
use salve_connect::pulls::GithubSettings;
use salve_llm::Models;
use salve_pipeline::integrations::app_proposal;

use crate::{
    exit::Exit,
    output::{self, BAD, DIM, Format, GOOD, WARN},
    pull_request::PullRequestArgs,
    settings::Settings,
};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("trouble").required(true).multiple(true))]
pub(crate) struct Args {
    /// The app's folder. It is only read
    #[arg(long, value_name = "DIR", default_value = ".")]
    repo: PathBuf,
    /// The error, with its stack trace; - for standard input
    #[arg(long, value_name = "FILE", group = "trouble")]
    log: Option<PathBuf>,
    /// The vendor's OpenAPI document, or the contract's ABI, as it is now: a file or a URL
    #[arg(long, value_name = "NEW", group = "trouble")]
    spec: Option<String>,
    /// The one that the code was written for [default: the last copy that salve kept, else inferred]
    #[arg(long, value_name = "OLD", requires = "spec")]
    old_spec: Option<String>,
    /// An agent's records, oldest first: JSON, JSON lines or OTLP
    #[arg(long, value_name = "FILE", group = "trouble")]
    traces: Option<PathBuf>,
    /// Read the statements that take this long on average from pg_stat_statements, at DATABASE_URL
    #[arg(long, value_name = "MILLISECONDS", group = "trouble")]
    slow_queries: Option<u64>,
    /// Builds and tests the app. It runs in a sandboxed copy, before and after the patch
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// Runs the agent on the input on stdin, and prints its output
    #[arg(long, value_name = "COMMAND", requires = "traces")]
    replay: Option<String>,
    /// What the agent should do
    #[arg(long, value_name = "TEXT")]
    objective: Option<String>,
    /// The language model for what is not drift. It is sent the located code and the redacted log
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The time limit of each run of a command
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u64,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    pull_request: PullRequestArgs,
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        if path == Path::new("-") { io::copy(&mut io::stdin(), &mut bytes).map(|_| bytes) } else { fs::read(path) };
    read.with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn run(args: &Args, settings: &Settings) -> anyhow::Result<Exit> {
    let models = Models::configure(args.model.as_deref(), &settings.section("model")?, &|name| settings.env(name))?;
    let mut job = Job {
        check: args.check.clone(),
        replay: args.replay.clone(),
        objective: args.objective.clone(),
        protected: settings.section::<GithubSettings>("github")?.exclude,
        time_limit: Duration::from_secs(args.timeout),
        ..Job::new(args.repo.clone())
    };
    if let Some(path) = &args.log {
        job.log = String::from_utf8_lossy(&read(path)?).trim_start_matches('\u{feff}').to_owned();
    }
    if let Some(path) = &args.traces {
        job.traces = traces::parse(&read(path)?)?;
    }
    if let Some(slow) = args.slow_queries {
        let url = settings.env("DATABASE_URL").context("--slow-queries needs DATABASE_URL")?;
        let lines = tokio::runtime::Runtime::new()?.block_on(slow_queries::read(&url, Duration::from_millis(slow)))?;
        job.log += &lines.join("\n");
    }
    if let Some(source) = &args.spec {
        let (new, old) =
            rayon::join(|| Document::load(source), || args.old_spec.as_deref().map(Document::load).transpose());
        let new = new?;
        let old =
            old?.map_or_else(|| anyhow::Ok(super::archive(settings)?.remember(source, &new)?), |old| Ok(Some(old)))?;
        job.specs.push((old, new));
    }

    let report = salve_app::heal(&job, models.as_ref(), &output::progress())?;
    match args.format {
        Format::Json => output::json(&report)?,
        Format::Text => output::text(&text(&report, models.is_some())?)?,
    }
    let propose = |repository, base, folder: &str| {
        (!report.diff.is_empty()).then(|| app_proposal(&report, repository, base, folder))
    };
    args.pull_request.open(&args.repo, settings, propose)?;
    Ok(if report.status == AppStatus::Healed { Exit::Fine } else { Exit::Attention })
}

fn text(report: &AppReport, has_model: bool) -> Result<String, std::fmt::Error> {
    let mut text = format!("{}\n", report.diagnosis);
    for location in &report.locations {
        let function = location.function.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        writeln!(text, "  {}:{}{function} {DIM}{}{DIM:#}", location.file, location.line, location.reason)?;
    }
    report.changes.iter().try_for_each(|change| writeln!(text, "{change}"))?;
    report.questions.iter().try_for_each(|question| writeln!(text, "{WARN}question{WARN:#}: {question}"))?;
    writeln!(text, "\n{}", report.diff)?;
    for step in &report.proof {
        match step.passed {
            true => writeln!(text, "{GOOD}pass{GOOD:#} {}", step.name)?,
            false => writeln!(text, "{BAD}fail{BAD:#} {}\n     {}", step.name, step.detail.replace('\n', "\n     "))?,
        }
    }
    let (style, next) = match report.status {
        AppStatus::Healed => {
            (GOOD, "Nothing was changed. Apply the diff with `git apply`, or open a pull request with --pr.")
        }
        AppStatus::Unproven => (WARN, "Nothing was changed."),
        AppStatus::Unhealed if !has_model && report.questions.is_empty() => {
            (BAD, "Only drift is repaired with no model; name one with --model.")
        }
        AppStatus::Unhealed => (BAD, "Nothing was changed."),
    };
    writeln!(text, "{style}{}{style:#}. {next}", report.status)?;
    Ok(text)
}
