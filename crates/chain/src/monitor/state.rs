//! A watch as plain data. Saved after each batch of blocks, it is all that a restart needs.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256};
use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

use super::Baseline;
use crate::{Book, Handover, Proxy, Recovered, Remedy, Subject, ledger::Reading};

/// Beyond this many samples, older blocks in which nothing happened are left out.
const FULL_SAMPLES: usize = 256;
const MAX_ALERTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Watch {
    pub job: String,
    /// The proxy before the upgrade, without its code.
    pub before: Proxy,
    #[schema(value_type = String)]
    pub implementation: Address,
    /// The upgrade's block.
    pub first_block: u64,
    /// The least number of blocks to follow after it.
    pub blocks: u64,
    /// Whether harm is answered by a rollback. Otherwise it is by a freeze.
    pub previous_is_clean: bool,
    pub baseline: Baseline,
    /// By block.
    pub samples: Vec<Sample>,
    pub alerts: Vec<Alert>,
    pub harm: Option<Harm>,
    /// The recovery, ready to send, where salve may not send it.
    pub handover: Option<Handover>,
    /// The recovery that ended the watch, if salve saw it through.
    pub recovered: Option<Recovered>,
    pub transactions_seen: u64,
    #[schema(value_type = Object)]
    pub(crate) memory: Memory,
}

/// What a watch keeps for its own work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memory {
    /// The upgrade's transaction, if there was an upgrade.
    pub(crate) transaction: Option<B256>,
    /// The time of the first block.
    pub(crate) started_at: u64,
    /// What two approvers must still sign before salve may send a recovery.
    pub(crate) unapproved: Option<Subject>,
    /// The patch is meant to refuse honest calls at times, as a check on a stale price does.
    pub(crate) refusals_intended: bool,
    /// What failed for the new code on the state from before the upgrade, when nobody could have provoked it.
    pub(crate) broken_from_start: Vec<HarmKind>,
    /// One for each book, at `read_at`.
    pub(crate) readings: Vec<Reading>,
    pub(crate) read_at: u64,
    /// The holders from before the upgrade that have not taken part in a transaction since.
    pub(crate) passive: BTreeSet<Address>,
    /// Since honest calls last worked.
    pub(crate) operator_has_called: bool,
    /// The block at which honest calls were last compared; `None` when they are due.
    pub(crate) compared_at: Option<u64>,
    /// The block from which a recovery may be tried again.
    pub(crate) retry_at: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    pub block: u64,
    #[schema(value_type = String)]
    pub hash: B256,
    pub timestamp: u64,
    /// That reached the contract, directly or not.
    pub transactions: u32,
    pub reverts: u32,
    /// The mean of the direct calls that succeeded.
    pub gas: Option<u64>,
    /// One for each of the baseline's books.
    pub levels: Vec<Level>,
    /// The signals that stand at this block.
    pub signals: Vec<AlertKind>,
}

/// A book's figures, in whole units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Level {
    pub assets: f64,
    /// Absent where the contract's claims are unknown.
    pub claims: Option<f64>,
    /// How much the shortfall has grown since the upgrade, loans and payments by or to operators aside.
    pub lost: f64,
    /// The part of its growth that those explain.
    pub excused: f64,
    /// Claims that were taken without consent since the upgrade.
    pub seized: f64,
}

impl Level {
    pub(super) fn of(book: &Book, reading: &Reading) -> Self {
        Self::default().moved_to(book, reading)
    }

    pub(super) fn moved_to(self, book: &Book, reading: &Reading) -> Self {
        Self {
            assets: book.units(reading.assets),
            claims: book.has_claims().then(|| book.units(reading.owed())),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertKind {
    GasSpike,
    BalanceDrift,
    RevertSpike,
    /// Something changed for holders that is not measured harm.
    Notice,
    Harm,
    Recovery,
    Reorg,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    pub block: u64,
    pub kind: AlertKind,
    pub message: String,
}

/// Least grave first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HarmKind {
    /// Assets fell below claims, and no transaction that salve can replay accounts for it. It never acts on this.
    Unexplained,
    /// An honest deposit fails, or costs several times more.
    Deposit,
    /// An honest withdrawal costs several times more.
    Gas,
    /// An honest withdrawal fails.
    Withdrawal,
    /// Claims fell without their holders' consent.
    Seizure,
    /// Assets fell below claims.
    Shortfall,
}

impl HarmKind {
    /// Found by simulating at the head, and not in a block's transactions.
    pub(super) fn is_simulated(self) -> bool {
        matches!(self, Self::Deposit | Self::Gas | Self::Withdrawal)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Harm {
    pub kind: HarmKind,
    pub block: u64,
    pub message: String,
    #[schema(value_type = Vec<String>)]
    pub transactions: Vec<B256>,
    /// The same transactions do harm on the previous code too.
    pub previous_misbehaves: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WatchEnd {
    Clean,
    RolledBack,
    Frozen,
    /// There is harm that salve could not or must not act on.
    Harmed,
    /// Someone upgraded the proxy again.
    Superseded,
    /// A reorg took the upgrade out of its block. Upgrade again, which sends it again if need be, and watch anew.
    Dropped,
}

impl Watch {
    /// How many blocks after the first have been read.
    pub fn blocks_read(&self) -> u64 {
        self.next_block().saturating_sub(self.first_block + 1)
    }

    /// The approval that a recovery still needs, on a chain where the upgrade did not bring one.
    pub fn unapproved(&self) -> Option<&Subject> {
        self.memory.unapproved.as_ref()
    }

    pub(super) fn next_block(&self) -> u64 {
        self.samples.last().map_or(self.first_block, |sample| sample.block + 1)
    }

    pub(super) fn levels(&self) -> &[Level] {
        self.samples.last().map_or(&self.baseline.levels, |sample| &sample.levels)
    }

    pub(super) fn record(&mut self, sample: Sample) {
        self.transactions_seen += u64::from(sample.transactions);
        self.samples.push(sample);
        if let Some(old) = self.samples.len().checked_sub(FULL_SAMPLES + 1).filter(|old| *old > 0)
            && self.samples[old].transactions == 0
        {
            self.samples.remove(old);
        }
    }

    /// Signals say for themselves when they are new; any other message is given once.
    pub(super) fn alert(&mut self, block: u64, kind: AlertKind, message: String) {
        let has_room = self.alerts.len() < MAX_ALERTS || matches!(kind, AlertKind::Harm | AlertKind::Recovery);
        if has_room && self.alerts.iter().all(|alert| alert.message != message) {
            self.alerts.push(Alert { block, kind, message });
        }
    }

    /// Keeps the gravest harm.
    pub(super) fn suffer(&mut self, harm: Harm) {
        if self.harm.as_ref().is_none_or(|known| known.kind < harm.kind) {
            self.alert(harm.block, AlertKind::Harm, format!("harm in block {}: {}", harm.block, harm.message));
            (self.harm, self.memory.retry_at) = (Some(harm), 0);
        }
    }

    /// What the harm calls for, if anything.
    pub(super) fn remedy(&self) -> Option<Remedy> {
        let harm = self.harm.as_ref().filter(|harm| harm.kind != HarmKind::Unexplained)?;
        if self.previous_is_clean && !harm.previous_misbehaves {
            return Some(Remedy::Rollback { to: self.before.implementation });
        }
        // A freeze stops withdrawals, which is worse than dear ones or no deposits.
        (harm.kind >= HarmKind::Withdrawal).then_some(Remedy::Freeze)
    }
}
