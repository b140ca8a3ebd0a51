//! The loop under `salve dev`.

use reqwest::Method;
use serde_json::{Value, json};

use super::rig::*;
use crate::support::{Scratch, until};

#[test]
fn the_vault_is_healed_watched_and_rolled_back_by_two_approvers() {
    let scratch = Scratch::new();
    let (server, node) = Server::dev(&scratch);
    assert!(node.deposit());
    let old = node.implementation();

    let id = server.heal(&json!({"contract_source": VAULT, "contract_address": PROXY, "tvl_estimate": 1000}));
    let early: Vec<Value> = events(server.stream(&id, 0)).take(3).collect();
    let rest = server.stream(&id, 3);
    let pipeline = server.reach(&id, "monitoring");
    assert_eq!(pipeline["report"]["findings"][0]["class"], "reentrancy");
    assert_eq!(pipeline["report"]["candidates"].as_array().unwrap().len(), 3);
    assert_eq!(pipeline["upgrade"]["previous"], old);
    assert_eq!(pipeline["upgrade"]["implementation"], node.implementation());

    // A second pipeline for the proxy waits its turn, and then finds that its source is no longer the live code.
    let second = server.heal(&patch_request());
    until("the second to wait", || text(&server.pipeline(&second)["reason"]).contains(&id).then_some(()));
    node.mine(100);
    let pipeline = server.reach(&id, "healed");
    assert!(pipeline["watch"]["samples"].as_array().unwrap().len() >= 100);
    assert!(pipeline["rewards"].as_object().unwrap().values().any(|reward| reward.as_f64() > Some(0.0)));
    assert!(text(&server.reach(&second, "failed")["reason"]).contains("not the live code"));

    let all: Vec<Value> = early.into_iter().chain(events(rest)).collect();
    assert!(all.iter().zip(1..).all(|(event, id)| event["id"] == id));
    for stage in ["inspect", "detect", "route", "patch", "verify", "rehearse", "upgrade", "monitor"] {
        assert!(all.iter().any(|event| event["stage"] == stage), "no event of {stage}");
    }
    assert_eq!(all.last().unwrap()["status"], "healed");
    assert_eq!(server.stream(&id, all.len() as u64).status(), 204);

    let twice = json!({"approver_1": "alice@example.com", "approver_2": " Alice@Example.com"});
    assert_eq!(server.control(&id, "force-rollback", &twice).0, 403);
    let stranger = json!({"approver_1": "alice@example.com", "approver_2": "eve@example.com"});
    assert_eq!(server.control(&id, "force-rollback", &stranger).0, 403);
    // Neither refusal has left Alice's signature behind.
    let (code, reply) = server.control(&id, "force-rollback", &json!({"approver_1": "bob@example.com"}));
    assert_eq!((code, &reply["signed_by"]), (202, &json!(["bob@example.com"])));
    assert_ne!(node.implementation(), old);

    let (code, reply) = server.control(&id, "force-rollback", &json!({"approver_1": "alice@example.com"}));
    assert_eq!((code, text(&reply["status"])), (200, "rolled_back"), "{reply}");
    assert!(text(&reply["message"]).contains("reopens reentrancy in VulnerableVault.withdraw"), "{reply}");
    assert_eq!(node.implementation(), old);
    assert_eq!(server.control(&id, "force-rollback", &both()).0, 409);

    let delete = |id: &str| answer(server.request(Method::DELETE, &format!("/pipeline/{id}"))).0;
    assert_eq!((delete(&id), delete(&id), server.get(&format!("/pipeline/{id}")).0), (204, 404, 404));
    let audit = server.get("/audit").1.to_string();
    assert!(audit.contains("signed by bob@example.com and alice@example.com") && audit.contains("rollback refused"));
}

#[test]
fn a_pause_holds_the_upgrade_and_never_the_watch() {
    let scratch = Scratch::new();
    let (server, node) = Server::dev(&scratch);
    let old = node.implementation();
    // A pipeline that waits for another's proxy cannot get ahead of its pause.
    let first = server.heal(&patch_request());
    server.reach(&first, "monitoring");
    let id = server.heal(&patch_request());
    assert_eq!(server.control(&id, "pause", &both()).1["status"], "paused");

    assert_eq!(server.control(&first, "pause", &both()).1["status"], "paused");
    node.mine(100);
    until("the watch to go on", || {
        (server.pipeline(&first)["watch"]["samples"].as_array()?.len() >= 100).then_some(())
    });
    assert_eq!(server.pipeline(&first)["status"], "paused");
    assert_eq!(server.control(&first, "force-rollback", &both()).1["status"], "rolled_back");

    let sent = node.sent();
    until("the patch", || server.pipeline(&id)["report"].as_object().map(drop));
    assert_eq!(answer(server.request(Method::DELETE, &format!("/pipeline/{id}"))).0, 409);
    assert_eq!((node.sent(), node.implementation()), (sent, old.clone()));
    assert_eq!(server.control(&id, "resume", &both()).0, 200);
    server.reach(&id, "monitoring");
    assert_eq!(server.control(&id, "reject", &both()).0, 409);

    // A freeze ends the watch. Each further one needs its own signatures, and makes its own transaction.
    let patched = node.implementation();
    for _ in 0..2 {
        assert_eq!(server.control(&id, "freeze", &both()).1["status"], "frozen");
        assert!(!node.deposit());
        assert_eq!(server.control(&id, "unfreeze", &both()).1["status"], "unproven");
        assert!(node.deposit());
        assert_eq!(node.implementation(), patched);
    }

    let upgrade = format!("0x4f1ef286{:0>64}{:064x}{:064x}", &old[2..], 0x40, 0);
    let owner = node.rpc("eth_accounts", json!([]))[0].take();
    node.rpc("eth_sendTransactionSync", json!([{"from": owner, "to": PROXY, "data": upgrade}]));
    assert_eq!(server.control(&first, "freeze", &both()).1["status"], "frozen");
    let (code, reply) = server.control(&id, "force-rollback", &both());
    assert!(code == 409 && text(&reply["error"]).contains("upgraded it since"), "{reply}");
    assert_eq!(server.get(&format!("/pipeline/{id}/approval?action=rollback")).1["signed_by"], json!([]));
}

