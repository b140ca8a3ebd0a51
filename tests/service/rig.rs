//! A running server, its node, and the vault that most tests heal.

use std::{
    io::{BufRead, BufReader, Read},
    net::{Ipv4Addr, TcpListener},
    process::ExitStatus,
    sync::{Arc, Mutex},
    thread,
};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder, Response},
};
use rustix::process::{Pid, Signal, kill_process};
use salve_exec::{Program, Running};
use serde_json::{Value, json};

use crate::support::{Scratch, until};

pub(super) const VAULT: &str = include_str!("../../contracts/VulnerableVault.sol");
pub(super) const PROXY: &str = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
/// Of anvil's first three accounts.
pub(super) const KEYS: [&str; 3] = [
    "0xac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80",
    "0x59c6995e998f97a5a0044966f0945389dc9e86dae88c7a8412f4603b6b78690d",
    "0x5de4111afa1a4b94908f83103eb1f1706367c2e68ca870fc3fb9a804cdab365a",
];
pub(super) const TOKEN: &str = "an-operator's-test-token";
pub(super) const HARMLESS: &str = "pragma solidity ^0.8.20;\ncontract Notes { string public note; }\n";
const IMPLEMENTATION_SLOT: &str = "0x360894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc";

/// The vault, with its balance cleared before it pays.
pub(super) fn fixed_vault() -> String {
    let clearing = "        balances[msg.sender] = 0;\n";
    VAULT.replace(clearing, "").replace("        (bool paid,)", &format!("{clearing}        (bool paid,)"))
}

/// A request with a person's patch: one candidate costs a third of three.
pub(super) fn patch_request() -> Value {
    let patch = json!({"VulnerableVault.sol": fixed_vault()});
    json!({"contract_source": VAULT, "contract_address": PROXY, "patched_sources": patch})
}

pub(super) fn both() -> Value {
    json!({"approver_1": "alice@example.com", "approver_2": "bob@example.com"})
}

pub(super) fn client() -> Client {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(None).build().unwrap()
}

/// Serves `router` on loopback for the rest of the tests, and returns its URL.
pub(super) fn mock(router: axum::Router) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let serving = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await };
    thread::spawn(move || runtime.block_on(serving));
    url
}

/// A started program, with all that it has printed so far.
pub(super) struct Process {
    pub(super) running: Running,
    output: Arc<Mutex<String>>,
}

impl Process {
    pub(super) fn start(program: &Program) -> Self {
        let (mut running, output) = (program.spawn().unwrap(), Arc::<Mutex<String>>::default());
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(running.stdout.take().unwrap()), Box::new(running.stderr.take().unwrap())];
        for pipe in pipes {
            let output = Arc::clone(&output);
            let lines = BufReader::new(pipe).lines().map_while(Result::ok);
            thread::spawn(move || lines.for_each(|line| output.lock().unwrap().push_str(&(line + "\n"))));
        }
        Self { running, output }
    }

    pub(super) fn output(&self) -> String {
        self.output.lock().unwrap().clone()
    }

    /// Waits for `before` to be printed, and returns the word after it.
    pub(super) fn word_after(&mut self, before: &str) -> String {
        until(before, || {
            let output = self.output();
            let word = output.split_once(before).and_then(|(_, rest)| rest.trim_start().split([' ', '"', '\n']).next());
            assert!(word.is_some() || self.running.exit_status().unwrap().is_none(), "it ended:\n{}", self.output());
            word.map(str::to_owned)
        })
    }

    pub(super) fn terminate(&mut self) -> ExitStatus {
        kill_process(Pid::from_raw(self.running.id() as i32).unwrap(), Signal::TERM).unwrap();
        self.running.wait().unwrap()
    }
}

/// Dropping it is a `kill -9`.
pub(super) struct Server {
    pub(super) process: Process,
    pub(super) url: String,
    client: Client,
}

impl Server {
    /// `salve dev`, with `more` arguments. Outside analysers are off, so that every machine runs the same.
    pub(super) fn dev_command(scratch: &Scratch, more: &[&str]) -> Program {
        Self::command(scratch, &["dev", "--port", "0", "--chain-port", "0"]).args(more)
    }

    pub(super) fn serve_command(scratch: &Scratch) -> Program {
        Self::command(scratch, &["serve", "--port", "0"]).env("SALVE_TOKEN", TOKEN)
    }

    fn command(scratch: &Scratch, args: &[&str]) -> Program {
        if !scratch.path().join("salve.toml").exists() {
            scratch.write("salve.toml", "[heal]\nexternal = false\n");
        }
        scratch.command(args).args(["--data-dir", "data"])
    }

