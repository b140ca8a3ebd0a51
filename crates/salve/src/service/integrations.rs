//! The integrations' settings.

use std::path::Path;

use anyhow::anyhow;
use salve_connect::{
    Env,
    notify::{Channel, NotifySettings},
    pulls::Github,
};
use salve_pipeline::{
    Engine,
    integrations::{IntegrationOptions, Integrations, Services},
};
use salve_server::WebhookSecrets;
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;

/// Read before anything starts, so that a mistake in them stops nothing halfway.
pub(super) struct Configured {
    options: IntegrationOptions,
    secrets: WebhookSecrets,
}

impl Configured {
    pub(super) fn read(settings: &Settings, data_dir: &Path) -> anyhow::Result<Self> {
        let env: Env<'_> = &|name| settings.env(name);
        let notify: NotifySettings = settings.section("notify")?;
        let options = IntegrationOptions {
            services: Services::new(settings.section("services")?, env).map_err(|reason| anyhow!(reason))?,
            github: Github::new(settings.section("github")?, env("GITHUB_TOKEN")).map_err(|reason| anyhow!(reason))?,
            channels: Channel::configured(&notify, env).map_err(|reason| anyhow!(reason))?,
            notify,
            archive: data_dir.join("vendors"),
        };
        Ok(Self { options, secrets: WebhookSecrets::from_env(env) })
    }

    /// For a command that serves one pipeline's approvals, and nothing else.
    pub(super) fn none() -> Self {
        Self { options: IntegrationOptions::default(), secrets: WebhookSecrets::default() }
    }

    pub(super) fn start(
        self,
        engine: &Engine,
        stop: &CancellationToken,
    ) -> anyhow::Result<(Integrations, WebhookSecrets)> {
        Ok((Integrations::start(engine.clone(), self.options, stop.clone())?, self.secrets))
    }
}
