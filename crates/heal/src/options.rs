//! What `heal` and `verify` are asked to do. All of it is plain data, so that a worker can run it.

use serde::{Deserialize, Serialize};

/// Gate 5 does not pass on fewer calls than this.
pub const MIN_FUZZ_CALLS: u64 = 10_000;

/// How a patch is proven.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VerifyOptions {
    /// The contract that will be deployed, as `Name` or `file:Name`. It must be among those that the patch reaches.
    pub contract: Option<String>,
    pub seed: u64,
    /// State-changing calls compared, for each contract.
    pub fuzz_calls: u64,
    /// Whether Slither, Mythril, Echidna, a model and the project's tests may run.
    pub external: bool,
    /// Functions whose change is intended, by name or signature.
    pub allow_change: Vec<String>,
    /// The gates to run; all five if empty.
    pub gates: Vec<u8>,
    /// The text of a Foundry test that fails on the old code because of the bug.
    pub witness_test: Option<String>,
    /// The chain's limit on runtime code, in bytes.
    pub code_size_limit: usize,
}

impl Default for VerifyOptions {
    fn default() -> Self {
        Self {
            contract: None,
            seed: 0,
            fuzz_calls: MIN_FUZZ_CALLS,
            external: true,
            allow_change: Vec::new(),
            gates: Vec::new(),
            witness_test: None,
            code_size_limit: 24_576,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HealOptions {
    pub verify: VerifyOptions,
    /// US dollars at stake, which picks the route.
    pub tvl_estimate: Option<f64>,
    /// A person's patch, as path → new text. It is the only candidate.
    pub patched_sources: Option<std::collections::BTreeMap<String, String>>,
}
