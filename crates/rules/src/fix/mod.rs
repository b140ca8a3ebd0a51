//! How each class is fixed.

use std::collections::BTreeMap;

use salve_core::{Edit, Unfixed};

/// One way to close all the findings that can be closed together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    /// The ids of the strategies that it combines, such as `reentrancy/effects-first`.
    pub strategies: Vec<String>,
    pub summary: String,
    pub edits: Vec<Edit>,
    /// Indexes of the detections that it closes.
    pub closes: Vec<usize>,
    /// Hex calldata that the upgrade transaction must carry.
    pub migration: Option<String>,
    /// Functions whose honest amounts or timing it has to change.
    pub changes: Vec<HonestChange>,
}

/// A change that only a person can accept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HonestChange {
    pub function: String,
    pub what: String,
}

/// Every fix that fits each detection.
#[derive(Clone, Debug, Default)]
pub struct Proposals {}

impl Proposals {
    /// Distinct patches, best first. `rewards` is by strategy id, and one that is absent has 0.
    pub fn patches(&self, _rewards: &BTreeMap<String, f64>) -> Vec<Patch> {
        Vec::new()
    }

    /// As [`Self::patches`], for some of the detections only.
    pub fn patches_for(&self, _detections: &[usize], _rewards: &BTreeMap<String, f64>) -> Vec<Patch> {
        Vec::new()
    }

    /// The detections with no sound fix: why, and what a person must decide.
    pub fn unfixed(&self) -> Vec<Unfixed> {
        Vec::new()
    }
}
