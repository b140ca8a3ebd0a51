//! Requests for approval and their signatures. A row's id is its nonce.

use alloy_primitives::{Address, B256};
use rusqlite::{OptionalExtension, TransactionBehavior, params};

use super::Journal;
use crate::Result;

pub(crate) struct Request {
    pub(crate) nonce: u64,
    pub(crate) expiry: u64,
    pub(crate) signatures: Vec<String>,
}

impl Journal {
    /// The request for `subject` that is neither spent nor expired, made now if there is none.
    pub(crate) fn request(&self, subject: B256, now: i64, lifetime: i64) -> Result<Request> {
        let (subject, mut db) = (subject.to_string(), self.db.lock());
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let read = |row: &rusqlite::Row<'_>| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?));
        let find =
            "SELECT nonce, expiry FROM approvals WHERE network = ?1 AND subject = ?2 AND expiry > ?3 AND NOT spent";
        let add = "INSERT INTO approvals (network, subject, expiry) VALUES (?1, ?2, ?3) RETURNING nonce, expiry";
        let (nonce, expiry) = match transaction.query_row(find, params![self.network, subject, now], read).optional()? {
            Some(open) => open,
            None => transaction.query_row(add, params![self.network, subject, now + lifetime], read)?,
        };
        let signatures = transaction
            .prepare_cached("SELECT signature FROM signatures WHERE nonce = ?1 ORDER BY rowid")?
            .query_map([nonce], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?;
        transaction.commit()?;
        Ok(Request { nonce: nonce as u64, expiry: expiry as u64, signatures })
    }

    /// An approver's second signature of one request changes nothing.
    pub(crate) fn add_signature(&self, nonce: u64, signer: Address, signature: &str) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO signatures VALUES (?1, ?2, ?3)";
        self.db.lock().execute(sql, params![nonce as i64, signer.to_string(), signature])?;
        Ok(())
    }

    /// Returns false if there was nothing left to spend.
    pub(crate) fn spend(&self, subject: B256) -> Result<bool> {
        let sql = "UPDATE approvals SET spent = 1 WHERE network = ?1 AND subject = ?2 AND NOT spent";
        Ok(self.db.lock().execute(sql, [&self.network, &subject.to_string()])? > 0)
    }
}
