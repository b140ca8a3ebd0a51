//! What detection reports.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};
use utoipa::ToSchema;

use crate::Witness;

/// A kind of bug. A rule is finer than a class.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    Display,
    EnumString,
    EnumIter,
    IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Class {
    Reentrancy,
    AccessControl,
    TxOrigin,
    UnprotectedInitializer,
    UnprotectedUpgrade,
    UnsafeDelegatecall,
    ArbitraryFrom,
    UncheckedCall,
    UncheckedTransfer,
    Arithmetic,
    SignatureReplay,
    StaleOracle,
    SpotPrice,
    ShareInflation,
    MsgValueLoop,
    DenialOfService,
    FlashVote,
    MissingTimelock,
    BadRandomness,
    Timestamp,
    FrontRunning,
    UninitializedStorage,
    Logic,
}

/// Impact if the finding is real, least first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema, Display, EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Info,
    Low,
    Medium,
    High,
}

impl Severity {
    /// High or medium: a contract is not healed while one of these is left.
    pub fn is_serious(self) -> bool {
        self >= Self::Medium
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Lane {
    Static,
    Symbolic,
    Semantic,
    Governance,
    Threat,
}

/// How much effort a contract gets. No route skips a gate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Route {
    #[default]
    Fast,
    Medium,
    Slow,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub class: Class,
    pub rule: String,
    pub severity: Severity,
    /// How likely the finding is to be real, from 0 to 1.
    pub confidence: f64,
    /// Relative to the project root.
    pub file: String,
    pub line: u32,
    pub end_line: u32,
    /// Byte offsets in the file, as the user saved it.
    pub start: u32,
    pub end: u32,
    pub contract: String,
    pub function: String,
    pub message: String,
    pub related: Vec<Related>,
    pub lanes: Vec<Lane>,
    pub witness: Option<Witness>,
}

/// Another place that takes part in a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Related {
    pub file: String,
    pub line: u32,
    pub start: u32,
    pub end: u32,
    pub note: String,
}

/// A file that could not be read. It never passes for clean.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Skipped {
    pub file: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LaneOutcome {
    Ran,
    Absent,
    Failed,
    TimedOut,
}

/// What one engine of a lane did, so that a crash is never taken for a clean result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LaneReport {
    pub lane: Lane,
    pub engine: String,
    pub outcome: LaneOutcome,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ScanReport {
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
    pub lanes: Vec<LaneReport>,
}
