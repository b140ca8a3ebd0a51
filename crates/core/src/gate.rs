//! The result of each of the five gates, and the verdict that they add up to.

use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

use crate::Counterexample;

const NAMES: [&str; 5] = ["closed", "compiles", "compatible", "not a bad fix", "behaviour kept"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GateStatus {
    Pass,
    Fail,
    NotRun,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Gate {
    /// From 1 to 5.
    pub gate: u8,
    pub name: String,
    pub status: GateStatus,
    pub detail: String,
    pub counterexample: Option<Counterexample>,
    /// What this gate did not check: an absent tool, a function that was not compared.
    pub not_checked: Vec<String>,
}

impl Gate {
    /// # Panics
    /// If `gate` is not from 1 to 5.
    pub fn new(gate: u8, status: GateStatus, detail: impl Into<String>) -> Self {
        let name = NAMES[usize::from(gate) - 1].to_owned();
        Self { gate, name, status, detail: detail.into(), counterexample: None, not_checked: Vec::new() }
    }

    pub fn pass(gate: u8, detail: impl Into<String>) -> Self {
        Self::new(gate, GateStatus::Pass, detail)
    }

    pub fn fail(gate: u8, detail: impl Into<String>) -> Self {
        Self::new(gate, GateStatus::Fail, detail)
    }

    pub fn not_run(gate: u8, detail: impl Into<String>) -> Self {
        Self::new(gate, GateStatus::NotRun, detail)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Accept,
    Refuse,
    Unproven,
}

impl Verdict {
    /// The only way to a proven patch: each of the five gates is there, and all of them passed.
    pub fn of(gates: &[Gate]) -> Self {
        if gates.iter().any(|gate| gate.status == GateStatus::Fail) {
            Self::Refuse
        } else if gates.iter().all(|gate| gate.status == GateStatus::Pass)
            && (1..=5).all(|number| gates.iter().any(|gate| gate.gate == number))
        {
            Self::Accept
        } else {
            Self::Unproven
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_five_passes_are_accepted() {
        let mut gates: Vec<Gate> = (1..=5).map(|number| Gate::pass(number, "")).collect();
        assert_eq!(Verdict::of(&gates), Verdict::Accept);
        assert_eq!(Verdict::of(&gates[1..3]), Verdict::Unproven);
        assert_eq!(Verdict::of(&[]), Verdict::Unproven);
        gates[0] = Gate::not_run(1, "no witness");
        assert_eq!(Verdict::of(&gates), Verdict::Unproven);
        gates[4] = Gate::fail(5, "differs");
        assert_eq!(Verdict::of(&gates), Verdict::Refuse);
    }
}
