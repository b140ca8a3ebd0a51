//! What a pipeline looks like from outside.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use salve_chain::{Approval, Handover, Proxy, Recovered, Rehearsal, Upgraded, Watch};
use salve_core::{Event, HealReport, HealStatus, Phase, Stage};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, Display, EnumString, EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Running,
    AwaitingApproval,
    Paused,
    Monitoring,
    Healed,
    Clean,
    Partial,
    Unproven,
    Unhealed,
    RolledBack,
    Frozen,
    Failed,
}

impl Status {
    /// Only an order from two approvers changes a finished pipeline.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Running | Self::AwaitingApproval | Self::Paused | Self::Monitoring)
    }
}

impl From<HealStatus> for Status {
    fn from(status: HealStatus) -> Self {
        match status {
            HealStatus::Clean => Self::Clean,
            HealStatus::Healed => Self::Healed,
            HealStatus::Partial => Self::Partial,
            HealStatus::Unproven => Self::Unproven,
            HealStatus::Unhealed => Self::Unhealed,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub pipeline_id: String,
    pub status: Status,
    /// Why it has this status, in words. While `running`, its latest event; for `failed`, the cause and the next step.
    pub reason: String,
    pub contract: String,
    #[schema(value_type = Option<String>)]
    pub contract_address: Option<Address>,
    pub submitted_by: String,
    /// RFC 3339.
    pub created_at: String,
    /// When the status last changed.
    pub updated_at: String,
}

/// A pipeline's whole state. What a stage makes is null until that stage has run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pipeline {
    #[serde(flatten)]
    pub summary: Summary,
    /// The stages that have begun, in order.
    pub stages: Vec<StageState>,
    /// The submitted files, as path → text.
    pub sources: BTreeMap<String, String>,
    pub report: Option<HealReport>,
    /// What a signer reads, in Markdown.
    pub evidence: Option<String>,
    /// The Keccak-256 of `evidence`, which an approval signs.
    #[schema(value_type = Option<String>)]
    pub evidence_hash: Option<B256>,
    /// The proxy and its authority, as they were before the upgrade.
    pub proxy: Option<Proxy>,
    pub rehearsal: Option<Rehearsal>,
    /// The approval of the upgrade, with those who have signed so far.
    pub approval: Option<Approval>,
    /// What a Safe or a timelock must run, while salve waits for it: an order if there is one, else the upgrade.
    pub handover: Option<Handover>,
    /// The upgrade and its transactions. `previous` is the rollback target.
    pub upgrade: Option<Upgraded>,
    /// The baseline, a sample for each block, and the alerts.
    pub watch: Option<Watch>,
    /// The knowledge base's reward for each strategy of the patch, after the outcome was recorded.
    pub rewards: BTreeMap<String, f64>,
    pub recoveries: Vec<Recovery>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StageState {
    pub stage: Stage,
    /// `started`, `finished` or `failed`.
    pub phase: Phase,
    /// Its latest message.
    pub message: String,
    pub started_at: String,
    pub updated_at: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RecordedEvent {
    /// From 1, with no gaps, within one pipeline.
    pub id: u32,
    pub at: String,
    /// The pipeline's status once this had happened.
    pub status: Status,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RecoveryKind {
    Rollback,
    Freeze,
    Unfreeze,
}

/// A rollback, freeze or unfreeze that reached the chain.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Recovery {
    pub kind: RecoveryKind,
    pub at: String,
    /// Empty if the monitor acted on measured harm.
    pub ordered_by: Vec<String>,
    pub reason: String,
    pub previous_status: Status,
    #[serde(flatten)]
    pub result: Recovered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub at: String,
    /// A token's name, a GitHub login, or `salve` itself.
    pub actor: String,
    pub action: String,
    pub pipeline_id: Option<String>,
    pub detail: String,
}
