//! Sizes, stale entries and conflicts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use utoipa::ToSchema;

use crate::{ALIKE, Entry, Kb, KbError, Partition, nearest};

const STALE_AFTER_DAYS: u64 = 90;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// The number of entries in each partition.
    pub partitions: BTreeMap<String, u64>,
    pub stale: Vec<Stale>,
    pub conflicts: Vec<Conflict>,
    /// What serves the vectors: `sqlite` or `qdrant`.
    pub vectors: String,
}

/// An entry that no search has matched for 90 days.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Stale {
    pub id: String,
    pub title: String,
    pub partition: Partition,
    pub days_unused: u64,
}

/// A good and a bad fix that are alike, by their titles and ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Conflict {
    pub good: String,
    pub bad: String,
    pub similarity: f32,
}

impl Kb {
    /// Fails if Qdrant is configured and does not answer.
    pub fn health(&self) -> Result<Health, KbError> {
        let mut health = Health { vectors: "sqlite".into(), ..Health::default() };
        if let Some(index) = &self.index {
            index.ping()?;
            health.vectors = "qdrant".into();
        }
        let bad_fixes = self.entries(Partition::BadFixes)?;
        let label = |entry: &Entry| format!("{} ({})", entry.title, entry.id);
        for partition in Partition::iter() {
            let entries = self.entries(partition)?;
            health.partitions.insert(partition.to_string(), entries.len() as u64);
            health.stale.extend(entries.iter().filter_map(stale));
            for good in
                entries.iter().filter(|_| matches!(partition, Partition::KnownFixes | Partition::ExperimentalFixes))
            {
                let conflict =
                    |(bad, similarity)| Conflict { good: label(good), bad: label(&bad_fixes[bad]), similarity };
                health.conflicts.extend(nearest(&bad_fixes, &good.embedding, ALIKE).into_iter().map(conflict));
            }
        }
        Ok(health)
    }
}

fn stale(entry: &Entry) -> Option<Stale> {
    let days_unused = u64::try_from(Timestamp::now().duration_since(entry.last_used?).as_hours() / 24).ok()?;
    let Entry { id, title, partition, .. } = entry;
    (days_unused >= STALE_AFTER_DAYS).then(|| Stale {
        id: id.clone(),
        title: title.clone(),
        partition: *partition,
        days_unused,
    })
}
