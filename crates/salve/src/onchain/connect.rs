//! From the settings to a connected chain.

use std::{
    io::{IsTerminal, stdin},
    path::{Path, PathBuf},
};

use alloy_primitives::Address;
use anyhow::{Context, ensure};
use salve_chain::{Chain, Config, Connection, Key};
use salve_kb::KbSettings;
use secrecy::SecretString;

use crate::settings::Settings;

/// The journal's name in the data folder.
pub(crate) const JOURNAL: &str = "chain.db";

pub(crate) fn config(settings: &Settings) -> anyhow::Result<Config> {
    Ok(Config {
        chain: settings.section("chain")?,
        approvals: settings.section("approvals")?,
        monitor: settings.section("monitor")?,
        contracts: settings.section("contracts")?,
    })
}

pub(crate) fn connection(settings: &Settings, data_dir: &Path) -> anyhow::Result<Connection> {
    let config = config(settings)?;
    let rpc_url =
        settings.env("RPC_URL").context("RPC_URL is not set; set it to your node's URL, here or in .env")?.into();
    let key = match (settings.env("PRIVATE_KEY"), &config.chain.keystore) {
        (Some(key), _) => Some(Key::from_hex(&key).context("PRIVATE_KEY")?),
        (None, Some(keystore)) => {
            let beside_settings = settings.file().and_then(Path::parent).unwrap_or(Path::new(""));
            Some(open_keystore(&beside_settings.join(keystore), "KEYSTORE_PASSWORD", settings)?)
        }
        (None, None) => None,
    };
    let private_url = settings.env("PRIVATE_RPC_URL").map(SecretString::from);
    Ok(Connection { rpc_url, key, private_url, journal: data_dir.join(JOURNAL), config })
}

/// The password comes from `variable`, or else from the terminal.
pub(super) fn open_keystore(path: &Path, variable: &str, settings: &Settings) -> anyhow::Result<Key> {
    let password = match settings.env(variable) {
        Some(password) => password,
        None => {
            ensure!(stdin().is_terminal(), "the keystore {} needs its password; set {variable}", path.display());
            rpassword::prompt_password(format!("Password for {}: ", path.display()))?
        }
    };
    Ok(Key::from_keystore(path, &password)?)
}

/// What `watch`, `freeze` and `unfreeze` share.
#[derive(clap::Args)]
pub(super) struct Target {
    /// The proxy
    #[arg(value_parser = parse_address)]
    pub(super) address: Address,
    /// An approver's signature, from `salve approve`; give it once for each
    #[arg(long = "signature", value_name = "HEX")]
    pub(super) signatures: Vec<String>,
    /// Where the journal and the files for approvers go [default: SALVE_DATA_DIR, or the user's data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    pub(super) format: crate::output::Format,
}

impl Target {
    /// Returns the chain, and the folder for files that people must pass on.
    pub(super) async fn connect(
        &self,
        settings: &Settings,
        adjust: impl FnOnce(&mut Config),
    ) -> anyhow::Result<(Chain, PathBuf)> {
        let data_dir = self.data_dir.clone().or(KbSettings::from_env(&|name| settings.env(name)).data_dir);
        let data_dir = data_dir.context("there is no home folder; set SALVE_DATA_DIR")?;
        let mut connection = connection(settings, &data_dir)?;
        adjust(&mut connection.config);
        Ok((Chain::connect(connection).await?, data_dir.join("outbox")))
    }
}

pub(super) fn parse_address(text: &str) -> Result<Address, salve_pipeline::PipelineError> {
    salve_pipeline::parse_address("ADDRESS", text)
}
