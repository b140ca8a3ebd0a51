//! Each mistake gets its cause and a next step. Nothing is sent, and nothing is left running.

use std::net::{Ipv4Addr, TcpListener, TcpStream};

use reqwest::Method;
use salve_exec::{Anvil, AnvilOptions, Program};
use serde_json::json;

use super::rig::*;
use crate::support::{Ran, Scratch, until};

fn refusal(command: Program) -> String {
    let ran = Ran::from(command.run().unwrap());
    assert!(ran.code == 2 && !ran.stderr.contains("panicked"), "{ran:?}");
    ran.stderr
}

#[test]
fn bad_sources_and_addresses_fail_their_pipeline_and_send_nothing() {
    let scratch = Scratch::new();
    let on_disk = scratch.write("OnDisk.sol", HARMLESS);
    let (server, node) = Server::dev(&scratch);
    let sent = node.sent();
    let other = VAULT.replace("function _auth", "function extra() external pure {}\n    function _auth");

    for (source, address, cause) in [
        ("contract A { function ( }", None, "A.sol"),
        ("contract A { function ( }", Some(PROXY), "A.sol"),
        (&HARMLESS.replace("note;", "note = 1;"), None, "TypeError"),
        (&VAULT.replace("amount == 0", "amount == true"), Some(PROXY), "TypeError"),
        ("import \"./Gone.sol\";\ncontract A {}", None, "cannot find the import \"./Gone.sol\""),
        (&format!("import \"{}\";\ncontract A {{}}", on_disk.display()), None, "cannot find the import"),
        (&other, Some(PROXY), "not the live code"),
        (VAULT, Some("0x00000000000000000000000000000000000000aa"), "there is no contract at"),
    ] {
        let reason = server.failure(&json!({"contract_source": source, "contract_address": address}));
        assert!(reason.contains(cause), "{source}: {reason}");
    }

    let mut no_proxy = patch_request();
    no_proxy["contract_address"] = node.implementation().into();
    let pipeline = server.reach(&server.heal(&no_proxy), "failed");
    assert!(text(&pipeline["reason"]).contains("cannot be upgraded"), "{}", pipeline["reason"]);
    assert_eq!(pipeline["report"]["status"], "healed");

    let mut spoiled = patch_request();
    spoiled["patched_sources"]["VulnerableVault.sol"] =
        fixed_vault().replace("value: amount", "value: amount / 2").into();
    server.reach(&server.heal(&spoiled), "unhealed");

    let elsewhere = Scratch::new();
    let wrong_key = Server::dev_command(&elsewhere, &[]).env("RPC_URL", &node.url).env("PRIVATE_KEY", KEYS[1]);
    let wrong_key = Server::start_dev(&wrong_key);
    assert!(wrong_key.failure(&patch_request()).contains("may not upgrade"));
    assert_eq!(node.sent(), sent);

    // Not even a `kill -9` leaves the private anvil behind, and a node that is down fails the next pipeline.
    drop(server);
    until("anvil to end", || TcpStream::connect(node.url.trim_start_matches("http://")).err());
    assert!(wrong_key.failure(&patch_request()).contains("does not answer"));
}

#[test]
fn requests_past_a_limit_are_refused_and_not_stored() {
    let scratch = Scratch::new();
    let server = Server::start_serve(&Server::serve_command(&scratch));
    let post = || server.request(Method::POST, "/heal").bearer_auth(TOKEN);

    for ((code, reply), expected, cause) in [
        (server.post("/heal", &json!({"contract_source": " ".repeat(4 << 20)})), 413, "4 MiB"),
        (server.post("/heal", &json!({"contract_source": "{".repeat(500)})), 400, "200 deep"),
        (server.post("/heal", &json!({"contract_source": HARMLESS, "rpc_url": "mine"})), 422, "unknown field"),
        (server.post("/heal", &patch_request()), 400, "RPC_URL"),
        (answer(post().header("content-type", "application/json").body("{")), 400, "EOF"),
        (answer(post().body("{}")), 415, "Content-Type"),
        (server.get("/pipelines?limit=0"), 400, "from 1 to 500"),
        (server.get("/pipeline/unknown/stream"), 404, "no pipeline"),
        (server.control("unknown", "pause", &both()), 404, "no pipeline"),
    ] {
        assert!(code == expected && text(&reply["error"]).contains(cause), "{code} {reply}, not {expected} {cause}");
    }
    assert_eq!(server.get("/pipelines").1["pipelines"], json!([]));
}

#[test]
fn an_analysis_that_runs_out_of_memory_fails_alone() {
    let scratch = Scratch::with(&[("salve.toml", "[server]\nanalysis_memory_mb = 1\n")]);
    let server = Server::start_serve(&Server::serve_command(&scratch));

    let reason = server.failure(&json!({"contract_source": HARMLESS}));

    assert!(reason.contains("analysis_memory_mb"), "{reason}");
    assert_eq!(server.get("/health").0, 200);
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let scratch = Scratch::new();
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let in_use = format!("port {port} is in use");
    assert!(refusal(scratch.command(&["dev", "--port", &port])).contains(&in_use));
    assert!(refusal(scratch.command(&["dev", "--port", "0", "--chain-port", &port])).contains(&in_use));

    let dev = |url: &str| Server::dev_command(&scratch, &[]).env("RPC_URL", url).env("PRIVATE_KEY", KEYS[0]);
    let down = mock(axum::Router::new().fallback(async || axum::http::StatusCode::BAD_GATEWAY));
    let said = refusal(dev(&format!("{down}/v2/provider-secret")));
    assert!(said.contains("check RPC_URL") && !said.contains("provider-secret"), "{said}");

    let origin = Anvil::start(AnvilOptions::default()).unwrap();
    let fork = Anvil::start(AnvilOptions { port: 0, args: vec!["--fork-url".into(), origin.url()] }).unwrap();
    assert!(refusal(dev(&fork.url())).contains("use `salve serve`"));

    assert!(refusal(Server::serve_command(&scratch).env("SALVE_TOKEN", "short")).contains("at least 16"));
    assert!(refusal(scratch.command(&["worker"])).contains("REDIS_URL"));
    let _first = Server::start_serve(&Server::serve_command(&scratch));
    assert!(refusal(Server::serve_command(&scratch)).contains("another salve is using"));
}
