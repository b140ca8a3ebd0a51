//! Ties a source to the live code, and a patch to the code to deploy. Nothing here needs a key or a node.

mod compare;
mod release;
mod settings;

use salve_solidity::{
    compile::{Artifact, CompileError, compile, compile_files, compiler_for},
    project::{Project, ProjectError},
};
use semver::Version;
use serde::{Deserialize, Serialize};

pub(crate) use self::compare::{immutable_values, matches};
pub use self::release::{CodeVersion, Library, Release, release, views};

/// A project with the settings under which one of its contracts compiles to the live code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Matched {
    pub project: Project,
    pub file: String,
    pub name: String,
    pub compiler: Version,
}

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(
        "the source is not the live code: {contracts} compiled to something else with {}. {hint}. No transaction \
         was sent",
        tried.join("; ")
    )]
    Mismatch { contracts: String, tried: Vec<String>, hint: &'static str },
    #[error("the source has no deployable contract{0}")]
    NoContract(String),
    #[error("the patch changes or adds the external library {0}, which would need a deployment of its own")]
    Library(String),
    #[error(transparent)]
    Compile(#[from] CompileError),
    #[error(transparent)]
    Project(#[from] ProjectError),
}

impl Matched {
    pub fn qualified_name(&self) -> String {
        format!("{}:{}", self.file, self.name)
    }

    pub fn artifact(&self) -> Result<Artifact, SourceError> {
        Ok(compile(&self.project, &self.file)?.artifact(&self.qualified_name())?.clone())
    }
}

/// Finds the contract, and the settings, that give `live`: immutables, library addresses and metadata aside.
/// `contract` is `Name` or `path:Name`.
pub fn match_source(project: &Project, live: &[u8], contract: Option<&str>) -> Result<Matched, SourceError> {
    let (mut tried, mut names, mut first_error) = (Vec::new(), Vec::new(), None);
    let mut files: Vec<String> = project.selected().map(|(file, _)| file.to_owned()).collect();
    if let Some((file, _)) = contract.and_then(|name| name.rsplit_once(':')) {
        files = vec![file.to_owned()];
    }
    let mut same_functions = true;
    for variant in settings::variants(project, live) {
        let variant = variant?;
        let mut artifacts = Vec::new();
        for group in groups(&variant, &files) {
            match compile_files(&variant, &group) {
                Ok(build) => {
                    artifacts.extend(build.artifacts.iter().map(|artifact| (artifact.clone(), build.compiler.clone())))
                }
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        artifacts.retain(|(artifact, _)| {
            artifact.is_deployable()
                && contract.is_none_or(|name| artifact.name == name || artifact.qualified_name() == name)
        });
        if let Some((artifact, compiler)) = artifacts.iter().find(|(artifact, _)| matches(&artifact.runtime, live)) {
            let (file, name, compiler) = (artifact.file.clone(), artifact.name.clone(), compiler.clone());
            return Ok(Matched { project: variant, file, name, compiler });
        }
        let Some((first, compiler)) = artifacts.first() else { continue };
        tried.push(settings::describe(&variant, &first.file, compiler));
        names = artifacts.iter().map(|(artifact, _)| artifact.name.clone()).collect();
        // No setting adds a function, so a contract that has one which the live code lacks needs no more tries.
        artifacts.retain(|(artifact, _)| compare::has_functions_of(live, artifact));
        if artifacts.is_empty()
            && (variant.openzeppelin.is_none() || names.len() == 1 && settings::is_same_major(&variant, live))
        {
            same_functions = false;
            break;
        } else if !artifacts.is_empty() {
            files.retain(|file| artifacts.iter().any(|(artifact, _)| artifact.file == *file));
        }
    }
    if tried.is_empty() {
        let named = contract.map(|name| format!(" named `{name}`")).unwrap_or_default();
        return Err(first_error.map_or(SourceError::NoContract(named), SourceError::Compile));
    }
    let hint = if same_functions {
        "Give the source and the compiler settings that were deployed"
    } else {
        "It has a function that the live code lacks; give the source that was deployed"
    };
    names.truncate(8);
    Err(SourceError::Mismatch { contracts: names.join(", "), tried, hint })
}

/// Files that share a compiler and settings are compiled in one run.
fn groups<'a>(project: &Project, files: &'a [String]) -> Vec<Vec<&'a str>> {
    let mut groups: Vec<(_, Vec<&str>)> = Vec::new();
    for file in files {
        let key =
            (compiler_for(project, &[file]).ok(), project.settings_for(file), project.missing_import(file).is_none());
        match groups.iter_mut().find(|(other, _)| *other == key) {
            Some((_, group)) => group.push(file),
            None => groups.push((key, vec![file])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}
