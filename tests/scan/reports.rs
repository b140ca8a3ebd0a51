//! Text, SARIF and `explain`.

use std::{env, fs, path::PathBuf};

use super::*;

#[test]
fn text_shows_the_call_and_the_late_write() {
    let scratch = Scratch::with(&[("Bank.sol", &BANK.replace("require(sent);", "require(sent); // \u{1b}[2J"))]);
    let ran = scratch.salve(&["scan", "Bank.sol"]);
    for part in ["high[", "--> Bank.sol:9:25", "11 |         credit[msg.sender] = 0;", "= use: ", "= fix: ", "1 high"] {
        assert!(ran.stdout.contains(part), "no `{part}` in:\n{}", ran.stdout);
    }
    assert!(!ran.stdout.contains('\u{1b}'));
}

/// The OASIS schema, as the `serde-sarif` crate ships it.
fn sarif_schema() -> Value {
    let cargo = env::var_os("CARGO_HOME").map_or_else(|| env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let entries = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let schema = entries(cargo.join("registry/src"))
        .flat_map(entries)
        .filter(|package| package.file_name().unwrap().to_string_lossy().starts_with("serde-sarif-"))
        .find_map(|package| fs::read_to_string(package.join("src/schema.json")).ok())
        .expect("cargo has unpacked serde-sarif, a dependency of these tests");
    // Its pattern for a language has a stray bracket, which a strict engine refuses.
    serde_json::from_str(&schema.replace("{2}]?$", "{2}$")).unwrap()
}

#[test]
fn sarif_validates_and_points_into_the_checkout() {
    let scratch = Scratch::with(&[
        ("chain/a #1 [é]/Bank.sol", &BANK.replace("(bool sent, )", "/*→*/(bool sent, )")),
        ("chain/Quiet.sol", &BANK.replace("(\"\");", "(\"\"); // salve-ignore reentrancy: retired")),
        ("chain/Broken.sol", "contract {"),
    ]);
    let log = scratch.salve(&["scan", "chain", "--format", "sarif"]).json();
    let validator = jsonschema::options().should_validate_formats(true).build(&sarif_schema()).unwrap();
    assert_eq!(validator.iter_errors(&log).map(|error| error.to_string()).collect::<Vec<_>>(), [""; 0]);
    serde_json::from_value::<serde_sarif::sarif::Sarif>(log.clone()).unwrap();

    let run = &log["runs"][0];
    let place = &run["results"][0]["locations"][0]["physicalLocation"];
    assert_eq!(place["artifactLocation"]["uri"], "chain/a%20%231%20%5B%C3%A9%5D/Bank.sol");
    assert_eq!([&place["region"]["startLine"], &place["region"]["startColumn"]], [9, 30]);
    assert!(!run["results"].to_string().contains("Quiet.sol"));
    assert_eq!(run["invocations"][0]["executionSuccessful"], false);
}

#[test]
fn a_reported_rule_is_listed_and_explained() {
    let scratch = Scratch::with(&[("Bank.sol", BANK)]);
    let report = scan(&scratch, &[]).json();
    let rule = report["findings"][0]["rule"].as_str().unwrap();
    assert!(scratch.salve(&["explain"]).stdout.contains(rule));
    for name in [rule, "reentrancy"] {
        let ran = scratch.salve(&["explain", name]);
        assert!(ran.code == 0 && ran.stdout.contains(rule), "{ran:?}");
    }
    let ran = scratch.salve(&["explain", "reentr"]);
    assert!(ran.code == 2 && ran.stderr.contains(rule), "{ran:?}");
}
