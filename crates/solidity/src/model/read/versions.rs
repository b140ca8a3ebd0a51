//! Which compilers can build each file: its pragmas and syntax, narrowed by the files that are built with it.

use semver::Version;
use solar_parse::ast::{ItemKind, PragmaTokens};

use super::parse::Parsed;
use crate::{model::Model, project::Project};

/// Minor and patch.
type Release = (u64, u64);

/// The last release of each minor version; 0.8 is open.
const LAST_RELEASES: [Release; 5] = [(4, 26), (5, 17), (6, 12), (7, 6), (8, 99)];

pub(super) fn settle(model: &mut Model, project: &Project, parsed: &[Parsed<'_>]) {
    let (mut oldest, mut newest): (Vec<Release>, Vec<Release>) = parsed.iter().map(own_range).unzip();
    let mut imports = vec![Vec::new(); parsed.len()];
    let mut importers = imports.clone();
    for file in &model.files {
        for imported in file.imports.iter().filter_map(|import| import.file) {
            imports[file.id.index()].push(imported.index());
            importers[imported.index()].push(file.id.index());
        }
    }
    spread(&mut oldest, &importers, |new, old| new > old);
    spread(&mut newest, &importers, |new, old| new < old);
    // A library with a wide pragma wraps on overflow as soon as one old contract imports it.
    spread(&mut newest, &imports, |new, old| new < old);

    for ((file, oldest), newest) in model.files.iter_mut().zip(oldest).zip(newest) {
        let named = project.settings_for(&file.path).versions.iter().map(|version| (version.minor, version.patch));
        let newest = named.filter(|named| (oldest..=newest).contains(named)).max().unwrap_or(newest).max(oldest);
        file.version = Version::new(0, oldest.0, oldest.1);
        file.newest_version = Version::new(0, newest.0, newest.1);
        file.checked_arithmetic = newest.0 >= 8;
    }
}

fn own_range(file: &Parsed<'_>) -> (Release, Release) {
    let pragmas = || {
        file.unit.items.iter().filter_map(|item| match &item.kind {
            ItemKind::Pragma(pragma) => match &pragma.tokens {
                PragmaTokens::Version(_, requirement) => Some(requirement),
                _ => None,
            },
            _ => None,
        })
    };
    let allowed = |&(minor, patch): &Release| {
        let version = Version::new(0, minor, patch).into();
        pragmas().all(|requirement| requirement.matches(&version))
    };
    let releases = || LAST_RELEASES.into_iter().flat_map(|(minor, last)| (0..=last).map(move |patch| (minor, patch)));
    let by_syntax = LAST_RELEASES[file.newest_minor as usize - 4];
    let oldest = releases().find(allowed).unwrap_or((file.newest_minor, 0));
    let newest = releases().rev().filter(|&release| release <= by_syntax).find(allowed);
    (oldest, newest.unwrap_or(by_syntax).max(oldest))
}

/// Passes each bound along the edges for as long as it is tighter than the one that it meets.
fn spread(bounds: &mut [Release], edges: &[Vec<usize>], is_tighter: impl Fn(Release, Release) -> bool) {
    let mut waiting: Vec<usize> = (0..bounds.len()).collect();
    while let Some(from) = waiting.pop() {
        for &to in &edges[from] {
            if is_tighter(bounds[from], bounds[to]) {
                bounds[to] = bounds[from];
                waiting.push(to);
            }
        }
    }
}
