//! Each deployable contract that a patch reaches, in both versions.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use alloy_primitives::{Bytes, keccak256};
use itertools::Itertools;
use regex::bytes::Regex;
use salve_core::GatedContract;
use salve_harness::world::{Subject, World};
use salve_solidity::{
    compile::{Build, Code as Bytecode},
    model::{ContractId, ContractKind, Model},
};

use super::{
    change::{Located, changed_entries, declarations},
    compiles::Built,
    migration,
    safety::has_initializer,
    trial::Trial,
};
use crate::HealError;

/// The hash of the source that solc appends to each contract, one that another creates too.
static SOURCE_HASH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s-u)\x64ipfs\x58\x22.{34}|\x65bzzr[01]\x58\x20.{32}").expect("the pattern is fixed")
});

pub(super) struct Pair {
    pub(super) old: Subject,
    pub(super) new: Subject,
    pub(super) old_id: ContractId,
    pub(super) new_id: ContractId,
    /// The signatures of the entries that reach changed code.
    pub(super) changed: Vec<String>,
    pub(super) upgradeable: bool,
    pub(super) migration: Option<Bytes>,
    /// The old code, set up.
    pub(super) world: Result<Arc<World>, String>,
}

impl Pair {
    pub(super) fn summary(&self) -> GatedContract {
        let artifact = self.new.artifact();
        GatedContract {
            file: artifact.file.clone(),
            name: artifact.name.clone(),
            upgradeable: self.upgradeable,
            compiler: self.new.build.compiler.to_string(),
            creation_hash: keccak256(&artifact.creation.bytes).to_string(),
            migration: self.migration.as_ref().map(Bytes::to_string),
        }
    }

    /// By the old contract's `Name` or `file:Name`.
    pub(super) fn is_named(&self, name: &str) -> bool {
        name == self.old.name() || name == self.old.artifact().qualified_name()
    }

    pub(super) fn located<'a>(&self, trial: &Trial<'a>) -> (Located<'a>, Located<'a>) {
        (Located { model: &trial.old.model, id: self.old_id }, Located { model: &trial.new.model, id: self.new_id })
    }
}

type Deployable = (Subject, ContractId);

/// The pairs, the contracts that are gone, and whether no contract's code changed.
pub(super) fn find(trial: &Trial, built: &Built) -> Result<(Vec<Pair>, Vec<String>, bool), HealError> {
    let (olds, mut news) = (deployables(&trial.old.model, &built.old)?, deployables(&trial.new.model, &built.new)?);
    let (mut matched, mut gone) = (Vec::new(), Vec::new());
    for old in olds {
        let same = |new: &Deployable| new.0.artifact().qualified_name() == old.0.artifact().qualified_name();
        match news.iter().position(same) {
            Some(at) => matched.push((old, news.remove(at))),
            None => gone.push(old),
        }
    }
    // A contract may have moved to another file, or be the only one in its file with a new name.
    let mut removed = Vec::new();
    for old in gone {
        let in_file = news.iter().positions(|new| new.0.artifact().file == old.0.artifact().file).exactly_one().ok();
        match news.iter().position(|new| new.0.name() == old.0.name()).or(in_file) {
            Some(at) => matched.push((old, news.remove(at))),
            None => removed.push(old.0.name().to_owned()),
        }
    }

    let mut all = Vec::new();
    for ((old, old_id), (new, new_id)) in matched {
        let located =
            (Located { model: &trial.old.model, id: old_id }, Located { model: &trial.new.model, id: new_id });
        let (before, after) = (old.artifact(), new.artifact());
        let mut changed = changed_entries(located.0, located.1, false);
        if changed.is_empty() && differs(&before.runtime, &after.runtime) && before.abi == after.abi {
            // Something changed that the source does not show, such as the compiler: it may be anywhere.
            changed = changed_entries(located.0, located.1, true);
        }
        let is_changed = !changed.is_empty()
            || differs(&before.creation, &after.creation)
            || declarations(located.0) != declarations(located.1);
        all.push((is_changed, old, old_id, new, new_id, changed));
    }
    let is_idle = !all.is_empty() && all.iter().all(|(is_changed, ..)| !is_changed);
    let pairs = all.into_iter().filter(|(is_changed, ..)| *is_changed || is_idle).map(
        |(_, old, old_id, new, new_id, changed)| {
            let world = trial.baseline.world(&old, trial.options);
            let upgradeable = world
                .as_ref()
                .map_or_else(|_| has_initializer(&trial.old.model, old_id), |world| world.is_upgradeable());
            let mut pair = Pair { old, new, old_id, new_id, changed, upgradeable, migration: None, world };
            pair.upgradeable |=
                trial.options.behind_proxy && trial.options.contract.as_ref().is_none_or(|name| pair.is_named(name));
            pair.migration = migration::find(trial, &pair);
            pair
        },
    );
    Ok((pairs.collect(), removed, is_idle))
}

fn deployables(model: &Model, builds: &BTreeMap<String, Arc<Build>>) -> Result<Vec<Deployable>, HealError> {
    let mut found = Vec::new();
    for (file, build) in builds {
        for artifact in build.artifacts.iter().filter(|artifact| artifact.file == *file && artifact.is_deployable()) {
            let contract = model.contract(file, &artifact.name).ok_or_else(|| {
                let reason =
                    model.skipped.iter().find(|skipped| skipped.file == *file).map(|skipped| skipped.reason.clone());
                HealError::Unreadable {
                    file: file.clone(),
                    reason: reason.unwrap_or_else(|| "salve cannot parse it".to_owned()),
                }
            })?;
            if contract.kind != ContractKind::Library {
                found.extend(Subject::new(build.clone(), file, &artifact.name).map(|subject| (subject, contract.id)));
            }
        }
    }
    Ok(found)
}

fn differs(old: &Bytecode, new: &Bytecode) -> bool {
    !SOURCE_HASH.split(&old.bytes).eq(SOURCE_HASH.split(&new.bytes))
}
