//! The stages that need no key: read, match, detect, patch and verify. They run in a child process, so that no
//! source can crash or starve the process that holds the key.

mod child;
mod pool;
mod work;

use std::collections::BTreeMap;

use alloy_primitives::{B256, Bytes, keccak256};
pub use child::serve_parent;
pub use pool::{Analysts, Limits, Trust};
use salve_chain::source::Release;
use salve_core::{Event, HealReport};
use salve_heal::HealOptions;
use salve_kb::{Embedding, Partition};
use salve_llm::{Prompt, Role};
use salve_solidity::project::Project;
use semver::Version;
use serde::{Deserialize, Serialize};

/// The hidden command that calls `serve_parent`.
pub const CHILD_COMMAND: &str = "analyse";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// Text from a client, not yet parsed.
    Sources { sources: BTreeMap<String, String>, compiler: Option<Version>, openzeppelin: Option<Version> },
    /// A project that the command line has opened.
    Project(Box<Project>),
}

impl Code {
    /// The user's own files, as path → text.
    pub fn into_sources(self) -> BTreeMap<String, String> {
        match self {
            Self::Sources { sources, .. } => sources,
            Self::Project(project) => {
                project.selected().map(|(path, file)| (path.to_owned(), file.text.to_string())).collect()
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) code: Code,
    pub(crate) options: HealOptions,
    /// The runtime code that the source must match, if the patch is for a proxy.
    pub(crate) live_code: Option<Bytes>,
    /// A worker's report. Its chosen edits go through the gates again, in place of a search for a patch.
    pub(crate) claimed: Option<HealReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Analysis {
    pub(crate) report: HealReport,
    /// Markdown.
    pub(crate) evidence: String,
    /// The contract that matched the live code.
    pub(crate) contract: Option<String>,
    /// The chosen patch, built to replace the live code.
    pub(crate) release: Option<Release>,
}

impl Analysis {
    pub(crate) fn evidence_hash(&self) -> B256 {
        keccak256(&self.evidence)
    }
}

/// A line from the parent to the child.
#[derive(Serialize, Deserialize)]
enum Told {
    /// `models` names the review and the code model, if the parent has them.
    Run {
        task: Box<Task>,
        models: Option<[String; 2]>,
        rewards: BTreeMap<String, f64>,
    },
    Answer(Result<serde_json::Value, String>),
}

/// A line from the child to the parent. The child has no network, so it asks for what needs one.
#[derive(Serialize, Deserialize)]
enum Said {
    Event(Event),
    Install { packages: Vec<String>, version: String },
    Ask { role: Role, prompt: Prompt },
    Search { partition: Partition, queries: Vec<Embedding>, least: f32 },
    Done(Result<Box<Analysis>, String>),
}
