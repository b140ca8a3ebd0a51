//! The knowledge base of bugs and fixes.
//!
//! It is the built-in entries together with what this installation has added and learned. The second part is one
//! SQLite file, which is made at the first write and which any number of processes may share.

mod embedding;
mod entry;
mod error;
mod health;
mod learning;
mod qdrant;
mod seeds;
mod store;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

pub use crate::{
    embedding::Embedding,
    entry::{Entry, Export, Match, Partition},
    error::KbError,
    health::{Conflict, Health, Stale},
    learning::{Lesson, Outcome},
};
use crate::{qdrant::Index, store::Store};

/// Two edits at least this similar count as the same fix.
pub const ALIKE: f32 = 0.85;
/// How many entries a search gives for one query.
const MOST_MATCHES: usize = 8;

#[derive(Clone, Default)]
pub struct KbSettings {
    /// `None` keeps everything in memory.
    pub data_dir: Option<PathBuf>,
    pub qdrant_url: Option<String>,
    pub qdrant_api_key: Option<String>,
}

impl KbSettings {
    /// From `SALVE_DATA_DIR` (else the user's data directory), `QDRANT_URL` and `QDRANT_API_KEY`.
    pub fn from_env(env: &dyn Fn(&str) -> Option<String>) -> Self {
        use etcetera::BaseStrategy;
        let usual = || Some(etcetera::choose_base_strategy().ok()?.data_dir().join("salve"));
        Self {
            data_dir: env("SALVE_DATA_DIR").map(PathBuf::from).or_else(usual),
            qdrant_url: env("QDRANT_URL"),
            qdrant_api_key: env("QDRANT_API_KEY"),
        }
    }
}

/// Cheap to clone. The default holds the built-in entries, in memory. It is serialised as a copy of what it holds.
#[derive(Clone, Default)]
pub struct Kb {
    store: Arc<Store>,
    index: Option<Arc<Index>>,
    relay: Option<Arc<Search>>,
}

type Search = dyn Fn(Partition, &[Embedding], f32) -> Result<Vec<Vec<Match>>, String> + Send + Sync;

impl Kb {
    /// Touches neither the disk nor the network.
    pub fn open(settings: &KbSettings) -> Result<Self, KbError> {
        let index = settings.qdrant_url.as_ref().map(|url| Index::new(url, settings.qdrant_api_key.clone()));
        let file = settings.data_dir.as_ref().map(|folder| folder.join("knowledge.sqlite"));
        Ok(Self { store: Arc::new(Store::new(file)), index: index.transpose()?.map(Arc::new), relay: None })
    }

    /// For a process with no files or network: `search` passes each search to one that has the real knowledge base.
    pub fn relayed(
        rewards: BTreeMap<String, f64>,
        search: impl Fn(Partition, &[Embedding], f32) -> Result<Vec<Vec<Match>>, String> + Send + Sync + 'static,
    ) -> Result<Self, KbError> {
        let kb = Self { relay: Some(Arc::new(search)), ..Self::default() };
        kb.import(&Export { rewards, ..Export::default() })?;
        Ok(kb)
    }

    /// For each query, the entries of `partition` that are at least `least` alike, best first.
    pub fn search(&self, partition: Partition, queries: &[Embedding], least: f32) -> Result<Vec<Vec<Match>>, KbError> {
        if let Some(relay) = &self.relay {
            return relay(partition, queries, least).map_err(KbError::Relayed);
        }
        let entries = self.entries(partition)?;
        let nearest = match &self.index {
            Some(index) => index.search(partition, &entries, queries, least)?,
            None => queries.iter().map(|query| nearest(&entries, query, least)).collect(),
        };
        let matched = nearest.iter().flatten().map(|&(index, _)| &entries[index]);
        self.store.touch(matched);
        let found = |(index, similarity): (usize, f32)| Match { entry: entries[index].clone(), similarity };
        Ok(nearest.into_iter().map(|nearest| nearest.into_iter().map(found).collect()).collect())
    }

    /// Rewards by strategy id, from -1 to 1. One that is absent has 0.
    pub fn rewards(&self) -> Result<BTreeMap<String, f64>, KbError> {
        self.store.rewards()
    }

    /// Adds an entry, or replaces the one with its id.
    pub fn add(&self, entry: Entry) -> Result<(), KbError> {
        self.import(&Export { entries: vec![entry], ..Export::default() })
    }

    /// All that was added or learned, without the built-in entries.
    pub fn export(&self) -> Result<Export, KbError> {
        Ok(Export { entries: self.store.entries(None)?, rewards: self.rewards()?, ..Export::default() })
    }

    /// Takes in all of an export or, if any of it is invalid, nothing.
    pub fn import(&self, export: &Export) -> Result<(), KbError> {
        export.validate()?;
        self.store.write(|writer| {
            export.entries.iter().try_for_each(|entry| writer.put(entry))?;
            export.rewards.iter().try_for_each(|(strategy, &reward)| writer.set_reward(strategy, reward))
        })
    }

    fn entries(&self, partition: Partition) -> Result<Vec<Entry>, KbError> {
        let mut entries = self.store.entries(Some(partition))?;
        let built_in = seeds::of(partition).filter(|seed| entries.iter().all(|entry| entry.id != seed.id));
        entries.extend(built_in.cloned().collect::<Vec<_>>());
        Ok(entries)
    }
}

fn nearest(entries: &[Entry], query: &Embedding, least: f32) -> Vec<(usize, f32)> {
    let scored = entries.iter().map(|entry| entry.embedding.similarity(query)).enumerate();
    let mut nearest: Vec<_> = scored.filter(|&(_, similarity)| similarity >= least).collect();
    nearest.sort_by(|a, b| b.1.total_cmp(&a.1));
    nearest.truncate(MOST_MATCHES);
    nearest
}

impl std::fmt::Debug for Kb {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Kb")
    }
}

impl Serialize for Kb {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.export().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Kb {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let kb = Self::default();
        kb.import(&Export::deserialize(deserializer)?).map_err(serde::de::Error::custom)?;
        Ok(kb)
    }
}
