//! A project as plain data: every source's text, its imports resolved, and its compiler settings.

mod discover;
mod foundry;
mod hardhat;
mod load;
mod names;
mod openzeppelin;
mod settings;
mod source;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use salve_core::{Edit, EditError, Skipped, apply_edits};
use serde::{Deserialize, Serialize};

pub use names::Remapping;
pub use settings::CompilerSettings;
pub use source::{Import, Role, SourceFile};

/// The largest source file that salve reads.
pub const MAX_FILE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Foundry,
    Hardhat,
    #[default]
    Plain,
    /// Handed over as text. Its imports never read the disk.
    Submitted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Project {
    /// Absolute; empty for a submitted project.
    pub root: PathBuf,
    pub kind: Kind,
    /// By path relative to the root, which is also the file's name for solc.
    pub files: BTreeMap<String, SourceFile>,
    pub remappings: Vec<Remapping>,
    pub settings: CompilerSettings,
    /// The settings of projects in subfolders, by folder, with its closing slash.
    pub nested: BTreeMap<String, CompilerSettings>,
    /// The OpenZeppelin release that salve supplies where the project lacks one; set once it is named or used.
    pub openzeppelin: Option<String>,
    /// Selected files that cannot be read whole. One that only lacks an import is in `files` too.
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, thiserror::Error)]
pub enum ProjectError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} holds no Solidity files, tests, scripts and dependencies aside", .0.display())]
    NoSources(PathBuf),
    #[error("{}: {reason}", path.display())]
    Config { path: PathBuf, reason: String },
    #[error("`{0}` is not a usable source name: give a relative path with no `..`, such as `src/Vault.sol`")]
    BadName(String),
    #[error("{0} is larger than the limit of {limit} MiB", limit = MAX_FILE_BYTES >> 20)]
    TooLarge(String),
    #[error("{0} is not one of the project's own files, so it is not edited")]
    NotOwn(String),
    #[error(transparent)]
    Edit(#[from] EditError),
    #[error(transparent)]
    Install(#[from] salve_exec::ExecError),
}

/// An import that names no readable file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{importer}:{line}: cannot find the import \"{written}\"{}; install the project's dependencies or correct the path",
    cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default()
)]
pub struct MissingImport {
    pub importer: String,
    pub line: usize,
    pub written: String,
    pub cause: Option<String>,
}

