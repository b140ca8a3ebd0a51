//! The SQLite file.
//!
//! It uses a rollback journal, since a write-ahead log cannot be read from a read-only folder.

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, Transaction, TransactionBehavior, params, types::Type};

use crate::{Embedding, Entry, KbError, Partition};

/// The schema's version is the number of these that have run.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE entries (
        id TEXT PRIMARY KEY,
        partition TEXT NOT NULL,
        class TEXT NOT NULL,
        title TEXT NOT NULL,
        embedding BLOB NOT NULL,
        counterexample TEXT,
        reward REAL NOT NULL,
        last_used INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX entries_by_partition ON entries (partition, last_used);
    CREATE TABLE rewards (strategy TEXT PRIMARY KEY, reward REAL NOT NULL) STRICT;
"];
const COLUMNS: &str = "id, partition, class, title, embedding, counterexample, reward, last_used";
const DAY: i64 = 86_400;

#[derive(Default)]
pub(crate) struct Store {
    /// `None` in memory.
    file: Option<PathBuf>,
    connection: Mutex<Option<Connection>>,
}

pub(crate) struct Writer<'a>(&'a Transaction<'a>);

impl Store {
    pub(crate) fn new(file: Option<PathBuf>) -> Self {
        Self { file, connection: Mutex::default() }
    }

    pub(crate) fn entries(&self, partition: Option<Partition>) -> Result<Vec<Entry>, KbError> {
        let filter = if partition.is_some() { "partition = ?1" } else { "?1 IS NULL" };
        self.read(|connection| {
            let mut query = connection.prepare(&format!("SELECT {COLUMNS} FROM entries WHERE {filter} ORDER BY id"))?;
            query.query_map([partition.map(|it| it.to_string())], entry)?.collect()
        })
    }

    pub(crate) fn rewards(&self) -> Result<BTreeMap<String, f64>, KbError> {
        self.read(|connection| {
            let mut query = connection.prepare("SELECT strategy, reward FROM rewards")?;
            query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }

    /// Notes that entries were of use, at most once a day. A search must work on a read-only store, so failure is fine.
    pub(crate) fn touch<'a>(&self, entries: impl Iterator<Item = &'a Entry>) {
        let now = Timestamp::now().as_second();
        let due: Vec<_> =
            entries.filter(|entry| entry.last_used.is_some_and(|it| now - it.as_second() > DAY)).collect();
        if !due.is_empty() {
            let update = "UPDATE entries SET last_used = ?2 WHERE id = ?1";
            let _ = self
                .write(|writer| due.iter().try_for_each(|it| writer.0.execute(update, params![it.id, now]).map(drop)));
        }
    }

    /// Runs `change` as one transaction, which waits for other writers. It makes and migrates the file as needed.
    pub(crate) fn write(&self, change: impl FnOnce(&Writer<'_>) -> rusqlite::Result<()>) -> Result<(), KbError> {
        let mut slot = self.connection.lock();
        let connection = match &mut *slot {
            Some(connection) => connection,
            empty => empty.insert(self.connect(OpenFlags::SQLITE_OPEN_CREATE)?),
        };
        let transaction =
            connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(|it| self.error(it))?;
        let version = self.version(&transaction)?;
        let migrate_and_change = || {
            for (done, migration) in MIGRATIONS.iter().enumerate().skip(version as usize) {
                transaction.execute_batch(migration)?;
                transaction.pragma_update(None, "user_version", done as u32 + 1)?;
            }
            change(&Writer(&transaction))
        };
        migrate_and_change().and_then(|()| transaction.commit()).map_err(|error| self.error(error))
    }

    /// A store that nothing has written to is empty, and is not made.
    fn read<T: Default>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, KbError> {
        let mut slot = self.connection.lock();
        let connection = match &mut *slot {
            Some(connection) => connection,
            empty if self.file.as_ref().is_some_and(|file| file.exists()) => {
                empty.insert(self.connect(OpenFlags::empty())?)
            }
            None => return Ok(T::default()),
        };
        match self.version(connection)? {
            0 => Ok(T::default()),
            _ => query(connection).map_err(|error| self.error(error)),
        }
    }

    fn connect(&self, create: OpenFlags) -> Result<Connection, KbError> {
        let Some(file) = &self.file else { return Connection::open_in_memory().map_err(|error| self.error(error)) };
        if let Some(folder) = file.parent() {
            fs::create_dir_all(folder).map_err(|error| self.error(error))?;
        }
        // SQLite opens a file that it may not write to as read-only.
        let opened = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE | create);
        opened.and_then(|it| it.busy_timeout(Duration::from_secs(30)).map(|()| it)).map_err(|error| self.error(error))
    }

    fn version(&self, connection: &Connection) -> Result<u32, KbError> {
        let found =
            connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(|it| self.error(it))?;
        let known = MIGRATIONS.len() as u32;
        if found > known {
            return Err(KbError::Newer { file: self.file.clone().unwrap_or_default(), found, known });
        }
        Ok(found)
    }

    fn error(&self, cause: impl ToString) -> KbError {
        KbError::Store { file: self.file.clone().unwrap_or_default(), cause: cause.to_string() }
    }
}

impl Writer<'_> {
    pub(crate) fn get(&self, id: &str) -> rusqlite::Result<Option<Entry>> {
        self.0.query_row(&format!("SELECT {COLUMNS} FROM entries WHERE id = ?1"), [id], entry).optional()
    }