    /// With its private anvil and the demo vault.
    pub(super) fn dev(scratch: &Scratch) -> (Self, Node) {
        let mut server = Self::start_dev(&Self::dev_command(scratch, &[]));
        let node = Node::at(server.process.word_after("\nchain "));
        (server, node)
    }

    pub(super) fn start_dev(command: &Program) -> Self {
        let mut process = Process::start(command);
        Self { url: process.word_after("dashboard and API"), process, client: client() }
    }

    pub(super) fn start_serve(command: &Program) -> Self {
        let mut process = Process::start(command);
        Self { url: format!("http://{}", process.word_after("\"address\":\"")), process, client: client() }
    }

    /// With no credential.
    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub(super) fn get(&self, path: &str) -> (u16, Value) {
        answer(self.request(Method::GET, path).bearer_auth(TOKEN))
    }

    pub(super) fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        answer(self.request(Method::POST, path).bearer_auth(TOKEN).json(body))
    }

    pub(super) fn control(&self, id: &str, action: &str, approvers: &Value) -> (u16, Value) {
        self.post(&format!("/pipeline/{id}/{action}"), approvers)
    }

    pub(super) fn heal(&self, request: &Value) -> String {
        let (code, started) = self.post("/heal", request);
        assert_eq!((code, &started["status"]), (200, &json!("started")), "{started}");
        started["pipeline_id"].as_str().unwrap().to_owned()
    }

    pub(super) fn pipeline(&self, id: &str) -> Value {
        self.get(&format!("/pipeline/{id}")).1
    }

    /// Waits for a status, and fails at once if the pipeline ends in another.
    pub(super) fn reach(&self, id: &str, status: &str) -> Value {
        until(status, || {
            let pipeline = self.pipeline(id);
            let now = pipeline["status"].as_str().unwrap();
            let may_go_on = ["running", "paused", "monitoring"].contains(&now);
            assert!(now == status || may_go_on, "{now}, not {status}: {}", pipeline["reason"]);
            (now == status).then_some(pipeline)
        })
    }

    /// The reason for which a request's pipeline fails.
    pub(super) fn failure(&self, request: &Value) -> String {
        self.reach(&self.heal(request), "failed")["reason"].as_str().unwrap().to_owned()
    }

    pub(super) fn stream(&self, id: &str, after: u64) -> Response {
        let request = self.request(Method::GET, &format!("/pipeline/{id}/stream"));
        request.bearer_auth(TOKEN).header("last-event-id", after).send().unwrap()
    }
}

pub(super) fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.json().unwrap_or_default())
}

pub(super) fn events(stream: Response) -> impl Iterator<Item = Value> {
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    lines.filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data:")?).unwrap()))
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

pub(super) struct Node {
    pub(super) url: String,
    client: Client,
}

impl Node {
    pub(super) fn at(url: String) -> Self {
        Self { url, client: client() }
    }

    pub(super) fn rpc(&self, method: &str, params: Value) -> Value {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let mut reply = answer(self.client.post(&self.url).json(&call)).1;
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    pub(super) fn implementation(&self) -> String {
        format!("0x{}", &text(&self.rpc("eth_getStorageAt", json!([PROXY, IMPLEMENTATION_SLOT, "latest"])))[26..])
    }

    pub(super) fn height(&self) -> u64 {
        u64::from_str_radix(&text(&self.rpc("eth_blockNumber", json!([])))[2..], 16).unwrap()
    }

    pub(super) fn mine(&self, blocks: u64) {
        self.rpc("anvil_mine", json!([format!("{blocks:#x}")]));
    }

    /// Transactions from salve's key, those that wait included.
    pub(super) fn sent(&self) -> Value {
        self.rpc("eth_getTransactionCount", json!([self.rpc("eth_accounts", json!([]))[0], "pending"]))
    }

    /// Whether a saver's deposit of one ether goes through.
    pub(super) fn deposit(&self) -> bool {
        let saver = self.rpc("eth_accounts", json!([]))[9].take();
        let call =
            json!({"from": saver, "to": PROXY, "data": "0xd0e30db0", "value": "0xde0b6b3a7640000", "gas": "0x80000"});
        self.rpc("eth_sendTransactionSync", json!([call]))["status"] == "0x1"
    }

    /// How often the proxy's implementation was set, its deployment included.
    pub(super) fn upgrades(&self) -> usize {
        let topic = alloy_primitives::keccak256("Upgraded(address)");
        let logs = self.rpc("eth_getLogs", json!([{"address": PROXY, "fromBlock": "0x0", "topics": [topic]}]));
        logs.as_array().unwrap().len()
    }
}
