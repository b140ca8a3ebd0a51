//! `salve.toml` and `.env`, as people really save them.

use crate::support::Scratch;

const SOURCE: (&str, &str) = ("A.sol", "pragma solidity ^0.8.0;\ncontract A { uint256 public magic = 42; }\n");

#[test]
fn another_tools_line_in_dotenv_stops_nothing_and_names_no_program() {
    let dotenv =
        "\u{feff}SALVE_DATA_DIR='my data é'\r\nMNEMONIC=two words\r\nSALVE_CACHE=planted\r\nREDIS_URL=a secret\r\n";
    let doctor = Scratch::with(&[(".env", dotenv)]).salve(&["doctor"]);
    assert!(doctor.stdout.contains("my data é") && !doctor.stdout.contains("planted"), "{doctor:?}");
    assert!(doctor.stderr.contains("cannot parse REDIS_URL"), "{doctor:?}");
    assert!(!doctor.stderr.contains("MNEMONIC") && !doctor.stderr.contains("a secret"), "{doctor:?}");
}

#[test]
fn a_mistake_in_salve_toml_is_named() {
    let scan = |settings: &str| Scratch::with(&[SOURCE, ("salve.toml", settings)]).salve(&["scan", "."]);
    assert_eq!(scan("\u{feff}[heal]\r\n\tseed = 1\r\n").code, 0);
    for (settings, cause) in [("[scna]", "unknown section `scna`"), ("[scan]\nrule = 1", "`rule`"), ("[scan", "line 1")]
    {
        let refused = scan(settings);
        assert!(refused.code == 2 && refused.stderr.contains(cause), "{refused:?}");
    }
}
