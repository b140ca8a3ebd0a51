//! Reading events as they are written.

use salve_core::Events;
use tokio::sync::watch;

use super::{Durability, Store, StoreError, pipelines::parsed};
use crate::{RecordedEvent, Status};

const BATCH: u32 = 256;

/// An event of any pipeline.
#[derive(Clone, Debug)]
pub struct FeedEntry {
    /// Grows across all pipelines. Store it, and pass it to `feed` to go on from here after a restart.
    pub cursor: i64,
    pub pipeline_id: String,
    /// One that changed the status has `previous_status` in its data.
    pub event: RecordedEvent,
}

/// Gives one pipeline's events, each once and in order.
pub struct Follower {
    store: Store,
    pipeline: String,
    after: u32,
    changed: watch::Receiver<()>,
}

impl Store {
    /// Where a stage of this pipeline sends its events.
    pub(crate) fn sink(&self, pipeline: &str) -> Events {
        let (store, pipeline) = (self.clone(), pipeline.to_owned());
        Events::new(move |event| {
            if let Err(error) = store.change(&pipeline, Durability::Buffered, |change| change.event(event)) {
                tracing::error!(pipeline, %error, "cannot record an event");
            }
        })
    }

    /// Wakes whenever the pipeline changes from now on.
    pub(crate) fn changes(&self, pipeline: &str) -> watch::Receiver<()> {
        let mut followers = self.0.followers.lock();
        followers.retain(|_, sender| !sender.is_closed());
        followers.entry(pipeline.to_owned()).or_default().subscribe()
    }

    pub(super) fn announce(&self, pipeline: &str) {
        if let Some(sender) = self.0.followers.lock().get(pipeline) {
            sender.send_replace(());
        }
        self.0.feed.send_replace(());
    }

    /// Follows a pipeline from the event after `after`.
    pub fn follow(&self, pipeline: &str, after: u32) -> Follower {
        Follower { store: self.clone(), pipeline: pipeline.to_owned(), after, changed: self.changes(pipeline) }
    }

    /// The next events of all pipelines after `cursor`. Waits until there is one.
    pub async fn feed(&self, cursor: i64) -> Result<Vec<FeedEntry>, StoreError> {
        let mut changed = self.0.feed.subscribe();
        loop {
            let entries = self.read(|connection| {
                let mut query = connection
                    .prepare_cached("SELECT seq, pipeline, json FROM events WHERE seq > ? ORDER BY seq LIMIT ?")?;
                let entries = query.query_and_then((cursor, BATCH), |row| {
                    let event = serde_json::from_str(&row.get::<_, String>(2)?)?;
                    Ok(FeedEntry { cursor: row.get(0)?, pipeline_id: row.get(1)?, event })
                })?;
                entries.collect::<Result<Vec<_>, StoreError>>()
            })?;
            if !entries.is_empty() || changed.changed().await.is_err() {
                return Ok(entries);
            }
        }
    }
}

impl Follower {
    /// The next events, as their ids and the JSON of a `RecordedEvent`. Waits for one while the pipeline is
    /// unfinished, so that none means the end.
    pub async fn next(&mut self) -> Result<Vec<(u32, String)>, StoreError> {
        loop {
            let (events, open) = self.peek()?;
            if let Some((last, _)) = events.last() {
                self.after = *last;
                return Ok(events);
            }
            if !open || self.changed.changed().await.is_err() {
                return Ok(events);
            }
        }
    }

    /// Whether the pipeline has finished, and all of its events have been given.
    pub fn has_ended(&self) -> Result<bool, StoreError> {
        self.peek().map(|(events, open)| events.is_empty() && !open)
    }

    fn peek(&self) -> Result<(Vec<(u32, String)>, bool), StoreError> {
        self.store.read(|connection| {
            let mut query = connection
                .prepare_cached("SELECT id, json FROM events WHERE pipeline = ? AND id > ? ORDER BY id LIMIT ?")?;
            let events = query.query_map((&self.pipeline, self.after, BATCH), |row| row.try_into())?;
            let events = events.collect::<Result<_, _>>()?;
            let mut query = connection.prepare_cached("SELECT status FROM pipelines WHERE id = ?")?;
            let status: Option<Status> =
                query.query_map([&self.pipeline], |row| parsed(row, "status"))?.next().transpose()?;
            Ok((events, status.is_some_and(|status| !status.is_finished())))
        })
    }
}
