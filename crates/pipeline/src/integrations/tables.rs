//! The integrations' tables, and the records that they keep as JSON.

use rusqlite::{Connection, Params};
use serde::de::DeserializeOwned;

use crate::store::StoreError;

pub(crate) const TABLES: &str = "
    -- Every event that was taken in, so that a second delivery of one counts for nothing.
    CREATE TABLE alert_events (event TEXT PRIMARY KEY) WITHOUT ROWID;

    CREATE TABLE incidents (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        json TEXT NOT NULL,
        cause TEXT NOT NULL,
        opened INTEGER NOT NULL,
        id TEXT NOT NULL UNIQUE AS (json ->> 'id') STORED,
        status TEXT AS (json ->> 'status') STORED
    );
    CREATE INDEX incidents_by_cause ON incidents (cause, seq);

    CREATE TABLE pull_requests (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        json TEXT NOT NULL,
        -- When it next needs a look, in milliseconds since 1970; null if never.
        due INTEGER,
        failures INTEGER NOT NULL DEFAULT 0,
        pipeline TEXT UNIQUE REFERENCES pipelines (id) ON DELETE CASCADE,
        id TEXT NOT NULL UNIQUE AS (json ->> 'id') STORED,
        incident TEXT AS (json ->> 'incident_id') STORED
    );
    CREATE INDEX pull_requests_by_due ON pull_requests (due) WHERE due IS NOT NULL;
    CREATE INDEX pull_requests_by_incident ON pull_requests (incident);

    -- A message that has gone, or has been given up, keeps its row with no text, so that it is not queued again.
    CREATE TABLE outbox (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        channel TEXT NOT NULL,
        notice TEXT NOT NULL,
        json TEXT,
        failures INTEGER NOT NULL DEFAULT 0,
        UNIQUE (channel, notice)
    );
    CREATE INDEX outbox_waiting ON outbox (channel, seq) WHERE json IS NOT NULL;

    CREATE TABLE traces (seq INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT NOT NULL, json TEXT NOT NULL);
    CREATE INDEX traces_by_agent ON traces (agent, seq);

    -- How far the events have been read, and until when a channel must rest.
    CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
";

/// The rows of a query that selects a number and a record.
pub(super) fn records<T: DeserializeOwned>(
    connection: &Connection,
    query: &str,
    params: impl Params,
) -> Result<Vec<(i64, T)>, StoreError> {
    let mut query = connection.prepare_cached(query)?;
    query.query_and_then(params, |row| Ok((row.get(0)?, serde_json::from_str(&row.get::<_, String>(1)?)?)))?.collect()
}

pub(super) fn record<T: DeserializeOwned>(
    connection: &Connection,
    query: &str,
    params: impl Params,
) -> Result<Option<T>, StoreError> {
    Ok(records(connection, query, params)?.pop().map(|(_, record)| record))
}

pub(super) fn mark(connection: &Connection, name: &str) -> Result<i64, StoreError> {
    Ok(connection.query_row("SELECT ifnull((SELECT value FROM marks WHERE name = ?), 0)", [name], |row| row.get(0))?)
}

pub(super) fn set_mark(connection: &Connection, name: &str, value: i64) -> Result<(), StoreError> {
    connection.execute("REPLACE INTO marks VALUES (?, ?)", (name, value))?;
    Ok(())
}