impl Project {
    /// A file or a folder, in its project.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ProjectError> {
        Self::open_all(&[path])
    }

    /// Several of them. Those from different projects share the folder above them all as their root.
    pub fn open_all(paths: &[impl AsRef<Path>]) -> Result<Self, ProjectError> {
        discover::open(&paths.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// Untrusted sources, by path. Beyond them, only OpenZeppelin can be imported: the named release, or the one
    /// that the sources appear to be written for.
    pub fn from_sources(sources: BTreeMap<String, String>, openzeppelin: Option<&str>) -> Result<Self, ProjectError> {
        let mut project =
            Self { kind: Kind::Submitted, openzeppelin: openzeppelin.map(str::to_owned), ..Self::default() };
        for (name, text) in sources {
            let key = names::normalise(&name);
            if key.is_empty() || key.starts_with('/') || name.split('/').any(|part| part == "..") || key.contains('\0')
            {
                return Err(ProjectError::BadName(name));
            }
            if text.len() > MAX_FILE_BYTES {
                return Err(ProjectError::TooLarge(key));
            }
            let role = discover::role_by_name(&key);
            project.files.insert(key, SourceFile::new(text.into(), role, role == Role::Own));
        }
        load::follow_imports(&mut project)?;
        Ok(project)
    }

    pub fn text(&self, file: &str) -> Option<&str> {
        self.files.get(file).map(|source| &*source.text)
    }

    /// The files that the user asked about.
    pub fn selected(&self) -> impl Iterator<Item = (&str, &SourceFile)> {
        self.files.iter().filter(|(_, source)| source.selected).map(|(name, source)| (name.as_str(), source))
    }

    /// The key of a file on disk, if the project holds it.
    pub fn key_of(&self, path: &Path) -> Option<&str> {
        let key = names::relative(&self.root, &discover::absolute(path).ok()?)?;
        self.files.get_key_value(&key).map(|(key, _)| key.as_str())
    }

    /// The file that one of `importer`'s imports names.
    pub fn resolve(&self, importer: &str, written: &str) -> Option<&str> {
        self.files.get(importer)?.imports.iter().find(|import| import.written == written)?.resolved.as_deref()
    }

    /// Whether `importer` could gain this import.
    pub fn can_import(&self, importer: &str, written: &str) -> bool {
        load::locate(self, importer, written).is_some()
    }

    /// `file` and all that it imports, directly or not, in order of name.
    pub fn closure(&self, file: &str) -> Vec<&str> {
        let mut reached = BTreeSet::new();
        let mut pending = vec![file];
        while let Some(name) = pending.pop() {
            if let Some((key, source)) = self.files.get_key_value(name)
                && reached.insert(key.as_str())
            {
                pending.extend(source.imports.iter().filter_map(|import| import.resolved.as_deref()));
            }
        }
        reached.into_iter().collect()
    }

    /// `files` and all that import one of them, directly or not, in order of name.
    pub fn importers<'a>(&'a self, files: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
        let mut imported_by: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, source) in &self.files {
            for target in source.imports.iter().filter_map(|import| import.resolved.as_deref()) {
                imported_by.entry(target).or_default().push(name);
            }
        }
        let mut reached = BTreeSet::new();
        let mut pending: Vec<&str> = files.into_iter().collect();
        while let Some(name) = pending.pop() {
            if reached.insert(name) {
                pending.extend(imported_by.get(name).into_iter().flatten());
            }
        }
        reached.into_iter().collect()
    }

    /// The first import that fails, in `file` or in what it imports.
    pub fn missing_import(&self, file: &str) -> Option<MissingImport> {
        self.closure(file).into_iter().find_map(|name| self.files[name].missing_import(name))
    }

    pub fn settings_for(&self, file: &str) -> &CompilerSettings {
        let innermost = self.nested.iter().rev().find(|(folder, _)| file.starts_with(folder.as_str()));
        innermost.map_or(&self.settings, |(_, settings)| settings)
    }

    /// The project with edits applied to the user's own files or to new ones, and any imports that they add loaded.
    pub fn with_edits(&self, edits: &[Edit]) -> Result<Self, ProjectError> {
        let mut patched = self.clone();
        for file in edits.iter().map(|edit| &edit.file).collect::<BTreeSet<_>>() {
            let (old, role, selected) = match self.files.get(file) {
                Some(source) if source.role != Role::Dependency => (&*source.text, source.role, source.selected),
                None if self.may_create(file) => ("", Role::Own, true),
                _ => return Err(ProjectError::NotOwn(file.clone())),
            };
            let text = apply_edits(old, edits.iter().filter(|edit| edit.file == *file))?;
            patched.files.insert(file.clone(), SourceFile::new(text.into(), role, selected));
        }
        load::follow_imports(&mut patched)?;
        Ok(patched)
    }

    /// A new file must be plainly named, and must not hide one on disk that was not loaded.
    fn may_create(&self, file: &str) -> bool {
        let plain = file.ends_with(".sol") && !file.starts_with('/') && names::normalise(file) == file;
        let hides = self.kind != Kind::Submitted && self.root.join(file).symlink_metadata().is_ok();
        plain && !hides && discover::role_by_name(file) == Role::Own
    }

    /// The project with one file replaced or added.
    pub fn with_file(&self, file: &str, text: impl Into<String>) -> Result<Self, ProjectError> {
        let text: String = text.into();
        if text.len() > MAX_FILE_BYTES {
            return Err(ProjectError::TooLarge(file.to_owned()));
        }
        let (role, selected) = self.files.get(file).map_or((Role::Own, true), |old| (old.role, old.selected));
        let mut patched = self.clone();
        patched.files.insert(file.to_owned(), SourceFile::new(text.into(), role, selected));
        load::follow_imports(&mut patched)?;
        Ok(patched)
    }
}
