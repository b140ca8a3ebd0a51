//! Who did what. Entries are only ever added, and hold no source.

use rusqlite::Transaction;

use super::{Durability, Store, StoreError, now};
use crate::AuditEntry;

pub(super) fn append(
    transaction: &Transaction<'_>,
    actor: &str,
    action: &str,
    pipeline: Option<&str>,
    detail: &str,
) -> Result<(), StoreError> {
    let statement = "INSERT INTO audit (at, actor, action, pipeline, detail) VALUES (?, ?, ?, ?, ?)";
    transaction.prepare_cached(statement)?.execute((now(), actor, action, pipeline, detail))?;
    Ok(())
}

impl Store {
    pub fn audit(&self, actor: &str, action: &str, pipeline: Option<&str>, detail: &str) -> Result<(), StoreError> {
        self.write(Durability::Synced, |transaction| append(transaction, actor, action, pipeline, detail))
    }

    /// Up to `limit` entries with an id below `before`, newest first.
    pub fn audit_log(&self, before: i64, limit: u32) -> Result<Vec<AuditEntry>, StoreError> {
        self.read(|connection| {
            let mut query = connection.prepare_cached("SELECT * FROM audit WHERE id < ? ORDER BY id DESC LIMIT ?")?;
            let entries = query.query_map((before, limit), |row| {
                Ok(AuditEntry {
                    id: row.get("id")?,
                    at: row.get("at")?,
                    actor: row.get("actor")?,
                    action: row.get("action")?,
                    pipeline_id: row.get("pipeline")?,
                    detail: row.get("detail")?,
                })
            })?;
            Ok(entries.collect::<Result<_, _>>()?)
        })
    }
}
