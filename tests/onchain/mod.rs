//! `salve watch`, `freeze`, `unfreeze` and `approve`, on a real anvil.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
};

use alloy::sol_types::{SolCall, SolValue};
use alloy_primitives::{Address, Bytes, U256};
use salve_chain::{Call, Chain, Connection, Key};
use salve_exec::{Anvil, AnvilOptions, Program};
use salve_solidity::{compile::compile, project::Project};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::{Ran, Scratch, repository};

const OWNER: &str = "ac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80";
const APPROVERS: [&str; 2] = [
    "59c6995e998f97a5a0044966f0945389dc9e86dae88c7a8412f4603b6b78690d",
    "5de4111afa1a4b94908f83103eb1f1706367c2e68ca870fc3fb9a804cdab365a",
];

alloy::sol! {
    function initialize(address owner);
    function deposit();
    function withdraw();
    function balances(address account);
    function upgradeToAndCall(address implementation, bytes data);
}

fn vulnerable() -> String {
    fs::read_to_string(repository().join("contracts/VulnerableVault.sol")).unwrap().replace("\r\n", "\n")
}

fn clean() -> String {
    let effect = "        balances[msg.sender] = 0;\n";
    vulnerable().replace(effect, "").replace("        (bool paid,)", &format!("{effect}        (bool paid,)"))
}

fn stuck() -> String {
    clean().replace("amount == 0", "amount != 0")
}

/// A vault with one ether in it, whose source is in `Vault.sol`.
struct Live {
    scratch: Scratch,
    runtime: Runtime,
    chain: Chain,
    proxy: Address,
    anvil: Anvil,
}

impl Live {
    fn new(source: &str) -> Self {
        let (scratch, runtime) = (Scratch::with(&[("Vault.sol", source)]), Runtime::new().unwrap());
        let anvil = Anvil::start(AnvilOptions::default()).unwrap();
        let chain = runtime.block_on(connect(&anvil, &scratch));
        let initialize = initializeCall { owner: chain.sender().unwrap() }.abi_encode();
        let proxy = runtime.block_on(chain.deploy_behind_proxy(creation(source), initialize.into())).unwrap();
        let live = Self { scratch, runtime, chain, proxy, anvil };
        assert!(live.send(&depositCall {}, U256::from(10u64.pow(18))));
        live
    }

    fn send(&self, call: &impl SolCall, value: U256) -> bool {
        self.runtime
            .block_on(self.chain.transact(Call { to: self.proxy, data: call.abi_encode().into(), value }))
            .is_ok()
    }

    fn rpc(&self, method: &str, params: Value) -> Value {
        self.runtime.block_on(self.chain.request(method, params)).unwrap()
    }

    fn upgrade(&self, source: &str) {
        let implementation = self.runtime.block_on(self.chain.deploy(creation(source))).unwrap();
        assert!(self.send(&upgradeToAndCallCall { implementation, data: Bytes::new() }, U256::ZERO));
    }

    fn implementation(&self) -> Address {
        self.runtime.block_on(self.chain.inspect(self.proxy)).unwrap().implementation
    }

    fn command(&self, name: &str, args: &[&str]) -> Program {
        let command = self.scratch.command(&[name, &self.proxy.to_string(), "--format", "json"]).args(args);
        command.env("SALVE_DATA_DIR", "data").env("RPC_URL", self.anvil.url()).env("PRIVATE_KEY", OWNER)
    }

    fn salve(&self, name: &str, args: &[&str]) -> Ran {
        self.command(name, args).run().unwrap().into()
    }
}

async fn connect(anvil: &Anvil, scratch: &Scratch) -> Chain {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let (key, journal) = (Some(Key::from_hex(OWNER).unwrap()), scratch.path().join("test.db"));
    Chain::connect(Connection {
        rpc_url: anvil.url().into(),
        key,
        private_url: None,
        journal,
        config: Default::default(),
    })
    .await
    .unwrap()
}

fn creation(source: &str) -> Bytes {
    let project = Project::from_sources([("Vault.sol".into(), source.into())].into(), None).unwrap();
    compile(&project, "Vault.sol").unwrap().artifact("VulnerableVault").unwrap().creation.bytes.clone()
}

#[track_caller]
fn expect(ran: &Ran, code: i32, status: &str) {
    assert_eq!((ran.code, ran.json()["status"].as_str()), (code, Some(status)), "{ran:?}");
}

