//! `foundry.toml` and `remappings.txt`.

use std::{collections::BTreeMap, env, fs, path::Path};

use foundry_compilers_artifacts_solc::remappings::Remapping as Detected;
use serde::Deserialize;
use serde_json::json;

use super::{CompilerSettings, Kind, ProjectError, Remapping, discover::Config};

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    profile: BTreeMap<String, toml::Table>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Profile {
    src: Option<String>,
    test: Option<String>,
    script: Option<String>,
    out: Option<String>,
    libs: Option<Vec<String>>,
    remappings: Vec<String>,
    auto_detect_remappings: Option<bool>,
    solc: Option<String>,
    solc_version: Option<String>,
    optimizer: Option<bool>,
    optimizer_runs: Option<u32>,
    optimizer_details: Option<toml::Table>,
    via_ir: bool,
    evm_version: Option<String>,
    bytecode_hash: Option<String>,
    cbor_metadata: Option<bool>,
    revert_strings: Option<String>,
}

pub(super) fn read(root: &Path) -> Result<Config, ProjectError> {
    let path = root.join("foundry.toml");
    let invalid = |reason: String| ProjectError::Config { path: path.clone(), reason };
    let text = fs::read_to_string(&path).map_err(|error| invalid(error.to_string()))?;
    let mut file: File = toml::from_str(&text).map_err(|error| invalid(error.to_string()))?;
    let chosen = ["default".to_owned()].into_iter().chain(env::var("FOUNDRY_PROFILE"));
    let keys = chosen.filter_map(|name| file.profile.remove(&name)).flatten();
    // forge takes a key in either spelling.
    let merged: toml::Table =
        keys.map(|(key, value)| (key.replace('-', "_").replace("viaIR", "via_ir"), value)).collect();
    let profile: Profile = merged.try_into().map_err(|error: toml::de::Error| invalid(error.to_string()))?;

    let libs = profile.libs.clone().unwrap_or_else(|| vec!["lib".to_owned()]);
    let mut remappings = if profile.auto_detect_remappings == Some(false) { Vec::new() } else { detect(root, &libs) };
    let stated = profile.remappings.iter().cloned().chain(listed(root));
    let stated: Vec<Remapping> = stated.map(|line| parse(&line)).collect::<Result<_, _>>().map_err(invalid)?;
    remappings.retain(|detected| !stated.iter().any(|own| detected.prefix.starts_with(&own.prefix)));
    remappings.extend(stated);

    let or = |named: &Option<String>, usual: &str| named.clone().unwrap_or_else(|| usual.to_owned());
    let usual_sources = if !root.join("src").is_dir() && root.join("contracts").is_dir() { "contracts" } else { "src" };
    let mut not_own = vec![or(&profile.test, "test"), or(&profile.script, "script"), or(&profile.out, "out")];
    not_own.extend(["cache", "broadcast", "dependencies"].map(str::to_owned).into_iter().chain(libs));
    let sources = or(&profile.src, usual_sources);
    not_own.retain(|folder| *folder != sources);
    Ok(Config { kind: Kind::Foundry, sources, not_own, remappings, settings: settings(profile) })
}

fn settings(profile: Profile) -> CompilerSettings {
    let usual = CompilerSettings::default();
    // As in forge, naming a number of runs turns the optimizer on.
    let optimizer = profile.optimizer.unwrap_or(profile.optimizer_runs.is_some_and(|runs| runs > 0));
    let runs = profile.optimizer_runs.unwrap_or(usual.runs);
    let mut extra = usual.extra;
    if let Some(details) = profile.optimizer_details {
        extra.insert("optimizer".into(), json!({"enabled": optimizer, "runs": runs, "details": details}));
    }
    if profile.bytecode_hash.is_some() || profile.cbor_metadata.is_some() {
        let hash = profile.bytecode_hash.filter(|_| profile.cbor_metadata != Some(false));
        let hash = hash.unwrap_or_else(|| if profile.cbor_metadata == Some(false) { "none" } else { "ipfs" }.into());
        extra.insert("metadata".into(), json!({"bytecodeHash": hash, "appendCBOR": profile.cbor_metadata}));
    }
    if let Some(strings) = profile.revert_strings {
        extra.insert("debug".into(), json!({"revertStrings": strings}));
    }
    // `solc` may also be a path, which a project that is being checked does not get to choose.
    let version = profile.solc.or(profile.solc_version).and_then(|named| named.parse().ok());
    CompilerSettings {
        versions: version.into_iter().collect(),
        optimizer,
        runs,
        via_ir: profile.via_ir,
        evm_version: profile.evm_version,
        extra,
    }
}

pub(super) fn listed(root: &Path) -> Vec<String> {
    let text = fs::read_to_string(root.join("remappings.txt")).unwrap_or_default();
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect()
}

/// forge closes both sides with a slash, unless they name a file.
pub(super) fn parse(line: &str) -> Result<Remapping, String> {
    let mut remapping: Remapping = line.parse()?;
    for side in [&mut remapping.prefix, &mut remapping.target] {
        if !side.is_empty() && !side.ends_with('/') && !side.ends_with(".sol") {
            side.push('/');
        }
    }
    Ok(remapping)
}

/// What forge infers from the library folders, and from each library's own remappings.
fn detect(root: &Path, libs: &[String]) -> Vec<Remapping> {
    let mut remappings = Vec::new();
    // Imports from `node_modules` are found by name, with no need to walk it.
    for lib in libs.iter().filter(|lib| !lib.contains("node_modules")) {
        for found in Detected::find_many(&root.join(lib)) {
            let target = Path::new(&found.path).strip_prefix(root).map(Path::to_string_lossy);
            remappings.extend(target.ok().and_then(|target| parse(&format!("{}={target}", found.name)).ok()));
        }
        let mut libraries: Vec<_> = fs::read_dir(root.join(lib)).into_iter().flatten().flatten().collect();
        libraries.sort_by_key(fs::DirEntry::file_name);
        for library in libraries {
            let folder = format!("{}/{}/", lib.trim_end_matches('/'), library.file_name().to_string_lossy());
            let own = listed(&library.path()).into_iter().filter_map(|line| parse(&line).ok());
            let own = own.map(|own| Remapping { target: format!("{folder}{}", own.target), ..own });
            // A library's `src/` means its own, and must not capture the project's.
            remappings.extend(own.filter(|own| root.join(&own.target).is_dir() && !root.join(&own.prefix).exists()));
        }
    }
    remappings
}
