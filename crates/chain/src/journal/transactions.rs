//! Signed transactions, each written before it is sent.

use alloy_primitives::{Address, B256, Bytes, U256};
use rusqlite::{Params, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use super::{Journal, decode, encode};
use crate::{Call, ProxyKind, Result, send::Fees};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Payload {
    /// `None` creates a contract.
    pub(crate) to: Option<Address>,
    pub(crate) data: Bytes,
    pub(crate) value: U256,
}

impl From<Call> for Payload {
    fn from(call: Call) -> Self {
        Self { to: Some(call.to), data: call.data, value: call.value }
    }
}

/// The implementation under which a transaction is still wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Expectation {
    pub(crate) proxy: Address,
    pub(crate) kind: ProxyKind,
    pub(crate) implementation: Address,
}

/// One signed form of an entry. All have its nonce, so at most one is mined.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub(crate) hash: B256,
    pub(crate) raw: Bytes,
    pub(crate) fees: Fees,
    /// The head when it was signed.
    pub(crate) block: u64,
    /// It only uses up the nonce.
    pub(crate) cancels: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mined {
    pub(crate) hash: B256,
    pub(crate) block: u64,
    pub(crate) succeeded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    Open,
    /// Its nonce is used and no receipt has been seen, since this Unix time.
    Unclear(i64),
    Mined(Mined),
    /// It will never be mined: it was refused, cancelled or displaced.
    Void,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(skip)]
    pub(crate) id: i64,
    pub(crate) job: String,
    pub(crate) step: String,
    pub(crate) nonce: u64,
    pub(crate) payload: Payload,
    pub(crate) gas: u64,
    pub(crate) expects: Option<Expectation>,
    pub(crate) first: Attempt,
    pub(crate) replacements: Vec<Attempt>,
    pub(crate) state: State,
}

impl Entry {
    pub(crate) fn latest(&self) -> &Attempt {
        self.replacements.last().unwrap_or(&self.first)
    }

    fn state_name(&self) -> &'static str {
        match self.state {
            State::Open | State::Unclear(_) => "open",
            State::Mined(_) => "mined",
            State::Void => "void",
        }
    }
}

impl Journal {
    /// Gives `sign` the first free nonce from `pending`, and records the result, under one lock on the file.
    pub(crate) fn append(&self, sender: Address, pending: u64, sign: impl FnOnce(u64) -> Entry) -> Result<Entry> {
        let (sender, mut db) = (sender.to_string(), self.db.lock());
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let sql = "SELECT 1 FROM transactions WHERE network = ?1 AND sender = ?2 AND nonce = ?3 AND state != 'void'";
        let mut nonce = pending;
        while transaction.prepare_cached(sql)?.exists(params![self.network, sender, nonce as i64])? {
            nonce += 1;
        }
        let mut entry = sign(nonce);
        transaction.execute(
            "INSERT INTO transactions VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            params![self.network, sender, nonce as i64, entry.job, entry.step, entry.state_name(), encode(&entry)?],
        )?;
        entry.id = transaction.last_insert_rowid();
        transaction.commit()?;
        Ok(entry)
    }

    /// Keeps the replacements that another process has recorded meanwhile, since any of them may be mined.
    pub(crate) fn update(&self, entry: &mut Entry) -> Result<()> {
        let mut db = self.db.lock();
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let text: String =
            transaction.query_row("SELECT entry FROM transactions WHERE id = ?1", [entry.id], |row| row.get(0))?;
        let mut replacements = decode::<Entry>(&text)?.replacements;
        replacements.retain(|theirs| entry.replacements.iter().all(|ours| ours.hash != theirs.hash));
        entry.replacements.splice(..0, replacements);
        let sql = "UPDATE transactions SET state = ?2, entry = ?3 WHERE id = ?1";
        transaction.execute(sql, params![entry.id, entry.state_name(), encode(entry)?])?;
        Ok(transaction.commit()?)
    }

    /// The entries that are open, and those that were mined at a nonce that is now unused again, by nonce.
    pub(crate) fn unsettled(&self, sender: Address, next_nonce: u64) -> Result<Vec<Entry>> {
        let clause = "sender = ?2 AND (state = 'open' OR (state = 'mined' AND nonce >= ?3)) ORDER BY nonce";
        self.entries(clause, params![self.network, sender.to_string(), next_nonce as i64])
    }

    pub(crate) fn last_entry(&self, job: &str, step: &str) -> Result<Option<Entry>> {
        Ok(self.entries("job = ?2 AND step = ?3 ORDER BY id DESC LIMIT 1", [&self.network, job, step])?.pop())
    }

    pub(crate) fn entries_of(&self, job: &str) -> Result<Vec<Entry>> {
        self.entries("job = ?2 ORDER BY id", [&self.network, job])
    }

    pub(crate) fn holds_a_proxy(&self, job: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM reservations WHERE network = ?1 AND job = ?2";
        Ok(self.db.lock().prepare_cached(sql)?.exists([&self.network, job])?)
    }

    fn entries(&self, clause: &str, values: impl Params) -> Result<Vec<Entry>> {
        let db = self.db.lock();
        let mut query =
            db.prepare_cached(&format!("SELECT id, entry FROM transactions WHERE network = ?1 AND {clause}"))?;
        let rows = query.query_map(values, |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))?;
        rows.map(|row| {
            let (id, text) = row?;
            Ok(Entry { id, ..decode(&text)? })
        })
        .collect()
    }
}
