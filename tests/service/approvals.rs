//! A chain that is not local: a fork of the private anvil.

use salve_chain::{Approval, Key};
use salve_exec::{Anvil, AnvilOptions};
use serde_json::{Value, json};

use super::rig::*;
use crate::support::{Scratch, until};

const SETTINGS: &str = r#"
[heal]
external = false

[approvals.approvers]
first = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
second = "0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC"
"#;

fn fork_of(origin: &Node) -> (Anvil, Node) {
    let anvil = Anvil::start(AnvilOptions { port: 0, args: vec!["--fork-url".into(), origin.url.clone()] }).unwrap();
    let node = Node::at(anvil.url());
    (anvil, node)
}

fn signature(server: &Server, id: &str, action: &str, key: &str) -> Value {
    let asked: Approval =
        serde_json::from_value(server.get(&format!("/pipeline/{id}/approval?action={action}")).1).unwrap();
    Key::from_hex(key).unwrap().sign(&asked).into()
}

#[test]
fn nothing_is_sent_until_two_approvers_have_signed_this_very_upgrade() {
    let (origin_scratch, scratch) = (Scratch::new(), Scratch::with(&[("salve.toml", SETTINGS)]));
    let (_origin_server, origin) = Server::dev(&origin_scratch);
    let (_anvil, node) = fork_of(&origin);
    let (sent, old) = (node.sent(), node.implementation());
    let command = Server::serve_command(&scratch).env("RPC_URL", &node.url).env("PRIVATE_KEY", KEYS[0]);
    let server = Server::start_serve(&command);

    let rejected = server.heal(&patch_request());
    let pipeline = server.reach(&rejected, "awaiting_approval");
    assert_eq!(pipeline["approval"]["typed_data"]["message"]["evidenceHash"], pipeline["evidence_hash"]);
    let for_another_pipeline = signature(&server, &rejected, "upgrade", KEYS[2]);
    let [approver_1, approver_2] = [1, 2].map(|key| signature(&server, &rejected, "reject", KEYS[key]));
    let (_, reply) = server.control(&rejected, "reject", &json!({"approver_1": approver_1, "approver_2": approver_2}));
    assert_eq!(reply["status"], "unhealed", "{reply}");

    let id = server.heal(&patch_request());
    server.reach(&id, "awaiting_approval");
    assert!(text(&server.get(&format!("/pipeline/{id}/approval")).1["diff"]).contains("balances[msg.sender] = 0;"));
    let first = signature(&server, &id, "upgrade", KEYS[1]);
    for second in [
        first.clone(),
        for_another_pipeline,
        signature(&server, &id, "pause", KEYS[2]),
        signature(&server, &id, "upgrade", KEYS[0]),
        json!("second"),
        json!("bob@example.com"),
    ] {
        assert_eq!(
            server.control(&id, "approve", &json!({"approver_1": first, "approver_2": second})).0,
            403,
            "{second}"
        );
    }
    for _ in 0..2 {
        assert_eq!(server.control(&id, "approve", &json!({"approver_1": first})).0, 202);
    }

    // The one signature outlives a `kill -9`, and is still not enough.
    drop(server);
    let server = Server::start_serve(&command);
    assert_eq!(server.reach(&id, "awaiting_approval")["approval"]["signed_by"], json!(["first"]));
    assert_eq!((node.sent(), node.implementation()), (sent, old.clone()));

    let second = json!({"approver_1": signature(&server, &id, "upgrade", KEYS[2])});
    assert_eq!(server.control(&id, "approve", &second).0, 200);
    server.reach(&id, "monitoring");
    assert_ne!(node.implementation(), old);
    assert_eq!(server.control(&id, "approve", &second).0, 409);
    assert!(!server.process.output().contains(&KEYS[0][2..]));
}

#[test]
fn heal_on_the_command_line_waits_for_approvers_too() {
    let origin_scratch = Scratch::new();
    let scratch =
        Scratch::with(&[("salve.toml", SETTINGS), ("VulnerableVault.sol", VAULT), ("new/Fixed.sol", &fixed_vault())]);
    let (_origin_server, origin) = Server::dev(&origin_scratch);
    let (_anvil, node) = fork_of(&origin);
    let (sent, old) = (node.sent(), node.implementation());
    let heal = scratch.command(&["heal", "VulnerableVault.sol", "--patch", "new/Fixed.sol", "--address", PROXY]);
    let mut heal = Process::start(&heal.env("RPC_URL", &node.url).env("PRIVATE_KEY", KEYS[0]));
    let [token, id, url] = ["SALVE_TOKEN=", "salve approve", "--server"].map(|before| heal.word_after(before));

    for key in &KEYS[1..] {
        assert_eq!(node.sent(), sent);
        let approve = scratch.command(&["approve", &id, "--server", &url, "--yes"]);
        let signed = approve.env("SALVE_TOKEN", &token).env("APPROVER_KEY", key).run().unwrap();
        assert!(signed.status.success(), "{}", signed.failure());
    }

    heal.word_after("; watching");
    assert_ne!(node.implementation(), old);
    assert_eq!(heal.terminate().code(), Some(2));
    heal.word_after("run the same command again");
}

#[test]
fn a_server_with_no_key_prepares_the_upgrade_and_the_rollback_and_follows_them() {
    let (origin_scratch, scratch) = (Scratch::new(), Scratch::with(&[("salve.toml", SETTINGS)]));
    let (_origin_server, node) = Server::dev(&origin_scratch);
    let old = node.implementation();
    let server = Server::start_serve(&Server::serve_command(&scratch).env("RPC_URL", &node.url));
    let run_as_authority = |handover: &Value| {
        for batch in handover["batches"].as_array().unwrap() {
            for call in batch["calls"].as_array().unwrap() {
                let call = json!({"from": batch["from"], "to": call["to"], "data": call["data"]});
                assert_eq!(node.rpc("eth_sendTransactionSync", json!([call]))["status"], "0x1");
            }
        }
    };

    let id = server.heal(&patch_request());
    run_as_authority(&server.reach(&id, "awaiting_approval")["handover"]);
    until("the watch", || (server.pipeline(&id)["status"] == "monitoring").then_some(()));
    assert_ne!(node.implementation(), old);

    let [approver_1, approver_2] = [1, 2].map(|key| signature(&server, &id, "rollback", KEYS[key]));
    let (code, reply) =
        server.control(&id, "force-rollback", &json!({"approver_1": approver_1, "approver_2": approver_2}));
    assert_eq!((code, text(&reply["status"])), (202, "monitoring"), "{reply}");
    run_as_authority(&reply["handover"]);

    let pipeline = server.reach(&id, "rolled_back");
    assert_eq!(pipeline["recoveries"][0]["ordered_by"], json!(["first", "second"]));
    assert!(pipeline["handover"].is_null());
    assert_eq!(node.implementation(), old);
}
