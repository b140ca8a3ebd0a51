//! One atomic change to a pipeline: its parts, its status and the events that tell of them.

use rusqlite::Transaction;
use salve_core::{Event, Phase};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Durability, Store, StoreError, audit, now,
    parts::{Part, STAGES},
    pipelines::parsed,
};
use crate::{RecordedEvent, StageState, Status};

/// The actor of what no person asked for.
const SALVE: &str = "salve";

pub(crate) struct Change<'a> {
    transaction: &'a Transaction<'a>,
    pipeline: &'a str,
    status: Status,
}

impl Store {
    pub(crate) fn change<T>(
        &self,
        pipeline: &str,
        durability: Durability,
        work: impl FnOnce(&mut Change<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let result = self.write(durability, |transaction| work(&mut Change::begin(transaction, pipeline)?))?;
        self.announce(pipeline);
        Ok(result)
    }
}

impl<'a> Change<'a> {
    pub(super) fn begin(transaction: &'a Transaction<'a>, pipeline: &'a str) -> Result<Self, StoreError> {
        let mut query = transaction.prepare_cached("SELECT status FROM pipelines WHERE id = ?")?;
        Ok(Self { transaction, pipeline, status: query.query_row([pipeline], |row| parsed(row, "status"))? })
    }

    pub(crate) fn status(&self) -> Status {
        self.status
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, part: Part<T>) -> Result<Option<T>, StoreError> {
        part.read(self.transaction, self.pipeline)
    }

    pub(crate) fn put<T: Serialize>(&self, part: Part<T>, value: &T) -> Result<(), StoreError> {
        let mut statement = self.transaction.prepare_cached("REPLACE INTO parts VALUES (?, ?, ?)")?;
        statement.execute((self.pipeline, part.name, serde_json::to_string(value)?))?;
        Ok(())
    }

    pub(crate) fn remove<T>(&self, part: Part<T>) -> Result<(), StoreError> {
        self.transaction.execute("DELETE FROM parts WHERE pipeline = ? AND name = ?", (self.pipeline, part.name))?;
        Ok(())
    }

    pub(crate) fn rename(&self, contract: &str) -> Result<(), StoreError> {
        self.transaction.execute("UPDATE pipelines SET contract = ? WHERE id = ?", (contract, self.pipeline))?;
        Ok(())
    }

    pub(crate) fn audit(&self, actor: &str, action: &str, detail: &str) -> Result<(), StoreError> {
        audit::append(self.transaction, actor, action, Some(self.pipeline), detail)
    }

    /// Moves on, for the reason that `event` gives. A finished pipeline stays as it is, and a paused one stays paused
    /// unless it finishes.
    pub(crate) fn advance(&mut self, status: Status, event: Event) -> Result<(), StoreError> {
        if self.status.is_finished() {
            Ok(())
        } else if self.status == Status::Paused && !status.is_finished() {
            self.set(Status::Paused, Some(status), event)
        } else {
            self.set(status, None, event)
        }
    }

    /// Sets the status whatever it was, since something has happened on the chain.
    pub(crate) fn overrule(&mut self, status: Status, event: Event) -> Result<(), StoreError> {
        self.set(status, None, event)
    }

    pub(crate) fn pause(&mut self, event: Event) -> Result<(), StoreError> {
        if self.status.is_finished() || self.status == Status::Paused {
            return Ok(());
        }
        self.set(Status::Paused, Some(self.status), event)
    }

    pub(crate) fn resume(&mut self, event: Event) -> Result<(), StoreError> {
        if self.status != Status::Paused {
            return Ok(());
        }
        let query = "SELECT held FROM pipelines WHERE id = ?";
        let held = self.transaction.query_row(query, [self.pipeline], |row| parsed(row, "held"))?;
        self.set(held, None, event)
    }

    fn set(&mut self, status: Status, held: Option<Status>, mut event: Event) -> Result<(), StoreError> {
        self.transaction.execute(
            "UPDATE pipelines SET status = ?, held = ?, finished = ?, reason = ?, updated_at = ? WHERE id = ?",
            (
                status.to_string(),
                held.map(|held| held.to_string()),
                status.is_finished(),
                &event.message,
                now(),
                self.pipeline,
            ),
        )?;
        if status != self.status {
            // Not the reason: it may quote source, and the audit log outlives a deletion.
            self.audit(SALVE, "status", &status.to_string())?;
            tracing::info!(pipeline = self.pipeline, %status, "status changed");
            event = event.with("previous_status", self.status);
            self.status = status;
        }
        self.event(event)
    }

    pub(crate) fn event(&self, event: Event) -> Result<(), StoreError> {
        let mut last = self.transaction.prepare_cached("SELECT coalesce(max(id), 0) FROM events WHERE pipeline = ?")?;
        let id = last.query_row([self.pipeline], |row| row.get::<_, u32>(0))? + 1;
        if self.status == Status::Running {
            let mut update = self.transaction.prepare_cached("UPDATE pipelines SET reason = ? WHERE id = ?")?;
            update.execute((&event.message, self.pipeline))?;
        }
        let recorded = RecordedEvent { id, at: now(), status: self.status, event };
        let mut insert = self.transaction.prepare_cached("INSERT INTO events (pipeline, id, json) VALUES (?, ?, ?)")?;
        insert.execute((self.pipeline, id, serde_json::to_string(&recorded)?))?;

        let mut stages = self.get(STAGES)?.unwrap_or_default();
        follow_stage(&mut stages, recorded);
        self.put(STAGES, &stages)
    }
}

fn follow_stage(stages: &mut Vec<StageState>, RecordedEvent { at, event, .. }: RecordedEvent) {
    let Event { stage, phase, message, .. } = event;
    let place = stages.binary_search_by_key(&stage, |state| state.stage).unwrap_or_else(|place| {
        let (started_at, updated_at) = (at.clone(), String::new());
        stages
            .insert(place, StageState { stage, phase: Phase::Started, message: String::new(), started_at, updated_at });
        place
    });
    // Stages overlap, and some never say that they are over.
    if phase == Phase::Finished {
        let open = stages[..place].iter_mut().filter(|earlier| earlier.phase == Phase::Started);
        open.for_each(|earlier| earlier.phase = Phase::Finished);
    }
    let state = &mut stages[place];
    if !matches!(phase, Phase::Progress | Phase::Alert) {
        state.phase = phase;
    }
    state.message = message;
    state.updated_at = at;
}
