//! What must survive a crash: signed transactions, approvals, and which job has which proxy.

mod approvals;
mod transactions;

use std::{fs, path::Path, time::Duration};

use alloy_primitives::{Address, B256, keccak256};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::{
    approvals::Request,
    transactions::{Attempt, Entry, Expectation, Mined, Payload, State},
};
use crate::{ChainError, Result};

/// The schema version is the number of these that have run.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE instance (id TEXT NOT NULL);
    INSERT INTO instance VALUES (hex(randomblob(32)));
    CREATE TABLE transactions (
        id INTEGER PRIMARY KEY, network TEXT NOT NULL, sender TEXT NOT NULL, nonce INTEGER NOT NULL,
        job TEXT NOT NULL, step TEXT NOT NULL, state TEXT NOT NULL, entry TEXT NOT NULL);
    CREATE INDEX transactions_by_nonce ON transactions (network, sender, nonce);
    CREATE INDEX transactions_by_job ON transactions (network, job, step);
    CREATE TABLE approvals (
        nonce INTEGER PRIMARY KEY AUTOINCREMENT, network TEXT NOT NULL, subject TEXT NOT NULL,
        expiry INTEGER NOT NULL, spent INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX approvals_by_subject ON approvals (network, subject);
    CREATE TABLE signatures (
        nonce INTEGER NOT NULL REFERENCES approvals, signer TEXT NOT NULL, signature TEXT NOT NULL,
        PRIMARY KEY (nonce, signer));
    CREATE TABLE reservations (
        network TEXT NOT NULL, proxy TEXT NOT NULL, job TEXT NOT NULL, PRIMARY KEY (network, proxy));
    CREATE TABLE notes (network TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (network, name));
"];

/// One file may serve several chains: each row belongs to one network, and is invisible to the others.
pub(crate) struct Journal {
    db: Mutex<Connection>,
    network: String,
    /// Names this file and this network, so that an approval is good for no other.
    pub(crate) instance: B256,
}

impl Journal {
    pub(crate) fn open(path: &Path, network: &str) -> Result<Self> {
        let failure = |cause: String| ChainError::Journal(format!("cannot open {}: {cause}", path.display()));
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).map_err(|error| failure(error.to_string()))?;
        }
        let (db, version) = migrated(path).map_err(|error| failure(error.to_string()))?;
        if version > MIGRATIONS.len() {
            return Err(failure(format!("a newer salve wrote it (schema {version}); upgrade salve")));
        }
        let id: String = db.query_row("SELECT id FROM instance", [], |row| row.get(0))?;
        Ok(Self { db: Mutex::new(db), network: network.to_string(), instance: keccak256(format!("{id}{network}")) })
    }

    /// Returns the job that has the proxy afterwards.
    pub(crate) fn reserve(&self, proxy: Address, job: &str) -> Result<String> {
        let sql = "INSERT INTO reservations VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET job = job RETURNING job";
        Ok(self.db.lock().query_row(sql, params![self.network, proxy.to_string(), job], |row| row.get(0))?)
    }

    pub(crate) fn release(&self, job: &str) -> Result<()> {
        self.db.lock().execute("DELETE FROM reservations WHERE network = ?1 AND job = ?2", [&self.network, job])?;
        Ok(())
    }

    pub(crate) fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let sql = "SELECT value FROM notes WHERE network = ?1 AND name = ?2";
        let text: Option<String> = self.db.lock().query_row(sql, [&self.network, name], |row| row.get(0)).optional()?;
        text.as_deref().map(decode).transpose()
    }

    pub(crate) fn set_note(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO notes VALUES (?1, ?2, ?3)";
        self.db.lock().execute(sql, [&self.network, name, &encode(value)?])?;
        Ok(())
    }

    pub(crate) fn remove_note(&self, name: &str) -> Result<()> {
        self.db.lock().execute("DELETE FROM notes WHERE network = ?1 AND name = ?2", [&self.network, name])?;
        Ok(())
    }
}

/// Returns the version that the file had.
fn migrated(path: &Path) -> rusqlite::Result<(Connection, usize)> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(30))?;
    db.pragma_update(None, "journal_mode", "WAL")?;
    // A transaction that was sent and not recorded could be sent twice.
    db.pragma_update(None, "synchronous", "FULL")?;
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let version = transaction.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize;
    for (done, migration) in MIGRATIONS.iter().enumerate().skip(version) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", done as u32 + 1)?;
    }
    transaction.commit()?;
    Ok((db, version))
}

fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| ChainError::Journal(error.to_string()))
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| ChainError::Journal(format!("a row cannot be read: {error}")))
}
