//! The engines beside the rules: the knowledge base, the witness search, Slither, Mythril and a model.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::mpsc,
};

use axum::{Json, Router, http::StatusCode, routing::post};
use salve_exec::tools;
use serde_json::json;

use super::*;

fn engine<'a>(report: &'a Value, name: &str) -> &'a Value {
    list(report, "lanes").iter().find(|lane| lane["engine"] == name).unwrap_or_else(|| panic!("no {name} in {report}"))
}

/// A deep scan in which `tool` is the only outside program, and has this many seconds.
fn deep(scratch: &Scratch, tool: &str, program: &Path, seconds: u32) -> Ran {
    let [slither, mythril] = if tool == "slither" { [seconds, 0] } else { [0, seconds] };
    scratch.write("salve.toml", format!("[scan]\nslither_seconds = {slither}\nmythril_seconds = {mythril}\n"));
    let command = scratch.command(&["scan", "--deep", "--format", "json"]);
    command.env(format!("SALVE_{}", tool.to_uppercase()), program).run().unwrap().into()
}

fn installed(tool: &str, package: &str) -> PathBuf {
    let variable = format!("SALVE_{}", tool.to_uppercase());
    tools::find(tool).unwrap_or_else(|| panic!("`pip install {package}`, then put `{tool}` on PATH or in {variable}"))
}

