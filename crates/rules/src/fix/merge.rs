//! From the fixes of each detection to whole patches.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use salve_core::{Edit, Unfixed};
use salve_solidity::model::{FileId, Model};

use super::{Patch, change::compose, draft::Fix};

/// More than three rounds of three could not be tried.
const MOST_PATCHES: usize = 9;

#[derive(Clone, Debug)]
pub(super) struct Choices {
    pub(super) fixes: Vec<Fix>,
    /// What to tell a person if there is none.
    pub(super) otherwise: String,
}

/// Every fix that fits each detection.
#[derive(Clone, Debug, Default)]
pub struct Proposals {
    choices: Vec<Choices>,
    files: BTreeMap<FileId, (String, Arc<str>)>,
}

/// A detection, and its fixes in the order in which to try them.
type Ranked<'a> = (usize, Vec<&'a Fix>);

impl Proposals {
    pub(super) fn new(model: &Model, choices: Vec<Choices>) -> Self {
        let edited = choices.iter().flat_map(|it| &it.fixes).flat_map(|fix| &fix.changes).map(|it| it.span.file);
        let files = edited.unique().map(|file| (file, (model[file].path.clone(), model[file].text.clone()))).collect();
        let mut proposals = Self { choices: Vec::new(), files };
        for mut choice in choices {
            choice.fixes.retain(|fix| proposals.edits(&[fix]).is_some_and(|edits| !edits.is_empty()));
            proposals.choices.push(choice);
        }
        proposals
    }

    /// Distinct patches, best first. `rewards` is by strategy id, and one that is absent has 0.
    pub fn patches(&self, rewards: &BTreeMap<String, f64>) -> Vec<Patch> {
        self.patches_for(&(0..self.choices.len()).collect_vec(), rewards)
    }

    /// As [`Self::patches`], for some of the detections only.
    ///
    /// A fix that changes honest use cannot be proven, so the first patch leaves such fixes out and the second adds them.
    pub fn patches_for(&self, detections: &[usize], rewards: &BTreeMap<String, f64>) -> Vec<Patch> {
        let reward = |fix: &Fix| rewards.get(fix.strategy).copied().unwrap_or_default();
        let ranked = |with_changes: bool| -> Vec<Ranked<'_>> {
            let rank = |&detection: &usize| {
                let fixes = self.choices.get(detection)?.fixes.iter();
                let fixes = fixes.filter(|fix| with_changes || fix.honest_changes.is_empty()).sorted_by(|a, b| {
                    (b.honest_changes.is_empty().cmp(&a.honest_changes.is_empty()))
                        .then(reward(b).total_cmp(&reward(a)))
                });
                Some((detection, fixes.collect_vec())).filter(|(_, fixes)| !fixes.is_empty())
            };
            detections.iter().filter_map(rank).collect()
        };
        let (mut provable, mut complete) = (variants(ranked(false)).into_iter(), variants(ranked(true)).into_iter());
        let order = [provable.next(), complete.next()].into_iter().flatten().chain(provable).chain(complete);
        let patches = order.filter_map(|variant| self.merge(&variant));
        patches.unique_by(|patch| patch.edits.clone()).take(MOST_PATCHES).collect()
    }

    /// The detections with no sound fix: why, and what a person must decide.
    pub fn unfixed(&self) -> Vec<Unfixed> {
        let without = self.choices.iter().enumerate().filter(|(_, choices)| choices.fixes.is_empty());
        without.map(|(finding, choices)| Unfixed { finding, reason: choices.otherwise.clone() }).collect()
    }

    /// Takes each detection's first fix, or where fixes clash, the first that fits with those already taken.
    fn merge(&self, variant: &[Ranked<'_>]) -> Option<Patch> {
        let (mut closes, mut fixes): (Vec<usize>, Vec<&Fix>) = variant.iter().map(|(at, all)| (*at, all[0])).unzip();
        if self.edits(&fixes).is_none() {
            (closes, fixes) = Default::default();
            for (detection, options) in variant {
                if let Some(fix) = options.iter().find(|fix| self.edits(&[&fixes[..], &[fix]].concat()).is_some()) {
                    closes.push(*detection);
                    fixes.push(fix);
                }
            }
        }
        Some(Patch {
            strategies: fixes.iter().map(|fix| fix.strategy.to_owned()).unique().collect(),
            summary: fixes.iter().map(|fix| &fix.summary).unique().join("; "),
            edits: self.edits(&fixes).filter(|edits| !edits.is_empty())?,
            closes,
            migration: fixes.iter().find_map(|fix| fix.migration.clone()),
            changes: fixes.iter().flat_map(|fix| fix.honest_changes.clone()).dedup().collect(),
        })
    }

    fn edits(&self, fixes: &[&Fix]) -> Option<Vec<Edit>> {
        // An upgrade carries one call.
        if !fixes.iter().filter_map(|fix| fix.migration.as_ref()).all_equal() {
            return None;
        }
        let mut edits = Vec::new();
        for (&file, (path, text)) in &self.files {
            let changes = fixes.iter().flat_map(|fix| &fix.changes).filter(|change| change.span.file == file);
            for (span, new) in compose(text, changes)? {
                let edit = trimmed(path, span.start as usize, text.get(span.range())?, &new);
                match edits.last_mut() {
                    // Equal edits count once when they are applied, so those that touch are joined.
                    Some(last @ Edit { .. }) if last.file == edit.file && last.end() == edit.start => {
                        last.old += &edit.old;
                        last.new += &edit.new;
                    }
                    _ => edits.extend((edit.old != edit.new).then_some(edit)),
                }
            }
        }
        Some(edits)
    }
}

/// The best of each; then the second and third of each; then, strategy by strategy, the alternatives to one alone.
fn variants(best: Vec<Ranked<'_>>) -> Vec<Vec<Ranked<'_>>> {
    let depth = best.iter().map(|(_, fixes)| fixes.len()).max().unwrap_or_default();
    let strategies = best.iter().map(|(_, fixes)| Some(fixes[0].strategy)).unique();
    let together = (0..depth).map(|step| (None, step));
    let alone = (1..depth).cartesian_product(strategies.collect_vec()).map(|(step, strategy)| (strategy, step));
    let variant = |(strategy, step): (Option<&str>, usize)| {
        let mut variant = best.clone();
        for (_, fixes) in &mut variant {
            if step < fixes.len() && strategy.is_none_or(|it| it == fixes[0].strategy) {
                fixes.rotate_left(step);
            }
        }
        variant
    };
    together.chain(alone).map(variant).collect()
}

/// An edit without the text that its two sides share at either end.
fn trimmed(file: &str, start: usize, old: &str, new: &str) -> Edit {
    fn shared(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(it, _)| it.len_utf8()).sum()
    }
    let head = shared(old.chars().zip(new.chars()));
    let (old, new) = (&old[head..], &new[head..]);
    let tail = shared(old.chars().rev().zip(new.chars().rev()));
    Edit {
        file: file.into(),
        start: start + head,
        old: old[..old.len() - tail].into(),
        new: new[..new.len() - tail].into(),
    }
}
