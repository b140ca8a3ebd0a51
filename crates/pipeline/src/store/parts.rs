//! What each step of a pipeline leaves behind, by name and type.

use std::{collections::BTreeMap, marker::PhantomData};

use rusqlite::{Connection, OptionalExtension};
use salve_chain::{Approval, Handover, Plan, Proxy, Rehearsal, Release, Upgraded, Watch};
use salve_heal::HealOptions;
use serde::de::DeserializeOwned;

use super::{Store, StoreError};
use crate::{
    Recovery, StageState,
    analysis::{Analysis, Code},
    engine::PendingOrder,
};

pub(crate) struct Part<T> {
    pub(super) name: &'static str,
    value: PhantomData<fn() -> T>,
}

pub(crate) const CODE: Part<Code> = Part::named("code");
pub(crate) const OPTIONS: Part<HealOptions> = Part::named("options");
/// The identity of the chain that the submission's address is on.
pub(crate) const NETWORK: Part<String> = Part::named("network");
pub(crate) const STAGES: Part<Vec<StageState>> = Part::named("stages");
pub(crate) const PROXY: Part<Proxy> = Part::named("proxy");
pub(crate) const ANALYSIS: Part<Analysis> = Part::named("analysis");
/// Kept apart from its analysis, so that a status request need not read bytecode.
pub(crate) const RELEASE: Part<Release> = Part::named("release");
pub(crate) const PLAN: Part<Plan> = Part::named("plan");
/// A copy of the plan's, for the same reason.
pub(crate) const REHEARSAL: Part<Rehearsal> = Part::named("rehearsal");
pub(crate) const APPROVAL: Part<Approval> = Part::named("approval");
pub(crate) const HANDOVER: Part<Handover> = Part::named("handover");
pub(crate) const UPGRADED: Part<Upgraded> = Part::named("upgraded");
pub(crate) const WATCH: Part<Watch> = Part::named("watch");
pub(crate) const REWARDS: Part<BTreeMap<String, f64>> = Part::named("rewards");
pub(crate) const RECOVERIES: Part<Vec<Recovery>> = Part::named("recoveries");
pub(crate) const ORDER: Part<PendingOrder> = Part::named("order");
pub(crate) const ORDER_HANDOVER: Part<Handover> = Part::named("order-handover");

impl<T: DeserializeOwned> Part<T> {
    const fn named(name: &'static str) -> Self {
        Self { name, value: PhantomData }
    }

    pub(super) fn read(&self, connection: &Connection, pipeline: &str) -> Result<Option<T>, StoreError> {
        let mut query = connection.prepare_cached("SELECT json FROM parts WHERE pipeline = ? AND name = ?")?;
        let json: Option<String> = query.query_row((pipeline, self.name), |row| row.get(0)).optional()?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }
}

impl Store {
    pub(crate) fn get<T: DeserializeOwned>(&self, pipeline: &str, part: Part<T>) -> Result<Option<T>, StoreError> {
        self.read(|connection| part.read(connection, pipeline))
    }

    /// The pipelines that have this part.
    pub(crate) fn holders<T>(&self, part: Part<T>) -> Result<Vec<String>, StoreError> {
        self.read(|connection| {
            let mut query = connection.prepare_cached("SELECT pipeline FROM parts WHERE name = ?")?;
            Ok(query.query_map([part.name], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }
}
