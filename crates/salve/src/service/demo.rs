//! `salve demo`: the whole loop on a private anvil. It reads no settings, so it cannot reach a chain of yours.

use std::collections::BTreeMap;

use alloy_primitives::{Address, Bytes, U256, keccak256, utils::format_ether};
use anyhow::{Context, ensure};
use salve_chain::{Chain, Config};
use salve_heal::HealOptions;
use salve_pipeline::{Engine, EngineOptions, Status, Submitter, analysis::Trust, store::Store};
use salve_solidity::{compile::compile, project::Project};
use serde_json::{Value, json};

use super::{
    deploy::Deployable,
    dev::private_chain,
    setup::{Narrator, ServerSettings},
};
use crate::{
    exit::Exit,
    output::{self, BAD, GOOD},
    repair::heal_text,
};

const ETHER: u128 = 1_000_000_000_000_000_000;
const SAVINGS: u128 = 10;
const HEADING: anstyle::Style = anstyle::Style::new().bold();

/// The vault's users, as accounts that anvil has unlocked.
struct Scene {
    chain: Chain,
    vault: Address,
    accounts: Vec<Address>,
    drain_code: Bytes,
}

pub(super) async fn run() -> anyhow::Result<Exit> {
    let folder = tempfile::tempdir()?;
    heading("1. A vault behind a UUPS proxy, on a private anvil")?;
    let contract = Deployable::demo_vault()?;
    let (_anvil, connection) = private_chain(0, folder.path(), Config::default())?;
    let chain = Chain::connect(connection).await?;
    let request = contract.deploy(&chain).await?;
    let mut heal = HealOptions::default();
    heal.verify.external = false;
    let submission = request.into_submission(heal.clone())?;
    let scene = Scene::new(chain.clone(), submission.address.unwrap_or_default()).await?;
    output::text(&format!("{} is at {}.\n", contract.name(), scene.vault))?;
    scene.save(5).await?;

    heading("2. The drain")?;
    let stolen_before = scene.drain(8).await?;
    scene.save(6).await?;

    heading("3. Find, patch, prove and upgrade")?;
    let options = ServerSettings::default().engine(Store::open(folder.path())?, Trust::Own, heal)?;
    let engine = Engine::start(EngineOptions { chain: Some(chain.clone()), ..options })?;
    let id = engine.submit(submission, &Submitter { name: "demo", idempotency_key: None })?;
    let mut narrator = Narrator::new(&engine, &id, output::progress());
    let status = narrator.next_status().await?;
    let pipeline = engine.store().pipeline(&id)?.context("the pipeline is gone")?;
    if let Some(report) = &pipeline.report {
        output::text(&format!("\n{}", heal_text(report)))?;
    }
    let Some(upgrade) = pipeline.upgrade.filter(|_| status == Some(Status::Monitoring)) else {
        return verdict(&engine, false, &format!("the vault was not upgraded: {}", pipeline.summary.reason)).await;
    };
    let (new, block, old) = (upgrade.implementation, upgrade.block, upgrade.previous);
    output::text(&format!("The proxy runs {new} from block {block}. The way back is {old}.\n"))?;

    heading("4. The same drain again")?;
    let stolen_after = scene.drain(9).await?;

    let blocks = chain.config().monitor.blocks;
    heading(&format!("5. {blocks} blocks under watch"))?;
    chain.request("anvil_mine", json!([U256::from(blocks)])).await?;
    let status = narrator.next_status().await?;
    let holds = stolen_before && !stolen_after && status == Some(Status::Healed);
    let outcome = match (stolen_before, stolen_after) {
        (false, _) => "the drain did not work on the old code".to_owned(),
        (_, true) => "the drain still works".to_owned(),
        _ => format!("the drain worked before the upgrade, and fails after it; {}", engine.summary(&id)?.reason),
    };
    verdict(&engine, holds, &outcome).await
}

async fn verdict(engine: &Engine, holds: bool, outcome: &str) -> anyhow::Result<Exit> {
    engine.stop().await;
    let (style, word, exit) = if holds { (GOOD, "healed", Exit::Fine) } else { (BAD, "not healed", Exit::Attention) };
    output::text(&format!("\n{style}{word}{style:#}: {outcome}.\n"))?;
    Ok(exit)
}

fn heading(text: &str) -> std::io::Result<()> {
    output::text(&format!("\n{HEADING}{text}{HEADING:#}\n"))
}

impl Scene {
    async fn new(chain: Chain, vault: Address) -> anyhow::Result<Self> {
        let sources = BTreeMap::from([("Drain.sol".to_owned(), include_str!("Drain.sol").to_owned())]);
        let build = compile(&Project::from_sources(sources, None)?, "Drain.sol")?;
        let accounts = serde_json::from_value(chain.request("eth_accounts", json!([])).await?)?;
        Ok(Self { chain, vault, accounts, drain_code: build.artifact("Drain")?.creation.bytes.clone() })
    }

    async fn save(&self, account: usize) -> anyhow::Result<()> {
        self.send(account, Some(self.vault), &keccak256("deposit()")[..4], SAVINGS).await?;
        Ok(output::text(&format!("A saver deposits {SAVINGS} ETH.\n"))?)
    }

    /// Stakes one ether, and says whether more than that came back.
    async fn drain(&self, account: usize) -> anyhow::Result<bool> {
        let thief =
            serde_json::from_value(self.send(account, None, &self.drain_code, 0).await?["contractAddress"].take())?;
        let held = self.balance(self.vault).await?;
        let run = [&keccak256("run(address)")[..4], &self.vault.into_word()[..]].concat();
        self.send(account, Some(thief), &run, 1).await?;

        let (taken, left) = (self.balance(thief).await?, self.balance(self.vault).await?);
        let stole = taken > U256::from(ETHER);
        let style = if stole { BAD } else { GOOD };
        let [taken, held, left] =
            [taken, held, left].map(|wei| format_ether(wei).trim_end_matches('0').trim_end_matches('.').to_owned());
        output::text(&format!(
            "A contract deposits 1 ETH, and re-enters withdraw(). It leaves with {style}{taken} ETH{style:#}; the vault \
             goes from {held} ETH to {left}.\n"
        ))?;
        Ok(stole)
    }

    /// With ample gas, so that a drain cannot fail for the lack of it.
    async fn send(&self, account: usize, to: Option<Address>, data: &[u8], ether: u128) -> anyhow::Result<Value> {
        let (data, value, gas) = (Bytes::copy_from_slice(data), U256::from(ether * ETHER), U256::from(5_000_000));
        let call = json!({"from": self.accounts.get(account), "to": to, "data": data, "value": value, "gas": gas});
        let receipt = self.chain.request("eth_sendTransactionSync", json!([call])).await?;
        ensure!(receipt["status"] == "0x1", "the demo's transaction {} reverted", receipt["transactionHash"]);
        Ok(receipt)
    }

    async fn balance(&self, account: Address) -> anyhow::Result<U256> {
        Ok(serde_json::from_value(self.chain.request("eth_getBalance", json!([account, "latest"])).await?)?)
    }
}
