//! `salve serve` and `salve worker`.

use std::{
    fs::{self, OpenOptions},
    io::{ErrorKind, Write},
    net::{IpAddr, Ipv4Addr},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use salve_chain::Chain;
use salve_kb::Kb;
use salve_pipeline::{
    Engine, EngineOptions,
    analysis::Trust,
    queue::{Worker, WorkerOptions},
    store::Store,
};
use salve_server::{Access, Credentials, GitHubSignIn, Scope, TokenSettings, new_secret};

use super::integrations::Configured;
use super::setup::{self, Logs, ServerSettings};
use crate::{exit::Exit, onchain, repair, settings::Settings};

const MIN_TOKEN_CHARACTERS: usize = 16;

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    /// The address to listen on. Beyond loopback, put a proxy with TLS in front
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// Where pipelines, the journal and the knowledge base are kept [default: salve in your data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct WorkerArgs {
    /// Take over the job of a worker that has been silent this long. Give every worker the same
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    reclaim_after: u32,
}

pub(super) async fn serve(args: ServeArgs, settings: &Settings) -> anyhow::Result<Exit> {
    setup::start_logs(Logs::Json, settings)?;
    let server: ServerSettings = settings.section("server")?;
    let data_dir = std::path::absolute(args.data_dir.map_or_else(|| setup::data_dir(settings), Ok)?)?;
    let listener = setup::bind((args.host, args.port).into())?;
    let integrations = Configured::read(settings, &data_dir)?;
    let store = Store::open(&data_dir)?;
    let credentials = credentials(&server, settings, &data_dir)?;
    let chain = match settings.env("RPC_URL") {
        Some(_) => Some(Chain::connect(onchain::connection(settings, &data_dir)?).await?),
        None => None,
    };

    // What is there was left by a run that was killed.
    let scratch = data_dir.join("analysis-scratch");
    if scratch.exists() {
        fs::remove_dir_all(&scratch).with_context(|| format!("cannot clear {}", scratch.display()))?;
    }
    let options = server.engine(store, Trust::Untrusted { scratch }, setup::heal_options(settings, &data_dir)?)?;
    let chain_id = chain.as_ref().map(|chain| chain.network().chain_id);
    let engine = Engine::start(EngineOptions { chain, dispatcher: setup::dispatcher(settings)?, ..options })?;
    tracing::info!(address = %listener.local_addr()?, chain_id, data_dir = %data_dir.display(), "listening");
    setup::serve(listener, engine, integrations, Access::Serve(Box::new(credentials))).await?;
    Ok(Exit::Fine)
}

fn credentials(server: &ServerSettings, settings: &Settings, data_dir: &Path) -> anyhow::Result<Credentials> {
    let mut tokens: Vec<_> = server.tokens.clone().into_iter().collect();
    for (variable, scope) in [("SALVE_READ_TOKEN", Scope::Read), ("SALVE_TOKEN", Scope::Operate)] {
        if let Some(token) = settings.env(variable) {
            tokens.push((variable.to_owned(), checked(variable, &token, scope)?));
        }
    }
    let github = server.github.clone().map(|github| {
        let secret = settings.env("GITHUB_CLIENT_SECRET").context("[server.github] needs GITHUB_CLIENT_SECRET")?;
        let public_url = server.public_url.as_ref().context("[server.github] needs `public_url` under [server]")?;
        anyhow::Ok(GitHubSignIn::new(github, secret.into(), public_url))
    });
    let github = github.transpose()?;

    if tokens.is_empty() && github.is_none() {
        let file = data_dir.join("token");
        let token = stored_token(&file).with_context(|| format!("cannot keep a token in {}", file.display()))?;
        tokens.push(("token".to_owned(), checked(&file.to_string_lossy(), &token, Scope::Operate)?));
        tracing::warn!(file = %file.display(), "no credential is configured, so the token in this file is the only one");
    }
    Ok(Credentials { tokens, github })
}

fn checked(source: &str, token: &str, scope: Scope) -> anyhow::Result<TokenSettings> {
    let token = token.trim();
    ensure!(
        token.len() >= MIN_TOKEN_CHARACTERS && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{source} must hold at least {MIN_TOKEN_CHARACTERS} printable ASCII characters; use `openssl rand -hex 32`"
    );
    Ok(TokenSettings::of(token, scope))
}

fn stored_token(file: &Path) -> std::io::Result<String> {
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => writeln!(created?, "{}", new_secret())?,
    }
    fs::read_to_string(file)
}

pub(super) async fn work(args: WorkerArgs, settings: &Settings) -> anyhow::Result<Exit> {
    setup::start_logs(Logs::Json, settings)?;
    let redis = setup::redis(settings)?.context("a worker needs REDIS_URL, the same as its server's")?;
    redis.ping().await?;
    if settings.env("PRIVATE_KEY").is_some() {
        tracing::warn!("PRIVATE_KEY is set here; a worker never reads it, and should not be given it");
    }
    let server: ServerSettings = settings.section("server")?;
    // Each job brings its options and the server's knowledge; only the model is the worker's own.
    let own = repair::heal_options(settings, None, Kb::default())?;
    let scratch = tempfile::Builder::new().prefix("salve-worker-").tempdir()?;
    let analysts = server.analysts(Trust::Untrusted { scratch: scratch.path().to_owned() }, &own)?;
    let reclaim_after = Duration::from_secs(args.reclaim_after.into());
    Worker::new(WorkerOptions { redis, analysts, reclaim_after }).run(&setup::on_signal()?).await;
    tracing::info!("stopped");
    Ok(Exit::Fine)
}