fn stand_in(scratch: &Scratch, script: &str) -> PathBuf {
    let path = scratch.write("stand-in", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn a_renamed_copy_of_a_known_bug_is_found() {
    let known = SOUND.replace("= value;", "= value * block.chainid; if (value > 9) { delete note[address(this)]; }");
    let copy = known.replace("note", "memo").replace("write", "store").replace("value", "amount");
    let scratch = Scratch::with(&[("Known.sol", &known), ("src/Copy.sol", &copy), ("src/Other.sol", SOUND)]);
    let add = ["kb", "add", "Known.sol", "--function", "write", "--class", "logic", "--title", "our incident"];
    assert_eq!(scratch.salve(&add).code, 0);

    let report = scan(&scratch, &["src"]).json();
    let alike: Vec<_> = list(&report, "findings").iter().filter(|it| it["rule"] == "known-bug").collect();
    let [found] = alike[..] else { panic!("{report}") };
    assert_eq!([&found["function"], &found["severity"], &found["lanes"][0]], ["store", "low", "threat"]);
    assert!(found["message"].as_str().unwrap().ends_with("our incident"));
}

#[test]
fn a_witness_makes_a_finding_all_but_certain() {
    let scratch = Scratch::with(&[("Bank.sol", BANK)]);
    let plain = &scan(&scratch, &[]).json()["findings"][0];
    let shown = &scan(&scratch, &["--deep", "--no-external"]).json()["findings"][0];
    assert!(plain["witness"].is_null() && !list(&shown["witness"], "calls").is_empty(), "{shown}");
    assert!(list(shown, "lanes").contains(&json!("symbolic")));
    assert!(shown["confidence"].as_f64() > plain["confidence"].as_f64());
}

#[test]
fn slither_agrees_adds_and_survives_a_file_that_does_not_compile() {
    let scratch = Scratch::with(&[
        ("Bank.sol", &BANK.replacen("\n\n", "\n// →→→\n", 1).replace('\n', "\r\n")),
        ("Mistyped.sol", &SOUND.replace("= value", "= true")),
        ("Notes.sol", &SOUND.replace("{ note[", "{ require(value >= 0); note[")),
    ]);
    let ran = deep(&scratch, "slither", &installed("slither", "slither-analyzer"), 600);
    let report = ran.json();
    assert_eq!(serious(&report), ["Bank.sol:9 reentrancy"]);
    let notes: Vec<_> = list(&report["findings"][0], "related").iter().map(|related| &related["note"]).collect();
    assert!(notes.contains(&&json!("also found by slither/reentrancy-eth")), "{report}");
    let alone = list(&report, "findings").iter().find(|it| it["rule"] == "slither/tautology").unwrap();
    assert_eq!((&alone["file"], &alone["line"], &alone["severity"]), (&json!("Notes.sol"), &json!(6), &json!("low")));

    let slither = engine(&report, "slither");
    assert_eq!((&slither["outcome"], ran.code), (&json!("failed"), 2));
    assert!(slither["detail"].as_str().unwrap().starts_with("Mistyped.sol: does not compile"), "{slither}");
}

#[test]
fn a_crash_or_a_time_out_is_never_clean() {
    let scratch = Scratch::with(&[("Notes.sol", SOUND)]);
    for (tool, name, script, seconds, outcome) in [
        ("slither", "slither", r#"echo '{"success": true, "error": null, "results": {}}'"#, 600, "ran"),
        ("slither", "slither", "exit 0", 600, "failed"),
        ("slither", "slither", r#"echo '{"success": false, "error": "Traceback", "results": {}}'"#, 600, "failed"),
        ("slither", "slither", "exec sleep 3600", 1, "timed-out"),
        ("myth", "mythril", r#"echo '{"success": true, "error": null, "issues": []}'"#, 600, "ran"),
        ("myth", "mythril", r#"echo '{"success": false, "error": "Solver", "issues": []}'"#, 600, "failed"),
        ("myth", "mythril", r#"sleep 1; echo '{"success": true, "error": null, "issues": []}'"#, 1, "timed-out"),
    ] {
        let ran = deep(&scratch, tool, &stand_in(&scratch, script), seconds);
        assert_eq!(engine(&ran.json(), name)["outcome"], outcome, "{script}");
        assert_eq!(ran.code, if outcome == "ran" { 0 } else { 2 }, "{script}");
    }
}

#[test]
#[ignore = "needs Mythril, which is a large install and takes a minute"]
fn mythril_agrees_on_the_right_line() {
    let scratch = Scratch::with(&[("Bank.sol", BANK)]);
    let report = deep(&scratch, "myth", &installed("myth", "mythril"), 600).json();
    assert_eq!(engine(&report, "mythril")["outcome"], "ran", "{report}");
    let related = list(&report["findings"][0], "related");
    assert!(related.iter().any(|it| it["note"] == "also found by mythril/SWC-107" && it["line"] == 9), "{report}");
}

/// Scans with a model that always gives this answer, and returns what the model was sent too.
fn reviewed(scratch: &Scratch, status: StatusCode, answer: &Value) -> (Ran, Vec<String>) {
    let message = json!({"role": "assistant", "content": answer.to_string()});
    let reply = json!({"model": "m", "choices": [{"index": 0, "finish_reason": "stop", "message": message}]});
    let (sender, requests) = mpsc::channel();
    let respond = move |body: String| async move {
        sender.send(body).unwrap();
        (status, Json(reply))
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, Router::new().route("/v1/chat/completions", post(respond))).into_future());

    let command = scratch.command(&["scan", "--format", "json", "--model", "compatible:m"]);
    (command.env("SALVE_MODEL_URL", url).run().unwrap().into(), requests.try_iter().collect())
}

#[test]
fn a_model_must_quote_real_code_and_stays_unsure_alone() {
    let scratch =
        Scratch::with(&[("Bank.sol", &BANK.replace("require(sent);", "require(sent); // selfdestruct(owner)"))]);
    let says = |class: &str, line: u32, code: &str| json!({"class": class, "severity": "high", "line": line, "code": code, "explanation": "because"});
    let answer = json!({"findings": [
        says("reentrancy", 11, "credit[msg.sender] = 0;"),
        says("logic", 7, "credit[msg.sender] += msg.value"),
        says("access-control", 10, "selfdestruct(owner)"),
        says("arithmetic", 400, "require(sent)"),
    ]});
    let (ran, requests) = reviewed(&scratch, StatusCode::OK, &answer);
    let report = ran.json();
    assert_eq!(serious(&report), ["Bank.sol:9 reentrancy", "Bank.sol:6 logic"]);
    assert!(list(&report["findings"][0], "lanes").contains(&json!("semantic")));
    assert!(report["findings"][1]["confidence"].as_f64() < Some(0.5));
    assert!(engine(&report, "model")["detail"].as_str().unwrap().contains("dropped 2 suggestions"));
    assert!(requests.len() == 1 && !requests[0].contains("selfdestruct"), "{requests:?}");

    let (ran, _) = reviewed(&scratch, StatusCode::UNAUTHORIZED, &Value::Null);
    assert_eq!((&engine(&ran.json(), "model")["outcome"], ran.code), (&json!("failed"), 2));
}
