//! The compiled patch, linked as the live code is.

use alloy::json_abi::{JsonAbi, StateMutability};
use alloy_primitives::{Address, Bytes, Selector};
use salve_core::unified_diff;
use salve_solidity::{
    compile::{Artifact, Build, Code, Link, compile},
    project::{Project, Role},
};
use serde::{Deserialize, Serialize};

use super::{Matched, SourceError, matches};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub compiler: semver::Version,
    pub old: CodeVersion,
    pub new: CodeVersion,
    pub libraries: Vec<Library>,
    /// The new code's view functions, which a freeze goes on answering.
    pub views: Vec<Selector>,
    /// What approvers are shown, and sign the hash of.
    pub diff: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeVersion {
    pub artifact: Artifact,
    /// Linked, with no constructor arguments.
    pub creation: Bytes,
}

/// An external library that the live code calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    pub name: String,
    pub address: Address,
    /// What its source compiles to.
    pub runtime: Code,
}

/// Compiles `patched`, which is `matched.project` with the patch applied.
pub fn release(matched: &Matched, patched: &Project, live: &[u8]) -> Result<Release, SourceError> {
    let (old_build, new_build) = (compile(&matched.project, &matched.file)?, compile(patched, &matched.file)?);
    let name = matched.qualified_name();
    let (old, new) = (old_build.artifact(&name)?, new_build.artifact(&name)?);

    let name_of = |link: &Link| format!("{}:{}", link.file, link.library);
    let runtime_in = |build: &Build, link: &Link| build.artifact(&name_of(link)).map(|library| library.runtime.clone());
    let mut libraries = Vec::new();
    for link in &old.runtime.links {
        let address = link.offsets.first().and_then(|offset| live.get(*offset..offset + 20)).map(Address::from_slice);
        let address = address.ok_or_else(|| SourceError::Library(name_of(link)))?;
        libraries.push(Library { name: name_of(link), address, runtime: runtime_in(&old_build, link)? });
    }
    let live_library = |link: &Link| libraries.iter().find(|library| library.name == name_of(link));
    for link in &new.creation.links {
        let patched = runtime_in(&new_build, link)?;
        if !live_library(link).is_some_and(|library| matches(&library.runtime, &patched.bytes)) {
            return Err(SourceError::Library(name_of(link)));
        }
    }
    let version = |artifact: &Artifact| -> Result<CodeVersion, SourceError> {
        let creation = artifact.creation.linked(|link| live_library(link).map(|library| library.address))?;
        Ok(CodeVersion { artifact: artifact.clone(), creation })
    };

    let own_files = patched.files.iter().filter(|(_, file)| file.role != Role::Dependency);
    let diff =
        own_files.map(|(name, file)| unified_diff(name, matched.project.text(name).unwrap_or_default(), &file.text));
    let compiler = new_build.compiler.clone();
    Ok(Release {
        compiler,
        old: version(old)?,
        new: version(new)?,
        views: views(&new.abi),
        diff: diff.collect(),
        libraries,
    })
}

pub fn views(abi: &JsonAbi) -> Vec<Selector> {
    let is_view = |mutability| matches!(mutability, StateMutability::View | StateMutability::Pure);
    abi.functions().filter(|function| is_view(function.state_mutability)).map(|function| function.selector()).collect()
}
