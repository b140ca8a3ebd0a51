//! How a project wants to be compiled.

use semver::Version;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CompilerSettings {
    /// The compilers that the project names. With none, the newest that the pragmas allow is used.
    pub versions: Vec<Version>,
    pub optimizer: bool,
    pub runs: u32,
    pub via_ir: bool,
    /// The compiler's own default, unless set.
    pub evm_version: Option<String>,
    /// More keys of solc's `settings`, such as `metadata`; each replaces the one that salve would send.
    pub extra: serde_json::Map<String, serde_json::Value>,
}

impl Default for CompilerSettings {
    fn default() -> Self {
        Self {
            versions: Vec::new(),
            optimizer: false,
            runs: 200,
            via_ir: false,
            evm_version: None,
            extra: serde_json::Map::new(),
        }
    }
}
