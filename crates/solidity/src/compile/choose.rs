//! Which compiler builds a file.

use itertools::Itertools;
use semver::Version;

use super::{CompileError, native};
use crate::project::Project;

/// Each minor version, with its first and last release. Standard JSON starts at 0.4.11.
const RELEASES: [(u64, u64, u64); 5] = [(4, 11, 26), (5, 0, 17), (6, 0, 12), (7, 0, 6), (8, 0, 39)];

/// The releases that salve picks from by itself, newest first. A project may name a newer one.
pub fn known_compilers() -> impl Iterator<Item = Version> {
    let releases = RELEASES.into_iter().rev();
    releases.flat_map(|(minor, first, last)| (first..=last).rev().map(move |patch| Version::new(0, minor, patch)))
}

/// The newest of the project's compilers that every pragma allows. If it names none: the newest native one that
/// is installed, as forge would pick, else the newest release.
pub fn compiler_for(project: &Project, files: &[&str]) -> Result<Version, CompileError> {
    let first = files.first().copied().unwrap_or_default();
    let names: Vec<&str> = files.iter().flat_map(|file| project.closure(file)).unique().collect();
    let fits = |version: &Version| names.iter().all(|name| project.files[*name].allows(version));

    let named = &project.settings_for(first).versions;
    let chosen = if named.is_empty() {
        let native = native::installed_compilers().keys().rev().cloned();
        native.chain(known_compilers()).find(fits)
    } else {
        named.iter().sorted().rev().find(|version| fits(version)).cloned()
    };
    chosen.ok_or_else(|| {
        let pragmas = names.iter().flat_map(|name| project.files[*name].pragmas.iter().map(move |range| (range, name)));
        let pragmas =
            pragmas.unique_by(|(range, _)| *range).map(|(range, name)| format!("{range} ({name})")).join(", ");
        let offered = if named.is_empty() {
            "no release from 0.4.11 on meets them all".to_owned()
        } else {
            format!("the project names {}", named.iter().join(", "))
        };
        CompileError::NoCompiler { file: first.to_owned(), reason: format!("the pragmas are {pragmas}, and {offered}") }
    })
}
