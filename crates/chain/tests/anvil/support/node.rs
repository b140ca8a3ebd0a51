//! A development node, driven through its unlocked accounts.

use std::any::Any;

use alloy_primitives::{Address, B256, Bytes, U64, U256, address};
use salve_chain::Key;
use salve_exec::{Anvil, AnvilOptions};
use serde_json::{Value, json};

use super::until;

// The accounts that anvil and Hardhat both start with.
pub(crate) const OWNER: Address = address!("f39Fd6e51aad88F6F4ce6aB8827279cffFb92266");
pub(crate) const ALICE: Address = address!("70997970C51812dc3A010C7d01b50e0d17dc79C8");
pub(crate) const BOB: Address = address!("3C44CdDdB6a900fa2b585dd299e03d12FA4293BC");
pub(crate) const OUTSIDER: Address = address!("90F79bf6EB2c4f870365E785982E1f101E93b906");
pub(crate) const SAVER: Address = address!("15d34AAf54267DB7D7c367839AAf71A00a2C6A65");
pub(crate) const WHALE: Address = address!("9965507D1a55bcC2695C58ba16FB37d819B0A4dc");
const DEPLOYER: Address = address!("976EA74026E726554dB657fA54763abd0C3a0aa9");

pub(crate) fn secret(account: Address) -> &'static str {
    match account {
        OWNER => "ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80",
        ALICE => "59c6995e998f97a5a0044966f0945389dc9e86dae88c7a8412f4603b6b78690d",
        BOB => "5de4111afa1a4b94908f83103eb1f1706367c2e68ca870fc3fb9a804cdab365a",
        OUTSIDER => "7c852118294e51e653712a81e05800f419141751be58f605c371e15141b007a6",
        other => panic!("the tests have no key for {other}"),
    }
}

pub(crate) fn key(account: Address) -> Key {
    Key::from_hex(secret(account)).unwrap()
}

pub(crate) fn client() -> reqwest::Client {
    static CLIENT: std::sync::LazyLock<()> = std::sync::LazyLock::new(|| {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    });
    *CLIENT;
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

pub(crate) struct Node {
    pub(crate) url: String,
    client: reqwest::Client,
    _process: Box<dyn Any + Send + Sync>,
}

impl Node {
    pub(crate) fn start(args: &[&str]) -> Self {
        let anvil =
            Anvil::start(AnvilOptions { port: 0, args: args.iter().map(ToString::to_string).collect() }).unwrap();
        Self::at(anvil.url(), anvil)
    }

    pub(crate) fn at(url: String, process: impl Any + Send + Sync) -> Self {
        Self { url, client: client(), _process: Box::new(process) }
    }

    pub(crate) async fn try_rpc(&self, method: &str, params: Value) -> Result<Value, Value> {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let answer: Value = self.client.post(&self.url).json(&request).send().await.unwrap().json().await.unwrap();
        answer.get("error").cloned().map_or(Ok(answer["result"].clone()), Err)
    }

    pub(crate) async fn rpc(&self, method: &str, params: Value) -> Value {
        self.try_rpc(method, params).await.unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    async fn number(&self, method: &str, params: Value) -> u64 {
        serde_json::from_value::<U64>(self.rpc(method, params).await).unwrap().to()
    }

    pub(crate) async fn head(&self) -> u64 {
        self.number("eth_blockNumber", json!([])).await
    }

    pub(crate) async fn head_hash(&self) -> B256 {
        serde_json::from_value(self.rpc("eth_getBlockByNumber", json!(["latest", false])).await["hash"].clone())
            .unwrap()
    }

    pub(crate) async fn nonce(&self, account: Address) -> u64 {
        self.number("eth_getTransactionCount", json!([account, "pending"])).await
    }

    pub(crate) async fn mine(&self, blocks: u64) {
        self.rpc("hardhat_mine", json!([U64::from(blocks)])).await;
    }

    pub(crate) async fn automine(&self, on: bool) {
        self.rpc("evm_setAutomine", json!([on])).await;
    }

    pub(crate) async fn pass_time(&self, seconds: u64) {
        self.rpc("evm_increaseTime", json!([seconds])).await;
        self.mine(1).await;
    }

    /// Waits until this many transactions are in the pool.
    pub(crate) async fn pooled(&self, count: u64) {
        let size = async || {
            let status = self.rpc("txpool_status", json!([])).await;
            ["pending", "queued"]
                .map(|kind| serde_json::from_value::<U64>(status[kind].clone()).unwrap().to::<u64>())
                .iter()
                .sum::<u64>()
        };
        until("transactions in the pool", async || size().await >= count).await;
    }

    /// Does not wait.
    pub(crate) async fn post(&self, from: Address, to: Option<Address>, data: Bytes, value: U256, gas: u64) -> Value {
        let transaction = json!({ "from": from, "to": to, "data": data, "value": value, "gas": U64::from(gas) });
        self.rpc("eth_sendTransaction", json!([transaction])).await
    }

    pub(crate) async fn receipt(&self, hash: &Value) -> Value {
        until("a receipt", async || !self.rpc("eth_getTransactionReceipt", json!([hash])).await.is_null()).await;
        self.rpc("eth_getTransactionReceipt", json!([hash])).await
    }

    pub(crate) async fn pay(&self, from: Address, to: Address, data: Bytes, value: U256) -> bool {
        self.receipt(&self.post(from, Some(to), data, value, 12_000_000).await).await["status"] == "0x1"
    }

    pub(crate) async fn send(&self, from: Address, to: Address, data: Bytes) -> bool {
        self.pay(from, to, data, U256::ZERO).await
    }

    pub(crate) async fn deploy(&self, creation: Bytes) -> Address {
        self.deploy_from(DEPLOYER, creation).await
    }

    pub(crate) async fn deploy_from(&self, from: Address, creation: Bytes) -> Address {
        let receipt = self.receipt(&self.post(from, None, creation, U256::ZERO, 12_000_000).await).await;
        assert_eq!(receipt["status"], "0x1");
        serde_json::from_value(receipt["contractAddress"].clone()).unwrap()
    }

    /// `None` if it reverts.
    pub(crate) async fn word_for(&self, from: Address, to: Address, data: Bytes) -> Option<U256> {
        let answer =
            self.try_rpc("eth_call", json!([{ "from": from, "to": to, "data": data }, "latest"])).await.ok()?;
        Some(
            serde_json::from_value::<Bytes>(answer)
                .unwrap()
                .first_chunk::<32>()
                .map_or(U256::ZERO, |word| U256::from_be_bytes(*word)),
        )
    }

    pub(crate) async fn word(&self, to: Address, data: Bytes) -> Option<U256> {
        self.word_for(OUTSIDER, to, data).await
    }

    pub(crate) async fn logs(&self, signature: &str) -> Vec<Value> {
        let filter = json!({ "fromBlock": "0x0", "topics": [alloy_primitives::keccak256(signature)] });
        serde_json::from_value(self.rpc("eth_getLogs", json!([filter])).await).unwrap()
    }

    /// How many times the proxy has been upgraded since it was created.
    pub(crate) async fn upgrades(&self, proxy: Address) -> usize {
        self.logs("Upgraded(address)").await.iter().filter(|log| log["address"] == json!(proxy)).count() - 1
    }
}
