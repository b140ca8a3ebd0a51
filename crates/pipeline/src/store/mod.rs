//! Pipelines, their events and the audit log, in one SQLite file.

mod audit;
mod change;
mod events;
pub(crate) mod parts;
mod pipelines;
mod schema;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    fs::{DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use change::Change;
pub use events::{FeedEntry, Follower};
use parking_lot::Mutex;
pub(crate) use pipelines::Admission;
use rusqlite::{Connection, Transaction};
use tokio::{sync::watch, task::block_in_place};

const FILE: &str = "pipelines.db";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use {}: {cause}; choose another folder with --data-dir", folder.display())]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("another salve is using {}; stop it, or choose another folder with --data-dir", .0.display())]
    InUse(PathBuf),
    #[error("{} has schema version {found}, and this salve knows up to {known}; upgrade salve", file.display())]
    Newer { file: PathBuf, found: u32, known: usize },
    #[error("the pipeline store failed: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("the pipeline store holds a record that cannot be read: {0}")]
    Json(#[from] serde_json::Error),
}

/// Whether a write must outlive a loss of power. Every write outlives the process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    Synced,
    Buffered,
}

/// Cheap to clone. Under Tokio, it needs the multi-threaded runtime.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    writer: Mutex<Connection>,
    /// Its own connection, so that a status request never waits for the disk.
    reader: Mutex<Connection>,
    followers: Mutex<HashMap<String, watch::Sender<()>>>,
    feed: watch::Sender<()>,
    _lock: File,
}

impl Store {
    /// Opens the store in `folder` for this process alone, and brings its schema up to date.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let unusable = |cause| StoreError::Folder { folder: folder.to_owned(), cause };
        // It holds bugs that are not fixed yet.
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unusable)?;
        let lock = File::create(folder.join("pipelines.lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(folder.to_owned()),
            TryLockError::Error(cause) => unusable(cause),
        })?;

        let file = folder.join(FILE);
        let mut writer = Connection::open(&file)?;
        writer.execute_batch("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;")?;
        migrate(&mut writer, &file)?;
        Ok(Self(Arc::new(Shared {
            writer: Mutex::new(writer),
            reader: Mutex::new(Connection::open(&file)?),
            followers: Mutex::default(),
            feed: watch::Sender::default(),
            _lock: lock,
        })))
    }

    /// Runs `query` on one consistent snapshot.
    pub(crate) fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let mut reader = self.0.reader.lock();
        let snapshot = reader.transaction()?;
        query(&snapshot)
    }

    /// Runs `work` in one transaction.
    pub(crate) fn write<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        block_in_place(|| {
            let mut writer = self.0.writer.lock();
            let level = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
            writer.pragma_update(None, "synchronous", level)?;
            let transaction = writer.transaction()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }
}

fn migrate(connection: &mut Connection, file: &Path) -> Result<(), StoreError> {
    let transaction = connection.transaction()?;
    let found: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = schema::MIGRATIONS.len();
    let Some(pending) = schema::MIGRATIONS.get(found as usize..) else {
        return Err(StoreError::Newer { file: file.to_owned(), found, known });
    };
    for migration in pending {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", known as u32)?;
    Ok(transaction.commit()?)
}

/// RFC 3339, to the millisecond.
pub(crate) fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}
