//! Source names: how solc derives one from an import, and how one relates to a path.

use std::{fmt, path::Path, str::FromStr};

use serde::{Deserialize, Serialize};

/// `context:prefix=target`, as solc defines it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Remapping {
    pub context: String,
    pub prefix: String,
    pub target: String,
}

impl FromStr for Remapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (left, target) = text.trim().split_once('=').unwrap_or_default();
        let (context, prefix) = left.split_once(':').unwrap_or(("", left));
        if prefix.is_empty() {
            return Err(format!("the remapping `{text}` is not of the form prefix=target"));
        }
        Ok(Self { context: context.to_owned(), prefix: prefix.to_owned(), target: target.to_owned() })
    }
}

impl fmt::Display for Remapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The colon is needed even with no context where the prefix holds one, as a URL does.
        let colon = if self.context.is_empty() && !self.prefix.contains(':') { "" } else { ":" };
        write!(f, "{}{colon}{}={}", self.context, self.prefix, self.target)
    }
}

pub(super) fn is_relative(written: &str) -> bool {
    written.starts_with("./") || written.starts_with("../")
}

/// The folder of a name, with its closing slash; empty at the root.
pub(super) fn folder(name: &str) -> &str {
    name.rfind('/').map_or("", |slash| &name[..=slash])
}

/// The name that solc derives before remapping. It drops a `..` that would climb above the root.
pub(super) fn before_remapping(importer: &str, written: &str) -> String {
    if !is_relative(written) {
        return written.to_owned();
    }
    let mut parts: Vec<&str> = importer.split('/').collect();
    parts.pop();
    for part in written.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// The longest context wins, then the longest prefix, then the last one listed.
pub(super) fn remap(remappings: &[Remapping], importer: &str, name: &str) -> Option<String> {
    remappings
        .iter()
        .filter(|remapping| importer.starts_with(&remapping.context) && name.starts_with(&remapping.prefix))
        .max_by_key(|remapping| (remapping.context.len(), remapping.prefix.len()))
        .map(|remapping| format!("{}{}", remapping.target, &name[remapping.prefix.len()..]))
}

/// Folds `.` and `..`, keeping a `..` that climbs above the root.
pub(super) fn normalise(name: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in name.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("{}{}", if name.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

/// The key of a path under `root`.
pub(super) fn relative(root: &Path, path: &Path) -> Option<String> {
    path.strip_prefix(root).ok()?.to_str().map(str::to_owned)
}

impl super::Project {
    /// The project's remappings, and an exact one for each import of `files` that salve found where solc would
    /// not look.
    pub fn remappings_for(&self, files: &[&str]) -> Vec<Remapping> {
        let mut remappings = self.remappings.clone();
        for (importer, source) in files.iter().filter_map(|name| self.files.get_key_value(*name)) {
            for import in &source.imports {
                let name = before_remapping(importer, &import.written);
                let derived = remap(&self.remappings, importer, &name);
                if let Some(key) = &import.resolved
                    && key != derived.as_ref().unwrap_or(&name)
                {
                    remappings.push(Remapping { context: importer.clone(), prefix: name, target: key.clone() });
                }
            }
        }
        remappings
    }
}
