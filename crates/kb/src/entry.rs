//! What the knowledge base holds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use salve_core::{Class, Counterexample};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};
use utoipa::ToSchema;

use crate::{Embedding, KbError};

/// Raised whenever the features of an embedding change, since old vectors then mean nothing.
const FORMAT: u32 = 1;
const LONGEST_TITLE: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, Display, EnumIter, EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Partition {
    Bugs,
    KnownFixes,
    ExperimentalFixes,
    BadFixes,
}

/// A function with a bug, or an edit. It holds the shape of the code, and none of its text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub id: String,
    pub partition: Partition,
    pub class: Class,
    pub title: String,
    pub embedding: Embedding,
    /// What showed a bad fix to be bad.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counterexample: Option<Counterexample>,
    #[serde(default)]
    pub reward: f64,
    /// `None` for a built-in entry, which never goes stale.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_used: Option<Timestamp>,
}

impl Entry {
    /// The same shape in the same class gets the same id, so a fix keeps it as it moves between partitions.
    pub fn new(partition: Partition, class: Class, title: &str, embedding: Embedding) -> Self {
        let hash = blake3::Hasher::new().update(class.to_string().as_bytes()).update(&embedding.to_bytes()).finalize();
        let kind = if partition == Partition::Bugs { "bug" } else { "fix" };
        Self {
            id: format!("{kind}-{}", &hash.to_hex()[..16]),
            partition,
            class,
            title: title.chars().map(|it| if it.is_control() { ' ' } else { it }).take(LONGEST_TITLE).collect(),
            embedding,
            counterexample: None,
            reward: 0.0,
            last_used: Some(Timestamp::now()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Match {
    pub entry: Entry,
    pub similarity: f32,
}

/// The file that `salve kb export` writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub format: u32,
    pub entries: Vec<Entry>,
    pub rewards: BTreeMap<String, f64>,
}

impl Default for Export {
    fn default() -> Self {
        Self { format: FORMAT, entries: Vec::new(), rewards: BTreeMap::new() }
    }
}

impl Export {
    pub(crate) fn validate(&self) -> Result<(), KbError> {
        let invalid = |problem: String| Err(KbError::Invalid(problem));
        if self.format != FORMAT {
            return invalid(format!("the export has format {}, and this salve reads format {FORMAT}", self.format));
        }
        let is_line =
            |text: &str| (1..=LONGEST_TITLE).contains(&text.chars().count()) && !text.contains(char::is_control);
        for (index, entry) in self.entries.iter().enumerate() {
            if !is_line(&entry.id) || !is_line(&entry.title) {
                return invalid(format!(
                    "entry {index} needs an id and a title of one line, up to {LONGEST_TITLE} characters"
                ));
            }
            if entry.embedding.is_empty() {
                return invalid(format!("`{}` holds no code", entry.title));
            }
        }
        let mut rewards = self.rewards.values().chain(self.entries.iter().map(|entry| &entry.reward));
        match rewards.find(|reward| !(-1.0..=1.0).contains(*reward)) {
            Some(reward) => invalid(format!("a reward of {reward} is not between -1 and 1")),
            None => Ok(()),
        }
    }
}
