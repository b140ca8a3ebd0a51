//! Follows imports, reading each file that they name.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    iter,
    path::{Path, PathBuf},
    sync::Arc,
};

use rayon::prelude::*;
use salve_core::Skipped;

use super::{Kind, MAX_FILE_BYTES, Project, ProjectError, SourceFile, discover, names, openzeppelin};

/// Where an import's file is.
pub(super) enum Location {
    Loaded,
    Disk(PathBuf),
    /// In the OpenZeppelin that salve supplies, at this path under `node_modules`.
    Supplied(String),
}

pub(super) fn read_text(path: &Path) -> Result<Arc<str>, String> {
    let mut text = String::new();
    let file = File::open(path).map_err(|error| error.to_string())?;
    let size = file.metadata().map_err(|error| error.to_string())?.len();
    if size > MAX_FILE_BYTES as u64 {
        return Err(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20));
    }
    text.reserve(size as usize);
    file.take(MAX_FILE_BYTES as u64).read_to_string(&mut text).map_err(|error| error.to_string())?;
    Ok(text.into())
}

/// The key of the file that an import names, and where that file is.
pub(super) fn locate(project: &Project, importer: &str, written: &str) -> Option<(String, Location)> {
    let candidates = candidates(project, importer, written);
    let present = |key: &String| {
        if project.files.contains_key(key) {
            return Some((key.clone(), Location::Loaded));
        }
        let path = project.root.join(key);
        (project.kind != Kind::Submitted && path.is_file()).then(|| (key.clone(), Location::Disk(path)))
    };
    if let Some(found) = candidates.iter().find_map(present) {
        return Some(found);
    }
    // A file missing from an installed release must not be filled in from another.
    let installed = |key: &String| {
        project.kind != Kind::Submitted
            && openzeppelin::split(key).is_some_and(|(package, _)| project.root.join(package).join("token").is_dir())
    };
    let key = candidates.first().filter(|_| !candidates.iter().any(installed))?;
    let (_, path) = openzeppelin::split(key)?;
    let absent = project.openzeppelin.as_deref().is_some_and(|release| openzeppelin::lacks(release, &path));
    (!absent).then(|| (key.clone(), Location::Supplied(path)))
}

/// The keys that an import may name, best first.
fn candidates(project: &Project, importer: &str, written: &str) -> Vec<String> {
    let name = names::before_remapping(importer, written);
    let remapped = names::remap(&project.remappings, importer, &name).map(|name| names::normalise(&name));
    if names::is_relative(written) {
        let beside = names::normalise(&format!("{}{written}", names::folder(importer)));
        return remapped.into_iter().chain([beside]).collect();
    }
    // Node's rule: each folder above the importer, and then each above the root.
    let inside = importer.match_indices('/').map(|(slash, _)| importer[..=slash].to_owned()).rev();
    let outside = (0..project.root.ancestors().count().max(1)).map(|levels| "../".repeat(levels));
    let modules = inside.chain(outside).map(|folder| format!("{folder}node_modules/{name}"));
    let nested = project.nested.keys().rev().filter(|folder| importer.starts_with(*folder));
    let in_nested = nested.map(|folder| format!("{folder}{name}"));
    let last_resorts = [format!("lib/{name}"), format!("{}{name}", names::folder(importer))];
    let unmapped = in_nested.chain(iter::once(name.clone())).chain(modules).chain(last_resorts);
    remapped.into_iter().chain(unmapped.map(|key| names::normalise(&key))).collect()
}

/// Resolves every import not yet resolved, and lists the selected files that one of them fails.
pub(super) fn follow_imports(project: &mut Project) -> Result<(), ProjectError> {
    let unresolved = |source: &SourceFile| source.imports.iter().any(|import| import.resolved.is_none());
    let mut pending: Vec<String> =
        project.files.iter().filter(|(_, source)| unresolved(source)).map(|(name, _)| name.clone()).collect();

    while !pending.is_empty() {
        let located: Vec<(&String, usize, String, Location)> = pending
            .par_iter()
            .flat_map_iter(|importer| {
                let project = &*project;
                let imports = project.files[importer].imports.iter().enumerate();
                imports.filter(|(_, import)| import.resolved.is_none()).filter_map(move |(index, import)| {
                    locate(project, importer, &import.written).map(|(key, location)| (importer, index, key, location))
                })
            })
            .collect();

        let mut paths: BTreeMap<&String, PathBuf> = BTreeMap::new();
        for (_, _, key, location) in &located {
            match location {
                Location::Loaded => {}
                Location::Disk(path) => drop(paths.insert(key, path.clone())),
                Location::Supplied(path) => drop(paths.insert(key, openzeppelin::supply(project)?.join(path))),
            }
        }
        let read: BTreeMap<&String, Result<SourceFile, String>> = paths
            .into_par_iter()
            .map(|(key, path)| {
                let role = discover::role_of_import(project, key);
                (key, read_text(&path).map(|text| SourceFile::new(text, role, false)))
            })
            .collect();

        for (importer, index, key, _) in &located {
            if let Some(source) = project.files.get_mut(*importer) {
                let import = &mut source.imports[*index];
                import.problem = read.get(key).and_then(|source| source.as_ref().err().cloned());
                import.resolved = import.problem.is_none().then(|| key.clone());
            }
        }
        let loaded: Vec<_> = read.into_iter().filter_map(|(key, source)| Some((key.clone(), source.ok()?))).collect();
        pending = loaded.iter().map(|(key, _)| key.clone()).collect();
        project.files.extend(loaded);
    }

    let broken = project.files.iter().filter(|(_, source)| unresolved(source)).map(|(name, _)| name.as_str());
    let incomplete: Vec<Skipped> = project
        .importers(broken)
        .into_iter()
        .filter(|name| project.files[*name].selected)
        .filter_map(|name| Some(Skipped { file: name.to_owned(), reason: project.missing_import(name)?.to_string() }))
        .collect();
    project.skipped.retain(|skipped| !project.files.contains_key(&skipped.file));
    project.skipped.extend(incomplete);
    Ok(())
}
