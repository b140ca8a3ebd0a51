//! `salve dev`: the server on a local chain, with no credentials.

use std::{
    collections::BTreeMap,
    fmt::Write,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use salve_chain::{Chain, Config, Connection, Key};
use salve_exec::{Anvil, AnvilOptions, ExecError, write_atomically};
use salve_pipeline::{Engine, EngineOptions, analysis::Trust, store::Store};
use salve_server::Access;

use super::integrations::Configured;
use super::{
    deploy::{self, Deployable},
    setup::{self, Logs, ServerSettings},
};
use crate::{exit::Exit, onchain, output, settings::Settings};

// The first three accounts of every anvil and Hardhat node. Everyone knows these keys.
const OWNER_KEY: &str = "0xac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80";
const APPROVERS: [(&str, &str); 2] = [
    ("alice@example.com", "0x59c6995e998f97a5a0044966f0945389dc9e86dae88c7a8412f4603b6b78690d"),
    ("bob@example.com", "0x5de4111afa1a4b94908f83103eb1f1706367c2e68ca870fc3fb9a804cdab365a"),
];
/// The fourth, for an approver whose usual key is the one that salve was given to send with.
const SPARE_KEY: &str = "0x7c852118294e51e653712a81e05800f419141751be58f605c371e15141b007a6";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The private anvil's port. With RPC_URL, your own local node is used instead
    #[arg(long, value_name = "PORT", default_value_t = 8545)]
    chain_port: u16,
    /// Where pipelines, the journal and the knowledge base are kept [default: salve/dev in your data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    deploy: deploy::Args,
}

pub(super) async fn run(args: Args, settings: &Settings) -> anyhow::Result<Exit> {
    setup::start_logs(Logs::Text, settings)?;
    let server: ServerSettings = settings.section("server")?;
    let data_dir = args.data_dir.map_or_else(|| setup::data_dir(settings).map(|folder| folder.join("dev")), Ok)?;
    let data_dir = std::path::absolute(data_dir)?;
    let listener = setup::bind((Ipv4Addr::LOCALHOST, args.port).into())?;
    let integrations = Configured::read(settings, &data_dir)?;
    let store = Store::open(&data_dir)?;
    let options = server.engine(store, Trust::Own, setup::heal_options(settings, &data_dir)?)?;

    let uses_own_node = settings.env("RPC_URL").is_some();
    let contract = match args.deploy.read()? {
        None if !uses_own_node => Some(Deployable::demo_vault()?),
        contract => contract,
    };
    let (anvil, mut connection) = if uses_own_node {
        (None, onchain::connection(settings, &data_dir)?)
    } else {
        let (anvil, connection) = private_chain(args.chain_port, &data_dir, onchain::config(settings)?)?;
        (Some(anvil), connection)
    };
    let stand_ins = add_stand_ins(&mut connection)?;
    let chain = Chain::connect(connection).await?;
    ensure!(
        chain.network().local,
        "RPC_URL is not a local chain: anvil or Hardhat, on loopback, and not a fork. `salve dev` asks for no \
         credentials, so use `salve serve` for this one. Nothing was sent"
    );
    ensure!(chain.sender().is_some(), "with RPC_URL, also set PRIVATE_KEY to the key that may upgrade your proxy");

    let api = format!("http://{}", listener.local_addr()?);
    let node = anvil.as_ref().map_or_else(|| format!("your own {}", chain.network().client), Anvil::url);
    let mut banner = format!("dashboard and API  {api}\nchain              {node}\n");
    writeln!(banner, "approvers          {}", APPROVERS.map(|(name, _)| name).join(", "))?;
    if let Some(contract) = contract {
        let request = contract.deploy(&chain).await?;
        let file = data_dir.join("heal-request.json");
        write_atomically(&file, serde_json::to_string_pretty(&request)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
        let (proxy, quoted) =
            (request.contract_address.unwrap_or_default(), file.to_string_lossy().replace('\'', r"'\''"));
        writeln!(banner, "proxy              {proxy} ({})\n\nHeal it:", contract.name())?;
        writeln!(banner, "  curl {api}/heal -H 'Content-Type: application/json' -d '@{quoted}'")?;
    }

    let (dispatcher, mine_every) = (setup::dispatcher(settings)?, Some(Duration::from_secs(1)));
    let engine = Engine::start(EngineOptions { chain: Some(chain), dispatcher, stand_ins, mine_every, ..options })?;
    output::text(&banner)?;
    setup::serve(listener, engine, integrations, Access::Dev).await?;
    Ok(Exit::Fine)
}

/// A new anvil, and the connection to it as its first account.
pub(super) fn private_chain(port: u16, data_dir: &Path, config: Config) -> anyhow::Result<(Anvil, Connection)> {
    let anvil = match Anvil::start(AnvilOptions { port, args: Vec::new() }) {
        Err(error @ ExecError::PortInUse(_)) => {
            return Err(error).context("--chain-port (to use the node that is there, set RPC_URL and PRIVATE_KEY)");
        }
        anvil => anvil?,
    };
    let (key, journal) = (Some(Key::from_hex(OWNER_KEY)?), data_dir.join(onchain::JOURNAL));
    let connection = Connection { rpc_url: anvil.url().into(), key, private_url: None, journal, config };
    Ok((anvil, connection))
}

fn add_stand_ins(connection: &mut Connection) -> anyhow::Result<BTreeMap<String, Key>> {
    let sender = connection.key.as_ref().map(Key::address);
    let mut stand_ins = BTreeMap::new();
    for (name, key) in APPROVERS {
        let key = Key::from_hex(key)?;
        let key = if Some(key.address()) == sender { Key::from_hex(SPARE_KEY)? } else { key };
        connection.config.approvals.approvers.insert(name.to_owned(), key.address());
        stand_ins.insert(name.to_owned(), key);
    }
    Ok(stand_ins)
}
