//! The `kb` commands.

use crate::support::Scratch;

const JAR: &str = "pragma solidity ^0.8.20;
contract Jar {
    uint256[] coins;
    function shake(uint256 times) external {
        while (times-- > 0) coins.push(coins[times] * times);
    }
}
";

#[test]
fn an_added_bug_travels_by_export_and_is_found_under_other_names() {
    let renamed = JAR.replace("coins", "notes").replace("shake", "riffle");
    let here = Scratch::with(&[("Jar.sol", JAR)]);
    let add = ["kb", "add", "Jar.sol", "--function", "Jar.shake", "--class", "logic", "--title", "coins multiply"];
    assert_eq!(here.salve(&add).code, 0);

    let there = Scratch::with(&[("kb.json", &here.salve(&["kb", "export"]).stdout), ("Wallet.sol", &renamed)]);
    let bugs = || there.salve(&["kb", "health", "--format", "json"]).json()["partitions"]["bugs"].as_u64().unwrap();
    let before = bugs();
    for _ in 0..2 {
        assert_eq!(there.salve(&["kb", "import", "kb.json"]).code, 0);
    }
    assert_eq!(bugs(), before + 1);
    assert!(there.salve(&["scan", "Wallet.sol", "--format", "json"]).stdout.contains("coins multiply"));
}

#[test]
fn bad_input_is_explained_and_adds_nothing() {
    let scratch = Scratch::with(&[("Jar.sol", JAR), ("new.json", r#"{"format": 9, "entries": [], "rewards": {}}"#)]);
    let add = ["kb", "add", "Jar.sol", "--class", "logic", "--title", "any"];
    for (args, expected) in [
        ([&add[..], &["--function", "pour"]].concat(), "no function `pour`"),
        ([&add[..], &["--bad-fix", "Jar.sol"]].concat(), "the same code"),
        (vec!["kb", "import", "Jar.sol"], "nothing was added"),
        (vec!["kb", "import", "new.json"], "format 9"),
    ] {
        let ran = scratch.salve(&args);
        assert!(ran.code == 2 && ran.stderr.contains(expected), "{args:?}: {}", ran.stderr);
    }
    assert_eq!(scratch.salve(&["kb", "export"]).json()["entries"], serde_json::json!([]));
}
