//! Suppressions, the baseline and the user's own rules.

use super::*;

const CALL: &str = "        (bool sent, )";

#[test]
fn a_comment_with_a_reason_hides_one_finding() {
    let above_the_line =
        BANK.replace(CALL, &format!("        // salve-ignore reentrancy: only our relay calls\n\n{CALL}"));
    let after_it = BANK.replace("(\"\");", "(\"\"); /* salve-ignore logic, reentrancy: only our relay calls */");
    let above_the_function = BANK.replace(
        "    function withdraw",
        "    // salve-ignore reentrancy: only our relay calls\n    function withdraw",
    );
    for text in [above_the_line, after_it, above_the_function] {
        let scratch = Scratch::with(&[("Bank.sol", &text.replace('\n', "\r\n"))]);
        let ran = scan(&scratch, &[]);
        assert_eq!((ran.code, serious(&ran.json())), (0, vec![]), "{text}");
        assert_eq!(ran.json()["suppressed"][0]["reason"], "only our relay calls");
        assert_eq!(scan(&scratch, &["--no-ignore"]).code, 1);
    }
}

#[test]
fn other_comments_hide_nothing() {
    for (before, comment) in [
        (CALL, "// salve-ignore tx-origin: another rule"),
        (CALL, "string memory s = '// salve-ignore reentrancy: in a string';"),
        ("    function deposit", "// salve-ignore reentrancy: another function"),
        (CALL, "// salve-ignore reentrancy"),
    ] {
        let scratch = Scratch::with(&[("Bank.sol", &BANK.replace(before, &format!("{comment}\n{before}")))]);
        let report = scan(&scratch, &[]).json();
        assert_eq!(serious(&report), ["Bank.sol:10 reentrancy"], "{comment}");
        let complains = list(&report, "findings").iter().any(|it| it["rule"] == "malformed-suppression");
        assert_eq!(complains, !comment.contains(':'), "{comment}");
    }
}

#[test]
fn a_baseline_lets_only_new_findings_fail() {
    let scratch = Scratch::with(&[("Bank.sol", BANK)]);
    let with_baseline = || scan(&scratch, &["--baseline", "seen.json"]);
    assert!(with_baseline().stderr.contains("--write-baseline seen.json"));
    assert_eq!(scan(&scratch, &["--write-baseline", "seen.json"]).code, 0);

    scratch.write("Bank.sol", format!("// moved\n\n{}", BANK.replace("value: ", "value:  ")).replace('\n', "\r\n"));
    assert_eq!(with_baseline().code, 0);

    let copy = &BANK[BANK.find("    function withdraw").unwrap()..];
    scratch.write("Bank.sol", BANK.trim_end().trim_end_matches('}').to_owned() + &copy.replace("withdraw", "leave"));
    let ran = with_baseline();
    assert_eq!((ran.code, serious(&ran.json())), (1, vec!["Bank.sol:14 reentrancy".to_owned()]));
}

#[test]
fn writing_a_baseline_loses_nothing() {
    let scratch = Scratch::with(&[("Bank.sol", BANK)]);
    assert_eq!(scan(&scratch, &["--write-baseline", "Bank.sol"]).code, 2);
    assert_eq!(scratch.read("Bank.sol"), BANK);

    scan(&scratch, &["--write-baseline", "seen.json"]);
    let whole = scratch.read("seen.json");
    scratch.write("Bank.sol", "contract {");
    assert_eq!(scan(&scratch, &["--write-baseline", "seen.json"]).code, 2);
    assert_eq!(scratch.read("seen.json"), whole);
}

#[test]
fn a_users_rule_matches_code_and_not_comments() {
    let rule = "[[scan.rules]]\nid = 'no-notes'\npattern = 'note\\[.*\\] = value; \\}$'\nmessage = 'use the ledger'\n";
    let text = SOUND.replace("\n\ncontract", "\n// → note[x] = value; }\ncontract").replace('\n', "\r\n");
    let scratch = Scratch::with(&[("Notes.sol", &text), ("salve.toml", rule)]);
    let ran = scan(&scratch, &["--fail-on", "medium"]);
    assert_eq!((ran.code, serious(&ran.json())), (1, vec!["Notes.sol:6 logic".to_owned()]));
    assert_eq!(ran.json()["findings"][0]["function"], "write");

    for (from, to, cause) in
        [("'note\\[", "'note(", "unclosed group"), ("no-notes", "no notes", "letters"), ("message", "text", "text")]
    {
        scratch.write("salve.toml", rule.replace(from, to));
        let ran = scan(&scratch, &[]);
        assert!(ran.code == 2 && ran.stderr.contains(cause) && ran.stderr.contains("salve.toml"), "{ran:?}");
    }
}
