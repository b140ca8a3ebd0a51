//! What solc built.

use std::collections::BTreeMap;

use alloy_json_abi::JsonAbi;
use alloy_primitives::{Address, Bytes, hex};
use foundry_compilers_artifacts_solc::Offsets;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::CompileError;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub compiler: Version,
    pub artifacts: Vec<Artifact>,
    /// File names by source id, as source maps give it.
    pub sources: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub file: String,
    pub name: String,
    pub abi: JsonAbi,
    pub creation: Code,
    pub runtime: Code,
    /// solc's `storageLayout`; null before 0.5.13.
    pub storage_layout: Value,
    /// solc's `transientStorageLayout`; null before 0.8.27.
    pub transient_layout: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    /// With zeros in place of library addresses and immutables.
    pub bytes: Bytes,
    pub source_map: String,
    pub links: Vec<Link>,
    pub immutables: Vec<Immutable>,
}

/// The byte offsets at which a library's 20-byte address goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub file: String,
    pub library: String,
    pub offsets: Vec<usize>,
}

/// The byte offsets at which an immutable's 32-byte value goes. In order of `id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Immutable {
    /// The declaration's id in this run's syntax tree; another run numbers differently.
    pub id: String,
    pub offsets: Vec<usize>,
}

impl Build {
    /// By `Name` or `path:Name`.
    pub fn artifact(&self, name: &str) -> Result<&Artifact, CompileError> {
        let named = |artifact: &&Artifact| artifact.name == name || artifact.qualified_name() == name;
        let matches: Vec<&Artifact> = self.artifacts.iter().filter(named).collect();
        let name = name.to_owned();
        match matches[..] {
            [only] => Ok(only),
            [] => Err(CompileError::NoContract {
                name,
                known: self.artifacts.iter().map(Artifact::qualified_name).collect(),
            }),
            _ => Err(CompileError::Ambiguous {
                name,
                matches: matches.into_iter().map(Artifact::qualified_name).collect(),
            }),
        }
    }

    pub(super) fn parse(compiler: &Version, output: &str) -> Result<Self, CompileError> {
        let crashed = |reason: String| CompileError::Crashed { compiler: compiler.clone(), reason };
        let output: Output = serde_json::from_str(output).map_err(|error| crashed(error.to_string()))?;
        let errors = output.errors.into_iter().filter(|error| error.severity == "error");
        let messages: Vec<String> =
            errors.map(|error| error.formatted_message.unwrap_or(error.message).trim_end().to_owned()).collect();
        if !messages.is_empty() {
            return Err(CompileError::Refused { compiler: compiler.clone(), messages });
        }

        let by_id: BTreeMap<u32, String> = output.sources.into_iter().map(|(name, source)| (source.id, name)).collect();
        let mut artifacts = Vec::new();
        for (file, contracts) in output.contracts {
            for (name, contract) in contracts {
                let Some(abi) = contract.abi else { continue };
                artifacts.push(Artifact {
                    file: file.clone(),
                    name,
                    abi: readable_abi(abi),
                    creation: contract.evm.bytecode.into_code().map_err(crashed)?,
                    runtime: contract.evm.deployed_bytecode.into_code().map_err(crashed)?,
                    storage_layout: contract.storage_layout,
                    transient_layout: contract.transient_storage_layout,
                });
            }
        }
        Ok(Self { compiler: compiler.clone(), artifacts, sources: by_id.into_values().collect() })
    }
}

/// A library's ABI can name storage types, which nothing outside can call with; those items are left out.
fn readable_abi(items: Vec<Value>) -> JsonAbi {
    items
        .iter()
        .filter_map(|item| serde_json::from_str::<alloy_json_abi::AbiItem<'static>>(&item.to_string()).ok())
        .collect()
}

impl Artifact {
    pub fn qualified_name(&self) -> String {
        format!("{}:{}", self.file, self.name)
    }

    /// False for an interface or an abstract contract.
    pub fn is_deployable(&self) -> bool {
        !self.creation.bytes.is_empty()
    }
}

impl Code {
    /// The code with each library's address filled in.
    pub fn linked(&self, address_of: impl Fn(&Link) -> Option<Address>) -> Result<Bytes, CompileError> {
        let mut bytes = self.bytes.to_vec();
        for link in &self.links {
            let unlinked = || CompileError::Unlinked(format!("{}:{}", link.file, link.library));
            let address = address_of(link).ok_or_else(unlinked)?;
            for &offset in &link.offsets {
                bytes.get_mut(offset..offset + 20).ok_or_else(unlinked)?.copy_from_slice(address.as_slice());
            }
        }
        Ok(bytes.into())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Output {
    errors: Vec<Diagnostic>,
    sources: BTreeMap<String, Source>,
    contracts: BTreeMap<String, BTreeMap<String, Contract>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Diagnostic {
    severity: String,
    message: String,
    formatted_message: Option<String>,
}

#[derive(Deserialize)]
struct Source {
    id: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Contract {
    abi: Option<Vec<Value>>,
    evm: Evm,
    storage_layout: Value,
    transient_storage_layout: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Evm {
    bytecode: Bytecode,
    deployed_bytecode: Bytecode,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Bytecode {
    object: String,
    source_map: String,
    link_references: BTreeMap<String, BTreeMap<String, Vec<Offsets>>>,
    immutable_references: BTreeMap<String, Vec<Offsets>>,
}

impl Bytecode {
    fn into_code(self) -> Result<Code, String> {
        let starts = |places: Vec<Offsets>| places.iter().map(|place| place.start as usize).collect::<Vec<_>>();
        let mut links = Vec::new();
        for (file, libraries) in self.link_references {
            let link = |(library, places)| Link { file: file.clone(), library, offsets: starts(places) };
            links.extend(libraries.into_iter().map(link));
        }
        let mut digits = self.object.into_bytes();
        for offset in links.iter().flat_map(|link| &link.offsets) {
            digits.get_mut(offset * 2..offset * 2 + 40).ok_or("a library link is outside the code")?.fill(b'0');
        }
        let mut immutables: Vec<Immutable> = self
            .immutable_references
            .into_iter()
            .map(|(id, places)| Immutable { id, offsets: starts(places) })
            .collect();
        immutables.sort_by_key(|immutable| immutable.id.parse::<u64>().ok());
        let bytes = hex::decode(digits).map_err(|error| error.to_string())?.into();
        Ok(Code { bytes, source_map: self.source_map, links, immutables })
    }
}