#[test]
fn a_watch_started_ahead_of_a_bad_upgrade_over_clean_code_rolls_it_back() {
    let live = Live::new(&clean());
    let before = live.implementation();
    let mut watch = live.command("watch", &["--source", "Vault.sol"]).spawn().unwrap();
    let mut progress = BufReader::new(watch.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(progress.any(|line| line.contains("watching")));
    live.upgrade(&stuck());

    let (mut stdout, mut report) = (watch.stdout.take().unwrap(), String::new());
    watch.within(std::time::Duration::from_secs(300), || stdout.read_to_string(&mut report)).unwrap().unwrap();
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!((&report["status"], &report["harm"]["kind"]), (&json!("rolled_back"), &json!("withdrawal")));
    assert_eq!((watch.wait().unwrap().code(), live.implementation()), (Some(1), before));
    assert!(live.send(&withdrawCall {}, U256::ZERO));
}

#[test]
fn a_bad_upgrade_over_vulnerable_code_is_frozen_and_can_be_unfrozen() {
    let live = Live::new(&vulnerable());
    let before = live.implementation();
    live.upgrade(&stuck());
    expect(&live.salve("watch", &["--source", "Vault.sol"]), 1, "frozen");
    let view = balancesCall { account: live.chain.sender().unwrap() }.abi_encode();
    let answer = live.rpc("eth_call", json!([{ "to": live.proxy, "data": Bytes::from(view) }, "latest"]));
    assert_eq!(answer, json!(Bytes::from(10u64.pow(18).abi_encode())));
    assert!(!live.send(&depositCall {}, U256::ONE));

    expect(&live.salve("unfreeze", &["--to", &before.to_string()]), 0, "unfrozen");
    assert!(live.send(&withdrawCall {}, U256::ZERO));
}

#[test]
fn a_killed_watch_goes_on_from_its_last_block() {
    let live = Live::new(&vulnerable());
    live.upgrade(&clean());
    let mut watch = live.command("watch", &["--blocks", "60"]).spawn().unwrap();
    let mut progress = BufReader::new(watch.stderr.take().unwrap()).lines().map(Result::unwrap);
    live.rpc("anvil_mine", json!([30]));
    assert!(progress.any(|line| line.contains("transactions seen")));
    watch.kill();
    watch.wait().unwrap();

    assert!(live.send(&withdrawCall {}, U256::ZERO));
    live.rpc("anvil_mine", json!([200]));
    let ran = live.salve("watch", &[]);
    expect(&ran, 0, "clean");
    assert_eq!((&ran.json()["blocks"], &ran.json()["transactions"]), (&json!(60), &json!(2)));
}

#[test]
fn a_freeze_on_a_fork_waits_for_two_approvers() {
    let mut live = Live::new(&vulnerable());
    let args = ["--fork-url", &live.anvil.url(), "--no-storage-caching"].map(Into::into).into();
    let _origin = std::mem::replace(&mut live.anvil, Anvil::start(AnvilOptions { port: 0, args }).unwrap());
    live.chain = live.runtime.block_on(connect(&live.anvil, &live.scratch));
    let before = live.implementation();
    let unconfigured = live.salve("freeze", &[]);
    assert!(unconfigured.code == 2 && unconfigured.stderr.contains("needs 2 approvers"), "{unconfigured:?}");

    let [alice, bob] = APPROVERS.map(|key| Key::from_hex(key).unwrap().address());
    let settings =
        format!("[chain]\nconfirmations = 0\n[approvals]\napprovers = {{ alice = \"{alice}\", bob = \"{bob}\" }}\n");
    live.scratch.write("salve.toml", settings);
    let asked = live.salve("freeze", &[]);
    expect(&asked, 1, "awaiting_approval");
    let file = asked.json()["file"].as_str().unwrap().to_owned();
    let approve = |key: &str, args: &[&str]| -> Ran {
        live.scratch.command(&["approve", &file]).args(args).env("APPROVER_KEY", key).run().unwrap().into()
    };
    let unasked = approve(APPROVERS[0], &[]);
    assert!(
        unasked.code == 2 && unasked.stdout.is_empty() && unasked.stderr.contains(&live.proxy.to_string()),
        "{unasked:?}"
    );
    let first = approve(APPROVERS[0], &["--yes"]).stdout;
    expect(&live.salve("freeze", &["--signature", &first, "--signature", &first]), 1, "awaiting_approval");
    assert_eq!(live.implementation(), before);

    let by_wallet = live.rpc("eth_signTypedData_v4", json!([bob, approve("", &["--typed-data"]).json()]));
    let second = approve("", &["--signature", by_wallet.as_str().unwrap()]);
    assert!(second.stderr.contains(&format!("Signed by {bob}")), "{second:?}");
    expect(&live.salve("freeze", &["--signature", &second.stdout]), 0, "frozen");
    assert_ne!(live.implementation(), before);
    assert_eq!(live.salve("unfreeze", &["--to", &before.to_string(), "--signature", &first]).code, 2);
}

#[test]
fn bad_input_gets_its_cause_and_nothing_is_sent() {
    let live = Live::new(&vulnerable());
    let (implementation, height) = (live.implementation().to_string(), live.rpc("eth_blockNumber", json!([])));
    live.scratch.write("Other.sol", "pragma solidity ^0.8.0; contract Other { function other() external {} }");
    live.scratch.write("permit.json", r#"{"primaryType": "Permit", "domain": {"chainId": 1}, "message": {}}"#);
    let on = |address: &str| {
        live.scratch
            .command(&["freeze", address, "--data-dir", "data"])
            .env("RPC_URL", live.anvil.url())
            .env("PRIVATE_KEY", OWNER)
    };
    let cases = [
        (on("0x1234"), "40 hex digits"),
        (on(&live.proxy.to_string().replace("Fb", "fB")), "checksum"),
        (on(&Address::repeat_byte(7).to_string()), "there is no contract"),
        (on(&implementation), "cannot be upgraded"),
        (live.command("freeze", &[]).env("PRIVATE_KEY", APPROVERS[0]), "may not upgrade"),
        (live.command("freeze", &[]).env("PRIVATE_KEY", &OWNER[1..]), "not 64 hex digits"),
        (live.command("freeze", &[]).env("RPC_URL", ""), "RPC_URL is not set"),
        (live.command("watch", &["--source", "Other.sol"]), "the source is not the live code"),
        (live.command("watch", &["--blocks", "0"]), "at least 1"),
        (
            live.scratch.command(&["approve", "permit.json", "--yes"]).env("APPROVER_KEY", APPROVERS[0]),
            "not a salve approval",
        ),
    ];
    for (command, cause) in cases {
        let ran: Ran = command.run().unwrap().into();
        assert!(ran.code == 2 && ran.stderr.contains(cause) && !ran.stderr.contains(&OWNER[1..20]), "{cause}: {ran:?}");
    }
    assert_eq!(live.rpc("eth_blockNumber", json!([])), height);
}
