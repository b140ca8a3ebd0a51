//! Adding, listing, reading and deleting pipelines.

use std::{error::Error, str::FromStr};

use rusqlite::{Connection, OptionalExtension, Row, types::Type};
use tokio::task::block_in_place;
use uuid::Uuid;

use super::{Change, Durability, Store, StoreError, audit, now, parts::*};
use crate::{Pipeline, Status, Submission, Submitter, Summary, analysis::Code};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    New(String),
    /// The same submitter sent the same request under this key before.
    Repeated(String),
    KeyReused,
    Full,
}

impl Store {
    /// Adds a pipeline, unless `limit` are unfinished.
    pub(crate) fn admit(
        &self,
        submission: &Submission,
        network: Option<&String>,
        submitter: &Submitter<'_>,
        limit: u32,
    ) -> Result<Admission, StoreError> {
        let hash = submission.hash();
        self.write(Durability::Synced, |transaction| {
            let query = "SELECT id, request_hash FROM pipelines WHERE submitted_by = ? AND idempotency_key = ?";
            let key = (submitter.name, submitter.idempotency_key);
            if let Some((id, earlier)) =
                transaction.query_row(query, key, |row| <(_, String)>::try_from(row)).optional()?
            {
                return Ok(if earlier == hash { Admission::Repeated(id) } else { Admission::KeyReused });
            }
            let query = "SELECT count(*) FROM pipelines WHERE NOT finished";
            if transaction.query_row(query, (), |row| row.get::<_, u32>(0))? >= limit {
                return Ok(Admission::Full);
            }

            let id = Uuid::new_v4().to_string();
            let address = submission.address.map(|address| address.to_string());
            transaction.execute(
                "INSERT INTO pipelines (id, status, finished, reason, contract, address, submitted_by, idempotency_key,
                    request_hash, created_at, updated_at) VALUES (?1, ?2, 0, 'started', ?3, ?4, ?5, ?6, ?7, ?8, ?8)",
                (&id, Status::Running.to_string(), &submission.title, &address, key.0, key.1, &hash, now()),
            )?;
            let change = Change::begin(transaction, &id)?;
            change.put(CODE, &submission.code)?;
            change.put(OPTIONS, &submission.options)?;
            if let Some(network) = network {
                change.put(NETWORK, network)?;
            }
            change.audit(submitter.name, "submit", address.as_deref().unwrap_or_default())?;
            Ok(Admission::New(id))
        })
    }

    /// Whether a pipeline was started by a submission like this one.
    pub fn came_from(&self, id: &str, submission: &Submission) -> Result<bool, StoreError> {
        let query = "SELECT 1 FROM pipelines WHERE id = ? AND request_hash = ?";
        self.read(|connection| Ok(connection.prepare(query)?.exists((id, submission.hash()))?))
    }

    pub fn summary(&self, id: &str) -> Result<Option<Summary>, StoreError> {
        self.read(|connection| find(connection, id))
    }

    pub fn pipeline(&self, id: &str) -> Result<Option<Pipeline>, StoreError> {
        self.read(|connection| {
            let Some(summary) = find(connection, id)? else { return Ok(None) };
            let analysis = ANALYSIS.read(connection, id)?;
            let evidence_hash = analysis.as_ref().map(|analysis| analysis.evidence_hash());
            let (report, evidence) = analysis.map(|analysis| (analysis.report, analysis.evidence)).unzip();
            Ok(Some(Pipeline {
                summary,
                stages: STAGES.read(connection, id)?.unwrap_or_default(),
                sources: CODE.read(connection, id)?.map(Code::into_sources).unwrap_or_default(),
                report,
                evidence,
                evidence_hash,
                proxy: PROXY.read(connection, id)?,
                rehearsal: REHEARSAL.read(connection, id)?,
                approval: APPROVAL.read(connection, id)?,
                handover: ORDER_HANDOVER.read(connection, id)?.or(HANDOVER.read(connection, id)?),
                upgrade: UPGRADED.read(connection, id)?,
                watch: WATCH.read(connection, id)?,
                rewards: REWARDS.read(connection, id)?.unwrap_or_default(),
                recoveries: RECOVERIES.read(connection, id)?.unwrap_or_default(),
            }))
        })
    }

    /// Up to `limit` pipelines whose cursor is below `before`, newest first, each with its cursor.
    pub fn list(&self, status: Option<Status>, before: i64, limit: u32) -> Result<Vec<(i64, Summary)>, StoreError> {
        self.read(|connection| {
            let filter = if status.is_some() { "status = ?1" } else { "?1 IS NULL" };
            let query = format!("SELECT * FROM pipelines WHERE {filter} AND seq < ?2 ORDER BY seq DESC LIMIT ?3");
            let mut query = connection.prepare_cached(&query)?;
            let status = status.map(|status| status.to_string());
            let rows = query.query_map((status, before, limit), |row| Ok((row.get("seq")?, summary(row)?)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// Oldest first.
    pub fn unfinished(&self) -> Result<Vec<Summary>, StoreError> {
        self.read(|connection| {
            let mut query = connection.prepare_cached("SELECT * FROM pipelines WHERE NOT finished ORDER BY seq")?;
            Ok(query.query_map((), summary)?.collect::<Result<_, _>>()?)
        })
    }

    pub fn count(&self, status: Status) -> Result<i64, StoreError> {
        self.read(|connection| {
            let mut query = connection.prepare_cached("SELECT count(*) FROM pipelines WHERE status = ?")?;
            Ok(query.query_row([status.to_string()], |row| row.get(0))?)
        })
    }

    /// Removes a pipeline with its source and events, from the file and from its write-ahead log.
    pub(crate) fn delete(&self, id: &str, actor: &str) -> Result<(), StoreError> {
        self.write(Durability::Synced, |transaction| {
            transaction.execute("DELETE FROM pipelines WHERE id = ?", [id])?;
            audit::append(transaction, actor, "delete", Some(id), "")
        })?;
        self.announce(id);
        Ok(block_in_place(|| self.0.writer.lock().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"))?)
    }
}

fn find(connection: &Connection, id: &str) -> Result<Option<Summary>, StoreError> {
    Ok(connection.prepare_cached("SELECT * FROM pipelines WHERE id = ?")?.query_row([id], summary).optional()?)
}

fn summary(row: &Row<'_>) -> rusqlite::Result<Summary> {
    let has_address = row.get_ref("address")?.data_type() != Type::Null;
    Ok(Summary {
        pipeline_id: row.get("id")?,
        status: parsed(row, "status")?,
        reason: row.get("reason")?,
        contract: row.get("contract")?,
        contract_address: has_address.then(|| parsed(row, "address")).transpose()?,
        submitted_by: row.get("submitted_by")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
    })
}

pub(super) fn parsed<T>(row: &Row<'_>, column: &str) -> rusqlite::Result<T>
where
    T: FromStr<Err: Error + Send + Sync + 'static>,
{
    let text: String = row.get(column)?;
    text.parse().map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, Box::new(error)))
}
