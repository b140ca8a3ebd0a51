//! What `heal` and `verify` are asked to do. It is plain data, so that a worker can run it.

use std::collections::BTreeMap;

use alloy_primitives::Bytes;
use salve_core::Route;
use salve_harness::{fuzz::DEFAULT_CALLS, world::WorldOptions};
use salve_kb::Kb;
use salve_llm::Models;
use serde::{Deserialize, Serialize};

use crate::scan::{ScanOptions, ScanSettings};

/// How a patch is proven.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VerifyOptions {
    /// The contract that will be deployed, as `Name` or `file:Name`. The patch must reach it.
    pub contract: Option<String>,
    /// That contract is known to be an implementation, whatever its source suggests.
    pub behind_proxy: bool,
    pub seed: u64,
    /// State-changing calls compared, for each contract. By default the route decides.
    pub fuzz_calls: Option<u64>,
    /// Whether Slither, Mythril, Echidna, a model and the project's tests may run.
    pub external: bool,
    /// Functions whose change is intended, by name or signature.
    pub allow_change: Vec<String>,
    /// The gates to run; all five if empty.
    pub gates: Vec<u8>,
    /// The text of a Foundry test that fails on the old code because of the bug.
    pub witness_test: Option<String>,
    /// The calldata of a person's migration. One that takes no arguments is found without it.
    pub migration: Option<Bytes>,
    /// The chain's limit on runtime code, in bytes.
    pub code_size_limit: usize,
    /// How to deploy contracts that salve cannot set up by itself.
    pub setup: WorldOptions,
    /// Only read here. [`crate::learn`] writes to it.
    pub knowledge: Kb,
}

impl Default for VerifyOptions {
    fn default() -> Self {
        Self {
            contract: None,
            behind_proxy: false,
            seed: 0,
            fuzz_calls: None,
            external: true,
            allow_change: Vec::new(),
            gates: Vec::new(),
            witness_test: None,
            migration: None,
            code_size_limit: 24_576,
            setup: WorldOptions::default(),
            knowledge: Kb::default(),
        }
    }
}

impl VerifyOptions {
    pub(crate) fn calls_on(&self, route: Route) -> u64 {
        self.fuzz_calls.unwrap_or(match route {
            Route::Fast => DEFAULT_CALLS,
            Route::Medium => 2 * DEFAULT_CALLS,
            Route::Slow => 3 * DEFAULT_CALLS,
        })
    }

    pub(crate) fn scan(&self) -> ScanOptions {
        ScanOptions { seed: self.seed, setup: self.setup.clone(), ..ScanOptions::default() }
    }

    /// Whether `--allow-change` names this function, which a fix may give by its name alone.
    pub(crate) fn accepts(&self, function: &str) -> bool {
        self.allow_change.iter().any(|given| names(given, function) || names(function, given))
    }

    pub(crate) fn runs(&self, gate: u8) -> bool {
        self.gates.is_empty() || self.gates.contains(&gate)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HealOptions {
    pub verify: VerifyOptions,
    pub scan: ScanSettings,
    /// US dollars at stake, which picks the route.
    pub tvl_estimate: Option<f64>,
    /// A person's patch, as path → new text. It is the only candidate.
    pub patched_sources: Option<BTreeMap<String, String>>,
    /// It holds a provider's key, so it never travels: the process that runs `heal` sets it.
    #[serde(skip)]
    pub models: Option<Models>,
}

/// Whether `given`, a name or a signature with or without its contract, names `signature`.
pub(crate) fn names(given: &str, signature: &str) -> bool {
    let given: String = given.rsplit('.').next().unwrap_or(given).split_whitespace().collect();
    given == signature || signature.split('(').next() == Some(&given)
}
