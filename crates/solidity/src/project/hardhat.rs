//! A Hardhat config. It is a program, which salve does not run: only literal settings are read from it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

use super::{CompilerSettings, Kind, ProjectError, discover::Config, foundry};

pub(super) fn config_file(folder: &Path) -> Option<PathBuf> {
    let names = ["ts", "js", "cjs", "mjs", "cts", "mts"].map(|ending| folder.join(format!("hardhat.config.{ending}")));
    names.into_iter().find(|file| file.is_file())
}

pub(super) fn read(path: &Path) -> Result<Config, ProjectError> {
    let invalid = |reason: String| ProjectError::Config { path: path.to_owned(), reason };
    let text = fs::read_to_string(path).map_err(|error| invalid(error.to_string()))?;
    let pattern = |pattern: &str| Regex::new(pattern).map_err(|error| invalid(error.to_string()));
    let text = pattern(r#"("[^"\n]*"|'[^'\n]*')|//[^\n]*|(?s:/\*.*?\*/)"#)?.replace_all(&text, "$1");
    let setting = pattern(r#"(?-u)(\w+)["']?\s*[:=]\s*["']?([\w./-]+)"#)?;
    let pairs: Vec<[&str; 2]> = setting.captures_iter(&text).map(|found| found.extract().1).collect();
    let first = |name: &str| pairs.iter().find(|[key, _]| *key == name).map(|[_, value]| *value);

    let names_compiler = |key: &str| key == "solidity" || key.to_lowercase().contains("version");
    let versions = pairs.iter().filter(|[key, value]| names_compiler(key) && value.starts_with("0."));
    let usual = CompilerSettings::default();
    let settings = CompilerSettings {
        versions: versions.filter_map(|[_, value]| value.parse().ok()).collect(),
        optimizer: pattern(r#"(?-u)optimizer["']?\s*:\s*\{[\x00-\x7c]*?enabled["']?\s*:\s*true"#)?.is_match(&text),
        runs: first("runs").and_then(|runs| runs.replace('_', "").parse().ok()).unwrap_or(usual.runs),
        via_ir: first("viaIR") == Some("true"),
        evm_version: first("evmVersion").map(str::to_owned),
        ..usual
    };

    let root = path.parent().unwrap_or(path);
    let remappings = foundry::listed(root).iter().map(|line| foundry::parse(line)).collect::<Result<_, _>>();
    Ok(Config {
        kind: Kind::Hardhat,
        settings,
        remappings: remappings.map_err(invalid)?,
        sources: first("sources").unwrap_or("contracts").trim_start_matches("./").to_owned(),
        not_own: ["artifacts", "cache", "deployments", "ignition", "lib", "typechain-types"].map(str::to_owned).into(),
    })
}
