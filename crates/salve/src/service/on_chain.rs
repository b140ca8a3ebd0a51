//! `salve heal --address`: one pipeline, in this process. Running the same command again resumes it.

use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use anyhow::{Context, bail};
use salve_chain::Chain;
use salve_core::HealReport;
use salve_heal::HealOptions;
use salve_pipeline::{
    Engine, EngineOptions, Pipeline, Status, Submission, Submitter,
    analysis::{Code, Trust},
    parse_address,
    store::Store,
};
use salve_server::{Access, Credentials, Scope, TokenSettings, new_secret};
use salve_solidity::project::{Project, Role};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::integrations::Configured;
use super::setup::{self, Narrator, ServerSettings};
use crate::{
    exit::Exit,
    onchain::{self, ExplorerName},
    output,
    repair::heal_text,
    settings::Settings,
};

/// On a local chain, so that the watch takes seconds.
const MINE_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct OnChain<'a> {
    pub(crate) project: Project,
    /// A person's patch.
    pub(crate) patched: Option<Project>,
    pub(crate) address: &'a str,
    pub(crate) options: HealOptions,
    /// Where to get the compiler settings that the live code was built with.
    pub(crate) explorer: Option<ExplorerName>,
    pub(crate) json: bool,
}

/// Prints the patch and the outcome, and also returns the report.
pub(crate) fn heal_on_chain(job: OnChain<'_>, settings: &Settings) -> anyhow::Result<(Exit, Option<HealReport>)> {
    setup::block_on(run(job, settings))
}

async fn run(job: OnChain<'_>, settings: &Settings) -> anyhow::Result<(Exit, Option<HealReport>)> {
    let OnChain { project, patched, address, mut options, explorer, json } = job;
    let address = parse_address("--address", address)?;
    options.patched_sources = patched.map(|patched| changed_files(&project, &patched));
    let data_dir = setup::data_dir(settings)?;
    let chain = Chain::connect(onchain::connection(settings, &data_dir)?).await?;

    // A store of its own, so that it neither waits for a server nor resumes another contract's pipeline.
    let folder = data_dir.join("heals").join(format!("{}-{address:x}", chain.network().identity));
    let server: ServerSettings = settings.section("server")?;
    let engine = server.engine(Store::open(&folder)?, Trust::Own, options.clone())?;
    let title = options.verify.contract.clone().unwrap_or_else(|| address.to_string());
    let submission = Submission { title, code: Code::Project(Box::new(project)), address: Some(address), options };
    let earlier = engine.store.unfinished()?.pop();
    let engine = Engine::start(EngineOptions { chain: Some(chain.clone()), mine_every: Some(MINE_EVERY), ..engine })?;
    let submit = async |mut submission: Submission| {
        if let (Some(explorer), Code::Project(project)) = (explorer, &mut submission.code) {
            let verified = explorer.fetch(&chain, &chain.inspect(address).await?, settings).await?;
            (project.settings, project.nested) = (verified.compiler_settings()?, BTreeMap::new());
        }
        anyhow::Ok(engine.submit(submission, &Submitter { name: "salve heal", idempotency_key: None })?)
    };

    let id = match earlier.map(|summary| summary.pipeline_id) {
        Some(id) if engine.store().came_from(&id, &submission)? => id,
        Some(id) if !engine.abandon(&id, "replaced by a later `salve heal`").await? => {
            anstream::eprintln!("An earlier heal of this proxy has an upgrade under way; finishing that one first.");
            if !follow(&engine, &id, false).await? {
                bail!("stopped before the earlier heal had ended");
            }
            submit(submission).await?
        }
        _ => submit(submission).await?,
    };
    let ended = follow(&engine, &id, !json).await? || engine.abandon(&id, "stopped; nothing was sent").await?;
    engine.stop().await;
    if !ended {
        bail!("stopped with the upgrade under way or unwatched; run the same command again to go on");
    }
    conclude(engine.store().pipeline(&id)?.context("the pipeline is gone")?, json)
}

fn changed_files(old: &Project, new: &Project) -> BTreeMap<String, String> {
    let changed = new.files.iter().filter(|(path, file)| old.text(path) != Some(&file.text));
    let own = changed.filter(|(path, file)| file.role != Role::Dependency || old.files.contains_key(*path));
    own.map(|(path, file)| (path.clone(), file.text.to_string())).collect()
}

/// Narrates the pipeline to its end. False if a signal came first.
async fn follow(engine: &Engine, id: &str, mut show_patch: bool) -> anyhow::Result<bool> {
    let stop = setup::on_signal()?;
    let mut narrator = Narrator::new(engine, id, output::progress());
    let mut invited = false;
    loop {
        let Some(status) = stop.run_until_cancelled(narrator.next_status()).await.transpose()? else {
            return Ok(false);
        };
        let pipeline = engine.store().pipeline(id)?.context("the pipeline is gone")?;
        if let Some(report) = pipeline.report.as_ref().filter(|_| show_patch) {
            output::text(&heal_text(report))?;
            show_patch = false;
        }
        match status {
            None => return Ok(true),
            Some(Status::AwaitingApproval) if !invited && pipeline.summary.status == Status::AwaitingApproval => {
                invite(engine, id, &stop)?;
                invited = true;
            }
            Some(_) => {}
        }
    }
}

/// Opens the API on loopback, for as long as this command runs, so that approvers can sign.
fn invite(engine: &Engine, id: &str, stop: &CancellationToken) -> anyhow::Result<()> {
    let listener = setup::bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let (url, token) = (format!("http://{}", listener.local_addr()?), new_secret());
    let tokens = vec![("salve heal".to_owned(), TokenSettings::of(&token, Scope::Operate))];
    let access = Access::Serve(Box::new(Credentials { tokens, github: None }));
    tokio::spawn(salve_server::serve(
        listener,
        engine.clone(),
        Configured::none().start(engine, stop)?,
        access,
        stop.clone(),
    ));
    anstream::eprintln!(
        "\nEach approver runs this with their own key:\n  SALVE_TOKEN={token} salve approve {id} --server {url}\n\
         The same token opens the dashboard at {url}, which also has the files for a Safe or a timelock.\n"
    );
    Ok(())
}

fn conclude(pipeline: Pipeline, json: bool) -> anyhow::Result<(Exit, Option<HealReport>)> {
    let Pipeline { summary, report, upgrade, recoveries, .. } = pipeline;
    if json && let Some(report) = &report {
        let mut whole = json!(report);
        whole["pipeline"] = json!(summary);
        whole["pipeline"]["upgrade"] = json!(upgrade);
        whole["pipeline"]["recoveries"] = json!(recoveries);
        // A proven patch that is not on the chain has healed nothing.
        if matches!(summary.status, Status::Failed | Status::Unhealed | Status::RolledBack | Status::Frozen) {
            whole["status"] = json!(Status::Unhealed);
        }
        output::json(&whole)?;
    }
    let exit = match summary.status {
        Status::Failed => {
            output::error(&anyhow::Error::msg(summary.reason));
            return Ok((Exit::CouldNotRun, report));
        }
        Status::Healed | Status::Clean => Exit::Fine,
        _ => Exit::Attention,
    };
    if !json {
        let runs = upgrade
            .filter(|_| recoveries.is_empty())
            .map(|upgrade| format!(" The proxy runs {}.", upgrade.implementation));
        output::text(&format!("On the chain: {}, {}.{}\n", summary.status, summary.reason, runs.unwrap_or_default()))?;
    }
    Ok((exit, report))
}