    pub(crate) fn put(&self, entry: &Entry) -> rusqlite::Result<()> {
        let values = params![
            entry.id,
            entry.partition.to_string(),
            entry.class.to_string(),
            entry.title,
            entry.embedding.to_bytes(),
            entry.counterexample.as_ref().map(|example| serde_json::json!(example).to_string()),
            entry.reward,
            entry.last_used.unwrap_or_else(Timestamp::now).as_second(),
        ];
        let insert = format!("INSERT OR REPLACE INTO entries ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)");
        self.0.prepare_cached(&insert)?.execute(values).map(drop)
    }

    /// Forgets the learned bad fixes beyond the `kept` that were used last. Those that a person added have no reward.
    pub(crate) fn prune_bad_fixes(&self, kept: u32) -> rusqlite::Result<()> {
        let delete = "DELETE FROM entries WHERE id IN
            (SELECT id FROM entries WHERE partition = ?1 AND reward < 0 ORDER BY last_used DESC LIMIT -1 OFFSET ?2)";
        self.0.execute(delete, params![Partition::BadFixes.to_string(), kept]).map(drop)
    }

    pub(crate) fn reward(&self, strategy: &str) -> rusqlite::Result<f64> {
        let found = self.0.query_row("SELECT reward FROM rewards WHERE strategy = ?1", [strategy], |row| row.get(0));
        Ok(found.optional()?.unwrap_or_default())
    }

    pub(crate) fn set_reward(&self, strategy: &str, reward: f64) -> rusqlite::Result<()> {
        self.0.execute("INSERT OR REPLACE INTO rewards VALUES (?1, ?2)", params![strategy, reward]).map(drop)
    }
}

fn entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    fn parsed<T, E: std::error::Error + Send + Sync + 'static>(
        column: usize,
        result: Result<T, E>,
    ) -> rusqlite::Result<T> {
        result.map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, Box::new(error)))
    }
    Ok(Entry {
        id: row.get(0)?,
        partition: parsed(1, row.get::<_, String>(1)?.parse())?,
        class: parsed(2, row.get::<_, String>(2)?.parse())?,
        title: row.get(3)?,
        embedding: Embedding::from_bytes(&row.get(4)?),
        counterexample: parsed(5, row.get::<_, Option<String>>(5)?.as_deref().map(serde_json::from_str).transpose())?,
        reward: row.get(6)?,
        last_used: Some(parsed(7, Timestamp::from_second(row.get(7)?))?),
    })
}
