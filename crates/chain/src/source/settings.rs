//! The settings to try, likeliest first, for a source that does not come with its own.

use alloy::sol_types::SolCall;
use salve_solidity::project::{CompilerSettings, Kind, Project, ProjectError, Role};
use semver::Version;

use super::compare;
use crate::abi;

/// Optimiser runs (none for off) and via-IR, by how often they are deployed.
const USUAL: [(Option<u32>, bool); 6] = [
    (Some(200), false),
    (None, false),
    (Some(200), true),
    (Some(1000), false),
    (Some(10_000), false),
    (Some(1_000_000), false),
];
/// Hardhat long defaulted to Paris, and forge lags behind solc's own default.
const HARDFORKS: [Option<&str>; 3] = [None, Some("paris"), Some("cancun")];
const OPENZEPPELIN_4: [&str; 1] = ["4.9.6"];
const OPENZEPPELIN_5: [&str; 4] = ["5.7.0", "5.4.0", "5.1.0", "5.0.2"];

/// The project as it is, with the live code's compiler; then, unless it has a build configuration, the usual settings.
pub(super) fn variants<'a>(
    project: &'a Project,
    live: &'a [u8],
) -> impl Iterator<Item = Result<Project, ProjectError>> + 'a {
    let mut own = project.clone();
    if let Some(version) = compare::compiler_of(live) {
        for settings in own.nested.values_mut().chain([&mut own.settings]) {
            settings.versions = vec![version.clone()];
        }
    }
    let mut guesses: Vec<(Option<&str>, CompilerSettings)> = Vec::new();
    if matches!(project.kind, Kind::Plain | Kind::Submitted) {
        let guess = |(runs, via_ir): (Option<u32>, bool), hardfork: Option<&str>| CompilerSettings {
            optimizer: runs.is_some(),
            runs: runs.unwrap_or(200),
            via_ir,
            evm_version: hardfork.map(Into::into),
            ..own.settings.clone()
        };
        let releases: &[&str] = match (&project.openzeppelin, project.kind) {
            (Some(_), Kind::Submitted) if has_version_4_upgrades(live) => &OPENZEPPELIN_4,
            (Some(_), Kind::Submitted) => &OPENZEPPELIN_5,
            _ => &[],
        };
        let others = releases.iter().filter(|release| Some(**release) != project.openzeppelin.as_deref());
        let common = || HARDFORKS.iter().flat_map(|hardfork| USUAL[..2].iter().map(|usual| guess(*usual, *hardfork)));
        guesses.extend(common().map(|settings| (None, settings)));
        guesses.extend(USUAL[2..].iter().map(|usual| (None, guess(*usual, None))));
        guesses.extend(others.flat_map(|release| common().take(4).map(|settings| (Some(*release), settings))));
        guesses.retain(|(release, settings)| release.is_some() || *settings != own.settings);
    }
    let first = own.clone();
    let guessed = guesses.into_iter().map(move |(release, settings)| match release {
        None => Ok(Project { settings, ..own.clone() }),
        Some(release) => {
            let sources = own.files.iter().filter(|(_, file)| file.role != Role::Dependency);
            let sources = sources.map(|(name, file)| (name.clone(), file.text.to_string())).collect();
            Ok(Project { settings, ..Project::from_sources(sources, Some(release))? })
        }
    });
    std::iter::once(Ok(first)).chain(guessed)
}

fn has_version_4_upgrades(live: &[u8]) -> bool {
    compare::has_selector(live, abi::upgradeToCall::SELECTOR.into())
}

/// Whether the project's OpenZeppelin is of the major release that the live code's upgrade functions point to.
pub(super) fn is_same_major(project: &Project, live: &[u8]) -> bool {
    project.openzeppelin.as_deref().is_some_and(|release| release.starts_with('4')) == has_version_4_upgrades(live)
}

pub(super) fn describe(project: &Project, file: &str, compiler: &Version) -> String {
    let settings = project.settings_for(file);
    let optimizer = if settings.optimizer { format!("{} runs", settings.runs) } else { "no optimizer".into() };
    let parts = [
        Some(format!("solc {compiler}")),
        Some(optimizer),
        settings.via_ir.then(|| "via IR".into()),
        settings.evm_version.clone(),
        project.openzeppelin.as_ref().map(|release| format!("OpenZeppelin {release}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
