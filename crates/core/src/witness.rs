//! Call sequences: the one that shows a bug, and the one that tells two versions apart.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One call, as a person reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CallStep {
    /// The caller's role, such as `attacker` or `owner`.
    pub caller: String,
    /// The function with its arguments, such as `withdraw(1000)`.
    pub call: String,
    /// Wei sent, in decimal.
    pub value: String,
    /// What else matters here: a re-entry, time that passed, a token that returned false.
    pub note: Option<String>,
}

/// A short call sequence on the local EVM, with the harm that it was measured to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Witness {
    pub calls: Vec<CallStep>,
    pub harm: String,
    /// A Foundry test that fails on the old code and passes on a right fix.
    pub test: Option<String>,
    /// The harness's own record, from which it runs the sequence again.
    #[schema(value_type = Object)]
    pub replay: serde_json::Value,
}

/// The shortest sequence found that fails a gate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Counterexample {
    pub calls: Vec<CallStep>,
    /// What the last call did on the old code.
    pub old: String,
    /// What it did on the new.
    pub new: String,
    /// The harness's own record, from which it runs the sequence again.
    #[schema(value_type = Object)]
    pub replay: serde_json::Value,
}
