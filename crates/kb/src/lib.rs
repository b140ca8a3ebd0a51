//! The knowledge base of bugs and fixes.

use std::{collections::BTreeMap, path::PathBuf};

use salve_core::{Class, Counterexample};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Two edits at least this similar count as the same fix.
pub const ALIKE: f32 = 0.85;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Embedding {}

impl Embedding {
    /// What a unified diff changes.
    pub fn of_edit(_diff: &str) -> Self {
        Self {}
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Partition {
    Bugs,
    KnownFixes,
    ExperimentalFixes,
    BadFixes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub partition: Partition,
    pub class: Class,
    pub title: String,
    pub counterexample: Option<Counterexample>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Match {
    pub entry: Entry,
    pub similarity: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Refused,
    CleanWatch,
    RolledBack,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub partitions: BTreeMap<String, u64>,
    pub stale: Vec<Stale>,
    pub conflicts: Vec<Conflict>,
    pub vectors: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Stale {
    pub id: String,
    pub title: String,
    pub partition: Partition,
    pub days_unused: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Conflict {
    pub good: String,
    pub bad: String,
    pub similarity: f32,
}

#[derive(Debug, thiserror::Error)]
pub enum KbError {}

#[derive(Clone, Debug, Default)]
pub struct KbSettings {
    /// `None` keeps everything in memory.
    pub data_dir: Option<PathBuf>,
    pub qdrant_url: Option<String>,
    pub qdrant_api_key: Option<String>,
}

impl KbSettings {
    /// From `SALVE_DATA_DIR` (else the user's data directory), `QDRANT_URL` and `QDRANT_API_KEY`.
    pub fn from_env(_env: &dyn Fn(&str) -> Option<String>) -> Self {
        Self::default()
    }
}

/// Cheap to clone. The default holds the built-in entries, in memory.
#[derive(Clone, Debug, Default)]
pub struct Kb {}

impl Kb {
    pub fn open(_settings: &KbSettings) -> Result<Self, KbError> {
        Ok(Self {})
    }

    /// For each query, the entries of `partition` that are at least `least` alike, best first.
    pub fn search(&self, _partition: Partition, queries: &[Embedding], _least: f32) -> Result<Vec<Vec<Match>>, KbError> {
        Ok(vec![Vec::new(); queries.len()])
    }

    /// Rewards by strategy id. One that is absent has 0.
    pub fn rewards(&self) -> Result<BTreeMap<String, f64>, KbError> {
        Ok(BTreeMap::new())
    }

    /// Learns from what became of a patch that salve made.
    pub fn record(&self, _lesson: &Lesson<'_>) -> Result<(), KbError> {
        Ok(())
    }

    pub fn health(&self) -> Result<Health, KbError> {
        Ok(Health::default())
    }
}

pub struct Lesson<'a> {
    pub outcome: Outcome,
    pub candidate: &'a salve_core::Candidate,
    /// The class of the most serious finding that the candidate closes.
    pub class: Class,
}
