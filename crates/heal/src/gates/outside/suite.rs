//! The project's own forge or Hardhat tests.

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use ignore::WalkBuilder;
use regex::bytes::Regex;
use salve_exec::{Output, Program, tools};
use salve_solidity::{
    compile::{compiler_for, solc_shim},
    project::{Kind, Project},
};
use serde::Deserialize;

use super::copy::Copy;

const TIME_LIMIT: Duration = Duration::from_secs(1200);

/// Each test by name, with why it failed if it did.
pub(crate) type Results = BTreeMap<String, Option<String>>;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub(crate) fn is_present(project: &Project) -> bool {
    match project.kind {
        Kind::Foundry | Kind::Hardhat => {
            let has_entries =
                |name| project.root.join(name).read_dir().is_ok_and(|mut entries| entries.next().is_some());
            ["test", "tests", "src/test"].into_iter().any(has_entries)
                || project.files.keys().any(|name| name.ends_with(".t.sol"))
        }
        Kind::Plain | Kind::Submitted => false,
    }
}

/// Runs the tests with the compiler that builds `file`.
pub(crate) fn run(project: &Project, file: &str, seed: u64) -> Result<Results, String> {
    let run = || -> Outcome<Results> {
        let copy = Copy::of(project)?;
        if project.kind == Kind::Hardhat { hardhat(&copy) } else { forge(project, file, seed, &copy) }
    };
    run().map_err(|error| error.to_string())
}

fn forge(project: &Project, file: &str, seed: u64, copy: &Copy) -> Outcome<Results> {
    #[derive(Deserialize)]
    struct Suite {
        test_results: BTreeMap<String, Test>,
    }
    #[derive(Deserialize)]
    struct Test {
        status: String,
        reason: Option<String>,
    }

    let report = forge_report(project, file, seed, copy, &[])?;
    let mut results = Results::new();
    for (suite, Suite { test_results }) in serde_json::from_str::<BTreeMap<String, Suite>>(&report)? {
        for (name, Test { status, reason }) in test_results {
            let failure = (status != "Success").then(|| reason.unwrap_or(status));
            results.insert(format!("{suite}.{name}"), failure);
        }
    }
    Ok(results)
}

/// The JSON that `forge test` prints.
pub(super) fn forge_report(project: &Project, file: &str, seed: u64, copy: &Copy, flags: &[&str]) -> Outcome<String> {
    let forge = tools::find("forge").or_else(|| tools::cached_foundry("forge")).ok_or("forge is not installed")?;
    let solc = solc_shim(&compiler_for(project, &[file])?)?;
    turn_ffi_off(&copy.root())?;
    let program = Program::new(forge).args(["test", "--json", "--offline", "--fuzz-seed", &seed.to_string(), "--use"]);
    let program = program.arg(&solc).args(flags).timeout(TIME_LIMIT);
    let output = copy.confine(program, [solc]).run()?;
    let report = output.stdout_text().lines().find(|line| line.starts_with('{')).map(str::to_owned);
    Ok(report.ok_or_else(|| no_report("forge", &output))?)
}

/// forge has no flag for it and ignores `FOUNDRY_FFI`, so the copy's own settings are changed: each profile, and each
/// `forge-config` comment.
fn turn_ffi_off(root: &Path) -> Outcome<()> {
    let file = root.join("foundry.toml");
    if file.is_file() {
        let mut config: toml::Table = fs::read_to_string(&file)?.parse()?;
        let profiles = config.entry("profile").or_insert_with(|| toml::Table::new().into());
        let profiles = profiles.as_table_mut().ok_or("`profile` in foundry.toml is not a table")?;
        profiles.entry("default").or_insert_with(|| toml::Table::new().into());
        for profile in profiles.iter_mut().filter_map(|(_, profile)| profile.as_table_mut()) {
            profile.insert("ffi".to_owned(), false.into());
        }
        fs::write(file, toml::to_string(&config)?)?;
    }
    let inline = Regex::new(r"(forge-config:[^\n]*\bffi\s*=\s*)true")?;
    for entry in WalkBuilder::new(root).standard_filters(false).build() {
        let entry = entry?;
        if entry.file_type().is_some_and(|kind| kind.is_file()) && entry.path().extension() == Some("sol".as_ref()) {
            fs::write(entry.path(), inline.replace_all(&fs::read(entry.path())?, b"${1}false"))?;
        }
    }
    Ok(())
}

fn hardhat(copy: &Copy) -> Outcome<Results> {
    let hardhat = copy.root().join("node_modules/.bin/hardhat");
    if !hardhat.exists() {
        return Err("Hardhat is not in the project's node_modules".into());
    }
    // Hardhat cannot download a compiler in the sandbox, so it reads the ones that it already has.
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let compilers = cache.map(|cache| cache.join("hardhat-nodejs")).filter(|folder| folder.is_dir());
    let mut program = Program::new(hardhat).arg("test").env("NO_COLOR", "1").env("CI", "true").timeout(TIME_LIMIT);
    if let Some(cache) = compilers.as_ref().and_then(|folder| folder.parent()) {
        program = program.env("XDG_CACHE_HOME", cache);
    }
    let output = copy.confine(program, compilers).run()?;
    let results = ticked(&output.stdout_text());
    if results.is_empty() && !output.status.success() {
        return Err(no_report("Hardhat", &output).into());
    }
    Ok(results)
}

/// The passing tests in Mocha's default report, each named with the headings above it. Hardhat has no flag for
/// another reporter.
fn ticked(report: &str) -> Results {
    let mut results = Results::new();
    let mut headings: Vec<(usize, &str)> = Vec::new();
    for line in report.lines() {
        let title = line.trim();
        let depth = line.len() - line.trim_start().len();
        // What a test prints is not indented.
        if depth == 0 || title.is_empty() {
            continue;
        }
        headings.retain(|&(above, _)| above < depth);
        let Some(test) = title.strip_prefix(['✔', '✓']) else {
            headings.push((depth, title));
            continue;
        };
        let is_measure = |(_, note): &(&str, &str)| note.ends_with("ms)") || note.ends_with("gas)");
        let test = test.rsplit_once(" (").filter(is_measure).map_or(test, |(test, _)| test).trim();
        let mut name = itertools::join(headings.iter().map(|&(_, heading)| heading).chain([test]), " > ");
        while results.contains_key(&name) {
            name.push('\'');
        }
        results.insert(name, None);
    }
    results
}

fn no_report(tool: &str, output: &Output) -> String {
    format!("{tool} gave no results ({})", output.failure())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mocha_tests_are_named_by_their_headings() {
        let report = "Compiled 1 file\n\n  Vault\n    deposits\nlogged\n      ✔ work (41ms)\n      1) fail\n    ✔ work\n    ✔ work\n\n  3 passing (1s)\n";
        let names: Vec<_> = ticked(report).into_keys().collect();
        assert_eq!(names, ["Vault > deposits > work", "Vault > work", "Vault > work'"]);
    }
}
