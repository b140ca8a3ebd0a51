//! Messages wait here until their service has taken them. Each channel gets them in order, at least once.

use std::time::Duration;

use rusqlite::Connection;
use salve_connect::{
    Failure,
    notify::{Channel, Notice},
};
use serde_json::json;

use super::{
    Integrations, Result, after, back_off, now_ms,
    tables::{mark, records, set_mark},
    until,
};
use crate::store::{Durability, StoreError};

/// About an hour of them: one message that always fails must not keep later ones back for longer.
const TRIES: u32 = 16;

impl Integrations {
    /// In the caller's transaction. A notice with an id that was queued before is dropped.
    pub(super) fn enqueue(&self, connection: &Connection, notice: &Notice) -> std::result::Result<(), StoreError> {
        for channel in &self.options.channels {
            connection.execute(
                "INSERT OR IGNORE INTO outbox (channel, notice, json) VALUES (?, ?, ?)",
                (channel.name(), &notice.id, json!(notice)),
            )?;
        }
        Ok(())
    }

    pub(super) async fn deliver(self, channel: Channel) -> Result<Duration> {
        let (name, rest) = (channel.name(), format!("rest:{}", channel.name()));
        let oldest = "SELECT failures, json FROM outbox WHERE channel = ? AND json IS NOT NULL ORDER BY seq LIMIT 1";
        let (rests_until, next) = self
            .store()
            .read(|connection| Ok((mark(connection, &rest)?, records::<Notice>(connection, oldest, [name])?.pop())))?;
        let Some((failures, notice)) = next else { return Ok(Duration::MAX) };
        if rests_until > now_ms() {
            return Ok(until(rests_until));
        }

        let failures = u32::try_from(failures).unwrap_or(TRIES);
        let (done, wait, failed) = match channel.send(&notice).await {
            Ok(pause) => (true, pause, 0),
            Err(Failure::Limited { wait, .. }) => (false, wait.max(Duration::from_millis(100)), 0),
            Err(Failure::Transient(error)) if failures < TRIES => {
                tracing::warn!(channel = name, error, "a message will be sent again");
                (false, back_off(failures).unwrap_or_default(), 1)
            }
            Err(error) => {
                tracing::error!(channel = name, %error, "a message was given up");
                self.store().audit("salve", "message not delivered", None, &format!("{}: {error}", notice.id))?;
                (true, Duration::ZERO, 1)
            }
        };
        self.store().write(Durability::Buffered, |transaction| {
            let update =
                "UPDATE outbox SET json = iif(?, NULL, json), failures = failures + ? WHERE channel = ? AND notice = ?";
            transaction.execute(update, (done, failed, name, &notice.id))?;
            set_mark(transaction, &rest, after(wait))
        })?;
        Ok(wait)
    }
}