#[test]
fn funds_that_leave_through_a_second_bug_freeze_the_contract() {
    let sweep =
        "function sweep() external { payable(msg.sender).transfer(address(this).balance); }\n    function _auth";
    let [vault, patch] = [VAULT, &fixed_vault()].map(|source| source.replace("function _auth", sweep));
    let scratch = Scratch::with(&[("Vault.sol", &vault)]);
    let mut server = Server::start_dev(&Server::dev_command(&scratch, &["--deploy", "Vault.sol"]));
    let node = Node::at(server.process.word_after("\nchain "));
    assert!(node.deposit());
    let mut request: Value = serde_json::from_str(&scratch.read("data/heal-request.json")).unwrap();
    request["patched_sources"] = json!({"Vault.sol": patch});
    let id = server.heal(&request);
    server.reach(&id, "monitoring");

    let (outsider, call) = (node.rpc("eth_accounts", json!([]))[8].take(), alloy_primitives::keccak256("sweep()"));
    node.rpc("eth_sendTransactionSync", json!([{"from": outsider, "to": PROXY, "data": call.to_string()[..10]}]));
    let pipeline = server.reach(&id, "frozen");

    assert_eq!(pipeline["recoveries"][0]["kind"], "freeze");
    assert_eq!(pipeline["recoveries"][0]["ordered_by"], json!([]));
    assert!(!node.deposit());

    // A new pipeline heals the frozen code, and its upgrade ends the freeze.
    request["sources"] = json!({"Vault.sol": patch});
    request["patched_sources"] = json!({"Vault.sol": patch.replace("sweep() external", "sweep() external onlyOwner")});
    server.reach(&server.heal(&request), "monitoring");
    assert!(node.deposit());
}

#[test]
fn the_request_that_deploy_prints_heals_a_project_with_remappings() {
    let vault = VAULT
        .replace("import {Own", "import {Fees} from \"fees/Fees.sol\";\nimport {Own")
        .replace("address initialOwner)", "address initialOwner, uint256 fee)")
        .replace("__Ownable_init(initialOwner);", "__Ownable_init(initialOwner);\n        Fees.check(fee);");
    let fees =
        "pragma solidity ^0.8.0;\nlibrary Fees { function check(uint256 fee) internal pure { require(fee == 30); } }";
    let scratch = Scratch::with(&[
        ("foundry.toml", "[profile.default]\nremappings = [\"fees/=lib/fees/src/\"]\noptimizer = true\n"),
        ("src/Vault.sol", &vault),
        ("lib/fees/src/Fees.sol", fees),
    ]);
    let refused: crate::support::Ran =
        Server::dev_command(&scratch, &["--deploy", "src/Vault.sol"]).run().unwrap().into();
    assert!(refused.code == 2 && refused.stderr.contains("--init-args"), "{refused:?}");

    let owner = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266";
    let server =
        Server::start_dev(&Server::dev_command(&scratch, &["--deploy", "src/Vault.sol", "--init-args", owner, "30"]));
    let request = serde_json::from_str(&scratch.read("data/heal-request.json")).unwrap();
    let pipeline = server.reach(&server.heal(&request), "monitoring");

    let edited = &pipeline["report"]["candidates"][0]["edits"][0]["file"];
    assert_eq!((text(&pipeline["contract_address"]), text(edited)), (&*PROXY.to_lowercase(), "src/Vault.sol"));
    assert!(server.process.output().contains("data/heal-request.json'"));
}

#[test]
fn the_child_reaches_a_named_model_only_through_the_server() {
    let (sender, requests) = std::sync::mpsc::channel();
    let model = mock(axum::Router::new().fallback(async move |headers: axum::http::HeaderMap, body: String| {
        sender.send((headers["authorization"].clone(), body)).unwrap();
        let message = json!({"role": "assistant", "content": "{\"findings\": []}"});
        axum::Json(json!({"model": "m", "choices": [{"index": 0, "finish_reason": "stop", "message": message}]}))
    }));
    let settings = format!("[model]\nname = \"compatible:m\"\nbase_url = \"{model}/v1\"\n");
    let scratch = Scratch::with(&[("salve.toml", &settings)]);
    let server = Server::start_serve(&Server::serve_command(&scratch).env("SALVE_MODEL_KEY", "the-model-key"));

    let source = HARMLESS.replace("note;", "note; function write(string calldata text) external { note = text; }");
    let pipeline = server.reach(&server.heal(&json!({"contract_source": source, "tvl_estimate": 1e6})), "clean");

    let mut lanes = pipeline["report"]["lanes"].as_array().unwrap().iter();
    assert!(lanes.any(|lane| lane["engine"] == "model" && lane["outcome"] == "ran"), "{}", pipeline["report"]);
    let (authorization, body) = requests.try_recv().unwrap();
    assert!(authorization == "Bearer the-model-key" && body.contains("function write"));
}
