//! What `heal` and `verify` report.

use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

use crate::{Edit, Finding, Gate, LaneReport, Route, Skipped, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum HealStatus {
    /// Nothing serious was found.
    Clean,
    /// Proven, and no high or medium finding is left.
    Healed,
    /// Proven, and some are left.
    Partial,
    /// No gate failed, but one could not run.
    Unproven,
    Unhealed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Known,
    Experimental,
    Model,
    /// Written by a person.
    Submitted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FuzzStats {
    /// State-changing calls compared, each run on both versions.
    pub calls: u64,
    pub succeeded: u64,
    pub seed: u64,
}

/// Median gas of one function's successful calls, on each version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GasChange {
    pub function: String,
    pub old: u64,
    pub new: u64,
}

/// Of the changed lines that hold code, how many ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ChangedCoverage {
    pub lines: u32,
    pub covered: u32,
}

/// A deployable contract whose code the patch changes. Each one goes through the gates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GatedContract {
    pub file: String,
    pub name: String,
    /// Whether it was also checked as an upgrade of the old code behind a proxy.
    pub upgradeable: bool,
    pub compiler: String,
    /// keccak256 of the patched creation code, before library addresses and constructor arguments.
    pub creation_hash: String,
    /// Hex calldata that its upgrade transaction must carry.
    pub migration: Option<String>,
}

/// What the gates measured on the way to their result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Measurements {
    pub contracts: Vec<GatedContract>,
    /// Functions that the fix has to change for honest users, and that nobody has accepted with `--allow-change`.
    pub unaccepted: Vec<String>,
    pub fuzz: FuzzStats,
    pub gas: Vec<GasChange>,
    pub coverage: ChangedCoverage,
}

impl GatedContract {
    /// By `Name` or `file:Name`.
    pub fn is_named(&self, name: &str) -> bool {
        name == self.name || name.rsplit_once(':') == Some((&self.file, &self.name))
    }
}

impl Measurements {
    /// Adds what was measured on other contracts.
    pub fn add(&mut self, other: Self) {
        self.contracts.extend(other.contracts);
        self.unaccepted.extend(other.unaccepted);
        self.gas.extend(other.gas);
        self.fuzz.calls += other.fuzz.calls;
        self.fuzz.succeeded += other.fuzz.succeeded;
        self.fuzz.seed = self.fuzz.seed.max(other.fuzz.seed);
        self.coverage.lines += other.coverage.lines;
        self.coverage.covered += other.coverage.covered;
    }

    /// The migration call of the named contract, or the one that all the gated contracts share.
    pub fn migration(&self, contract: Option<&str>) -> Option<String> {
        let mut named = self.contracts.iter().filter(|gated| contract.is_none_or(|name| gated.is_named(name)));
        let first = named.next()?.migration.clone();
        first.filter(|calldata| named.all(|other| other.migration.as_ref() == Some(calldata)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Candidate {
    pub origin: Origin,
    /// The fix strategies that it combines, by their ids in the knowledge base.
    pub strategies: Vec<String>,
    pub summary: String,
    /// From 1: a failed gate feeds the next round.
    pub round: u8,
    pub edits: Vec<Edit>,
    pub diff: String,
    /// Indexes of the report's findings that it closes.
    pub closes: Vec<usize>,
    /// Hex calldata that the upgrade transaction must carry.
    pub migration: Option<String>,
    pub gates: Vec<Gate>,
    #[serde(flatten)]
    pub measurements: Measurements,
}

impl Candidate {
    pub fn verdict(&self) -> Verdict {
        Verdict::of(&self.gates)
    }
}

/// A finding with no sound fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Unfixed {
    /// Index in the report's findings.
    pub finding: usize,
    /// Why, and what a person must decide.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HealReport {
    pub status: HealStatus,
    pub route: Route,
    pub findings: Vec<Finding>,
    pub candidates: Vec<Candidate>,
    pub chosen: Option<usize>,
    pub unfixed: Vec<Unfixed>,
    pub skipped: Vec<Skipped>,
    pub lanes: Vec<LaneReport>,
}

impl HealReport {
    pub fn chosen_candidate(&self) -> Option<&Candidate> {
        self.candidates.get(self.chosen?)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct VerifyReport {
    pub verdict: Verdict,
    pub gates: Vec<Gate>,
    /// Findings in the old code, with their witnesses.
    pub findings: Vec<Finding>,
    /// Indexes of the findings that the patch closes.
    pub closes: Vec<usize>,
    pub diff: String,
    /// Hex calldata that the upgrade transaction must carry.
    pub migration: Option<String>,
    #[serde(flatten)]
    pub measurements: Measurements,
}
