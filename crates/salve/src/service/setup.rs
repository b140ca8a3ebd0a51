//! What the long-running commands share: settings, the engine, the port, logs and signals.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind, IsTerminal},
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::Context;
use salve_core::Events;
use salve_exec::ExecError;
use salve_heal::HealOptions;
use salve_kb::{Kb, KbSettings};
use salve_pipeline::{
    Engine, EngineOptions, RecordedEvent, Status,
    analysis::{Analysts, Limits, Trust},
    queue::{Dispatcher, Redis},
    store::Store,
};
use salve_server::{Access, GitHubSettings, TokenSettings};
use serde::Deserialize;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};
use url::Url;

use super::integrations::Configured;
use crate::{repair, settings::Settings};

/// The `[server]` section of `salve.toml`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerSettings {
    pub(super) public_url: Option<Url>,
    pub(super) tokens: BTreeMap<String, TokenSettings>,
    pub(super) github: Option<GitHubSettings>,
    pub(super) analyses: NonZeroUsize,
    analysis_seconds: NonZeroU32,
    analysis_memory_mb: NonZeroU32,
    max_unfinished: NonZeroU32,
}

impl Default for ServerSettings {
    fn default() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self {
            public_url: None,
            tokens: BTreeMap::new(),
            github: None,
            // Each analysis uses several cores; two at least, so that a slow one does not hold up the rest.
            analyses: NonZeroUsize::new((cores / 2).max(2)).unwrap_or(NonZeroUsize::MIN),
            analysis_seconds: const { NonZeroU32::new(900).unwrap() },
            analysis_memory_mb: const { NonZeroU32::new(4096).unwrap() },
            max_unfinished: const { NonZeroU32::new(1000).unwrap() },
        }
    }
}

impl ServerSettings {
    pub(super) fn analysts(&self, trust: Trust, heal: &HealOptions) -> anyhow::Result<Analysts> {
        let limits = Limits {
            slots: self.analyses.get(),
            time: Duration::from_secs(self.analysis_seconds.get().into()),
            memory: u64::from(self.analysis_memory_mb.get()) << 20,
        };
        Ok(Analysts::new(trust, limits, heal.models.clone())?)
    }

    /// With no chain and no workers, for the caller to add.
    pub(super) fn engine(&self, store: Store, trust: Trust, heal: HealOptions) -> anyhow::Result<EngineOptions> {
        Ok(EngineOptions {
            store,
            chain: None,
            analysts: self.analysts(trust, &heal)?,
            dispatcher: None,
            heal,
            max_unfinished: self.max_unfinished.get(),
            stand_ins: BTreeMap::new(),
            mine_every: None,
        })
    }
}

pub(super) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // An unoptimised build copies large futures through the stack.
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(16 << 20).build()?;
    let result = runtime.block_on(work);
    // An install or a model's answer that nobody waits for any more must not delay the exit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

fn kb_settings(settings: &Settings) -> KbSettings {
    KbSettings::from_env(&|name| settings.env(name))
}

/// `SALVE_DATA_DIR`, or `salve` in the user's data folder.
pub(super) fn data_dir(settings: &Settings) -> anyhow::Result<PathBuf> {
    kb_settings(settings).data_dir.context("there is no home folder; set SALVE_DATA_DIR")
}

/// The options of the settings, with the knowledge base that is in `data_dir`.
pub(super) fn heal_options(settings: &Settings, data_dir: &Path) -> anyhow::Result<HealOptions> {
    let kb = Kb::open(&KbSettings { data_dir: Some(data_dir.to_owned()), ..kb_settings(settings) })?;
    repair::heal_options(settings, None, kb)
}

pub(super) fn redis(settings: &Settings) -> anyhow::Result<Option<Redis>> {
    Ok(settings.env("REDIS_URL").map(|url| Redis::new(&url.into())).transpose()?)
}

/// A Redis that is away does not keep the server from starting: it may have a contract to watch.
pub(super) fn dispatcher(settings: &Settings) -> anyhow::Result<Option<Dispatcher>> {
    Ok(redis(settings)?.map(Dispatcher::start))
}

pub(super) fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // The usual backlog of 128 drops connections when many streams reconnect at once.
    match socket.bind(address).and_then(|()| socket.listen(4096)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            Err(ExecError::PortInUse(address.port())).context("--port")
        }
        listener => listener.with_context(|| format!("cannot listen on {address}")),
    }
}

/// Serves until a signal, and then stops the pipelines where they are.
pub(super) async fn serve(
    listener: TcpListener,
    engine: Engine,
    integrations: Configured,
    access: Access,
) -> anyhow::Result<()> {
    // Each event stream takes a descriptor, and the usual soft limit is 1,024.
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: files.maximum.or(files.current), ..files };
    if let Err(error) = rustix::process::setrlimit(rustix::process::Resource::Nofile, raised) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let stop = on_signal()?;
    let served = salve_server::serve(listener, engine.clone(), integrations.start(&engine, &stop)?, access, stop).await;
    engine.stop().await;
    tracing::info!("stopped");
    Ok(served?)
}

/// Cancelled by Ctrl-C or SIGTERM. A second signal ends the process at once.
pub(super) fn on_signal() -> io::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if stopping.is_cancelled() {
                std::process::exit(130);
            }
            stopping.cancel();
        }
    });
    Ok(stop)
}

#[derive(Clone, Copy)]
pub(super) enum Logs {
    Text,
    Json,
}

/// Only salve's own crates log: a library's lines could hold an endpoint's credentials.
pub(super) fn start_logs(format: Logs, settings: &Settings) -> anyhow::Result<()> {
    let level = settings.env("SALVE_LOG").map_or(Ok(LevelFilter::INFO), |level| level.parse());
    let level = level.context("SALVE_LOG is one of off, error, warn, info and debug")?;
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    let lines = match format {
        Logs::Text => lines.with_ansi(io::stderr().is_terminal()).with_target(false).boxed(),
        Logs::Json => lines.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(lines).with(Targets::new().with_target("salve", level)).try_init()?)
}

/// Passes a pipeline's events on, for a command that runs just one.
pub(super) struct Narrator {
    store: Store,
    pipeline: String,
    events: Events,
    told: u32,
    status: Status,
}

impl Narrator {
    pub(super) fn new(engine: &Engine, pipeline: &str, events: Events) -> Self {
        Self { store: engine.store().clone(), pipeline: pipeline.to_owned(), events, told: 0, status: Status::Running }
    }

    /// Narrates up to the next change of status. `None` once the pipeline has no more to say.
    pub(super) async fn next_status(&mut self) -> anyhow::Result<Option<Status>> {
        let mut follower = self.store.follow(&self.pipeline, self.told);
        loop {
            let batch = follower.next().await?;
            if batch.is_empty() {
                return Ok(None);
            }
            for (id, json) in batch {
                let RecordedEvent { status, event, .. } = serde_json::from_str(&json)?;
                self.told = id;
                // The command reports a failure itself.
                if status != Status::Failed {
                    self.events.emit(event);
                }
                if std::mem::replace(&mut self.status, status) != status {
                    return Ok(Some(status));
                }
            }
        }
    }
}
