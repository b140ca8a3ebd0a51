//! The source of code that is on the chain, from a path or from an explorer.

use std::path::PathBuf;

use anyhow::Context;
use salve_chain::{
    Chain, Matched, Proxy,
    explorer::{self, Explorer},
    source::match_source,
};
use salve_solidity::project::Project;
use tokio::task::block_in_place;

use crate::settings::Settings;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum ExplorerName {
    Sourcify,
    Etherscan,
}

impl ExplorerName {
    /// The verified source of the code that `proxy` runs.
    pub(crate) async fn fetch(
        self,
        chain: &Chain,
        proxy: &Proxy,
        settings: &Settings,
    ) -> anyhow::Result<explorer::Verified> {
        let url = |variable, default: &str| settings.env(variable).unwrap_or_else(|| default.into());
        let explorer = match self {
            Self::Sourcify => Explorer::Sourcify { url: url("SOURCIFY_URL", explorer::SOURCIFY) },
            Self::Etherscan => Explorer::Etherscan {
                url: url("ETHERSCAN_URL", explorer::ETHERSCAN),
                key: settings.env("ETHERSCAN_API_KEY").context("Etherscan needs a key; set ETHERSCAN_API_KEY")?.into(),
            },
        };
        Ok(explorer::fetch(&explorer, chain.network().chain_id, proxy.logic()).await?)
    }
}

#[derive(clap::Args)]
pub(super) struct Source {
    /// A file or project with the source of the live code; for `watch`, of the code before the upgrade
    #[arg(long, value_name = "PATH")]
    source: Option<PathBuf>,
    /// Take that source from an explorer; with --source, take only the compiler settings from it
    #[arg(long, value_enum)]
    explorer: Option<ExplorerName>,
}

impl Source {
    /// `None` if no source was named; an error if it is not the code of `proxy`.
    pub(super) async fn matched(
        &self,
        chain: &Chain,
        proxy: &Proxy,
        settings: &Settings,
    ) -> anyhow::Result<Option<Matched>> {
        let verified = match self.explorer {
            Some(name) => Some(name.fetch(chain, proxy, settings).await?),
            None => None,
        };
        block_in_place(|| {
            let (project, contract) = match (&self.source, &verified) {
                (None, None) => return Ok(None),
                (None, Some(verified)) => (verified.project()?, Some(&*verified.contract)),
                (Some(path), None) => (Project::open(path)?, None),
                (Some(path), Some(verified)) => {
                    (Project { settings: verified.compiler_settings()?, ..Project::open(path)? }, None)
                }
            };
            Ok(Some(match_source(&project, &proxy.code, contract)?))
        })
    }
}
