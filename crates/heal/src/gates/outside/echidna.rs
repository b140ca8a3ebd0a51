//! Runs Echidna on a harness, and reads what it prints.

use std::{error::Error, fs, path::Path, time::Duration};

use alloy_primitives::{U256, hex};
use itertools::Itertools;
use salve_exec::Program;
use salve_solidity::compile::{known_compilers, solc_shim};
use serde::Deserialize;
use serde_json::json;

use super::harness::{Harness, NAME};

const TIME_LIMIT: Duration = Duration::from_secs(900);

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Broken {
    pub(super) property: String,
    pub(super) calls: Vec<String>,
}

#[derive(Deserialize)]
struct Report {
    tests: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    status: String,
    transactions: Option<Vec<Transaction>>,
}

#[derive(Deserialize)]
struct Transaction {
    function: String,
    arguments: Option<Vec<String>>,
}

pub(super) fn run(echidna: &Path, harness: &Harness, seed: u64, calls: u64) -> Result<Vec<Broken>, String> {
    let run = || -> Result<_, Box<dyn Error>> {
        let solc = solc_shim(&known_compilers().next().ok_or("no compiler is known")?)?;
        // Echidna wipes `crytic-export` in its working directory, so each run has its own.
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("Harness.sol"), &harness.source)?;
        fs::write(folder.path().join("echidna.yaml"), config(harness, &solc, seed, calls))?;
        let program = Program::new(echidna).args([
            "Harness.sol",
            "--contract",
            NAME,
            "--config",
            "echidna.yaml",
            "--format",
            "json",
        ]);
        let output = program.cwd(folder.path()).timeout(TIME_LIMIT).run()?;
        Ok(read(&output.stdout_text()).map_err(|why| format!("{why} ({})", output.failure()))?)
    };
    run().map_err(|error| error.to_string())
}

/// Flow-style YAML. Amounts are written by hand, since they do not fit a JSON library's numbers.
fn config(harness: &Harness, solc: &Path, seed: u64, calls: u64) -> String {
    let accounts = harness.accounts.iter().map(|(address, code)| json!([address, hex::encode(code)])).collect_vec();
    let funds = harness.balance.saturating_add(U256::from(10).pow(U256::from(30)));
    [
        ("testMode", json!("property").to_string()),
        ("testLimit", calls.to_string()),
        // Echidna's seed is a signed machine word, and each worker adds its number to it.
        ("seed", (seed % (1 << 62)).to_string()),
        ("workers", "1".to_owned()),
        ("allowFFI", "false".to_owned()),
        ("codeSize", u32::MAX.to_string()),
        ("contractAddr", json!(harness.address).to_string()),
        ("sender", json!(harness.senders).to_string()),
        ("balanceAddr", funds.to_string()),
        ("balanceContract", harness.balance.to_string()),
        ("deployBytecodes", json!(accounts).to_string()),
        ("cryticArgs", json!(["--solc", solc]).to_string()),
    ]
    .iter()
    .map(|(key, value)| format!("{key}: {value}\n"))
    .collect()
}

/// The exit code says nothing, and the JSON holds no names: those come from the log lines before it.
fn read(stdout: &str) -> Result<Vec<Broken>, String> {
    if stdout.contains("Crashed:") {
        return Err("a worker crashed".to_owned());
    }
    let line = stdout.lines().rfind(|line| line.starts_with('{')).ok_or("it printed no report")?;
    let report = serde_json::Deserializer::from_str(line).into_iter::<Report>().next();
    let Report { tests } = report.and_then(Result::ok).ok_or("its report cannot be read")?;
    let (broken, others): (Vec<_>, Vec<_>) =
        tests.iter().partition(|test| matches!(test.status.as_str(), "solved" | "shrinking"));
    if tests.is_empty() || others.iter().any(|test| !matches!(test.status.as_str(), "fuzzing" | "passed" | "verified"))
    {
        return Err("it could not test every property".to_owned());
    }

    let falsified = stdout.lines().filter_map(|line| line.split_once("Test ")?.1.split_once(" falsified!"));
    let names = falsified.map(|(name, _)| name.to_owned()).unique().collect_vec();
    if names.len() != broken.len() {
        return Err("its log and its report disagree".to_owned());
    }
    // A sequence can be matched with its name only if there is one of each.
    let steps = broken.into_iter().exactly_one().into_iter().flat_map(|test| test.transactions.iter().flatten());
    let calls =
        steps.map(|step| format!("{}({})", step.function, step.arguments.iter().flatten().join(", "))).collect_vec();
    Ok(names.into_iter().map(|property| Broken { property, calls: calls.clone() }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(tests: &str) -> String {
        format!(r#"{{"success":true,"error":null,"seed":1,"tests":[{tests}],"coverage":{{}}}}"#)
    }

    const HELD: &str = r#"{"contract":"","name":"name","status":"fuzzing","type":"property","transactions":null}"#;

    #[test]
    fn a_broken_property_is_named_from_the_log() {
        let solved =
            r#"{"name":"name","status":"solved","transactions":[{"function":"add","arguments":["7"],"gas":"1"}]}"#;
        let log = "[2025-01-01 00:00:00.00] [Worker 0] Test echidna_small falsified!\n  Call sequence:\n";
        let stdout = format!("{log}{}Saved reproducer to x", report(&format!("{HELD},{solved}")));
        assert_eq!(read(&stdout).unwrap(), [Broken { property: "echidna_small".into(), calls: vec!["add(7)".into()] }]);
        assert_eq!(read(&report(HELD)).unwrap(), []);
    }

    #[test]
    fn a_crash_or_an_error_is_never_a_pass() {
        let errored = HELD.replace("fuzzing", "error");
        for stdout in [String::new(), report(""), report(&errored), format!("[Worker 0] Crashed:\n{}", report(HELD))] {
            assert!(read(&stdout).is_err(), "{stdout}");
        }
    }
}
