//! OpenZeppelin, supplied to a project that imports it and does not have it.

use std::{fs, path::PathBuf};

use salve_exec::tools;
use semver::Version;

use super::{Kind, Project, ProjectError, Role, SourceFile};

/// Splits a source name into the folder of its OpenZeppelin package and its path under `node_modules`.
pub(super) fn split(key: &str) -> Option<(&str, String)> {
    const FOLDERS: [(&str, &str); 6] = [
        ("@openzeppelin/contracts-upgradeable/", "contracts-upgradeable"),
        ("@openzeppelin/contracts/", "contracts"),
        ("openzeppelin-contracts-upgradeable/contracts/", "contracts-upgradeable"),
        ("openzeppelin-contracts/contracts/", "contracts"),
        ("openzeppelin-contracts-upgradeable/", "contracts-upgradeable"),
        ("openzeppelin-contracts/", "contracts"),
    ];
    let ends = FOLDERS.iter().filter_map(|(folder, package)| Some((key.rfind(folder)? + folder.len(), package)));
    let (end, package) = ends.max()?;
    let (folder, file) = key.split_at(end);
    // A key is normalised, so no `..` can follow the package's folder.
    file.ends_with(".sol").then(|| (folder, format!("@openzeppelin/{package}/{file}")))
}

pub(super) fn lacks(release: &str, path: &str) -> bool {
    tools::openzeppelin(release).is_ok_and(|modules| !modules.join(path).is_file())
}

/// The `node_modules` of the project's release, chosen now if none is yet.
pub(super) fn supply(project: &mut Project) -> Result<PathBuf, ProjectError> {
    let release = project.openzeppelin.clone().or_else(|| declared(project)).unwrap_or_else(|| likely(project).into());
    let modules = tools::openzeppelin(&release)?;
    project.openzeppelin = Some(release);
    Ok(modules)
}

/// The release in the project's `package.json`.
fn declared(project: &Project) -> Option<String> {
    if project.kind == Kind::Submitted {
        return None;
    }
    let manifest: serde_json::Value =
        serde_json::from_slice(&fs::read(project.root.join("package.json")).ok()?).ok()?;
    let range = ["dependencies", "devDependencies"].iter().find_map(|section| {
        let packages = &manifest[section];
        packages["@openzeppelin/contracts-upgradeable"].as_str().or(packages["@openzeppelin/contracts"].as_str())
    })?;
    let release: Version = range.trim_start_matches(['^', '~', '=']).parse().ok()?;
    // The upgradeable package starts at 3.2.
    (release >= Version::new(3, 2, 0) && release.pre.is_empty()).then(|| release.to_string())
}

/// The newest release that still has all that the sources use.
fn likely(project: &Project) -> &'static str {
    const GONE_IN_5: [&str; 8] = [
        "/security/",
        "/Counters",
        "/SafeMath",
        "/draft-EIP712",
        "IERC20Upgradeable",
        "AddressUpgradeable",
        "__Ownable_init()",
        "_setupRole(",
    ];
    const GONE_IN_5_5: [&str; 2] = ["ReentrancyGuardUpgradeable", "__UUPSUpgradeable_init"];

    let users: Vec<&SourceFile> = (project.files.values())
        .filter(|source| source.role == Role::Own)
        .filter(|source| source.imports.iter().any(|import| import.written.contains("openzeppelin")))
        .collect();
    let mention = |words: &[&str]| users.iter().any(|source| words.iter().any(|word| source.text.contains(word)));
    let allow_from = |lowest: u64| {
        let named = &project.settings.versions;
        let allowed = |version: &Version| named.is_empty() || named.contains(version);
        let versions = || (lowest..100).map(|patch| Version::new(0, 8, patch)).filter(allowed);
        users.iter().all(|source| versions().any(|version| source.allows(&version)))
    };
    let ownerless = |source: &&SourceFile| source.text.contains("/Ownable.sol") && !source.text.contains("Ownable(");

    if !allow_from(0) {
        "3.4.2"
    } else if !allow_from(20) || mention(&GONE_IN_5) || users.iter().any(ownerless) {
        "4.9.6"
    } else if !allow_from(22) {
        "5.0.2"
    } else if !allow_from(24) || mention(&GONE_IN_5_5) {
        "5.4.0"
    } else {
        tools::OPENZEPPELIN_VERSION
    }
}
