//! One compiled version of the contract under test.

use std::sync::Arc;

use alloy_json_abi::Function;
use alloy_primitives::{Address, Bytes, U256, keccak256};
use rustc_hash::FxHashMap;
use salve_evm::{Evm, Trace};
use salve_solidity::compile::{Artifact, Build, CompileError, Link};

use super::WorldError;

/// Libraries that link one another in a ring cannot be built, so this is never reached by real code.
const MAX_LINK_DEPTH: usize = 16;

/// Cheap to clone.
#[derive(Clone)]
pub struct Subject {
    pub build: Arc<Build>,
    index: usize,
    functions: Arc<FxHashMap<[u8; 4], Function>>,
}

impl Subject {
    pub fn new(build: Arc<Build>, file: &str, name: &str) -> Result<Self, WorldError> {
        let artifact = build.artifact(&format!("{file}:{name}"))?;
        if !artifact.is_deployable() {
            return Err(WorldError::NotDeployable(name.to_owned()));
        }
        let index = build.artifacts.element_offset(artifact).unwrap_or_default();
        let functions = artifact.abi.functions().map(|function| (function.selector().0, function.clone())).collect();
        Ok(Self { build, index, functions: Arc::new(functions) })
    }

    pub fn artifact(&self) -> &Artifact {
        &self.build.artifacts[self.index]
    }

    pub fn name(&self) -> &str {
        &self.artifact().name
    }

    /// The function that this calldata selects.
    pub fn function(&self, data: &[u8]) -> Option<&Function> {
        self.functions.get(data.first_chunk::<4>()?)
    }

    /// Deploys the libraries that are not there yet, and then the contract.
    pub fn deploy(
        &self,
        evm: &mut Evm,
        at: Address,
        from: Address,
        arguments: &[u8],
        value: U256,
    ) -> Result<Trace, CompileError> {
        let code = self.linked(evm, self.artifact(), 0)?;
        Ok(evm.deploy_at(at, from, [&code[..], arguments].concat(), value))
    }

    fn linked(&self, evm: &mut Evm, artifact: &Artifact, depth: usize) -> Result<Bytes, CompileError> {
        let mut placed: Vec<(&Link, Address)> = Vec::new();
        for link in artifact.creation.links.iter().filter(|_| depth < MAX_LINK_DEPTH) {
            let library = self.build.artifact(&format!("{}:{}", link.file, link.library))?;
            let code = self.linked(evm, library, depth + 1)?;
            // Placed by its code, so that a patched library never meets the old one's address.
            let address = Address::from_word(keccak256(&code));
            if evm.code(address).is_empty() {
                evm.deploy_at(address, Address::repeat_byte(0x1b), code, U256::ZERO);
            }
            placed.push((link, address));
        }
        artifact.creation.linked(|link| placed.iter().find(|(known, _)| *known == link).map(|(_, address)| *address))
    }
}

impl std::fmt::Debug for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.artifact().qualified_name())
    }
}
