//! The server's side: hands tasks to workers, and hands them out again if Redis has lost them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::{AsyncCommands, RedisResult, aio::MultiplexedConnection, streams::StreamReadReply};
use salve_core::{Events, Phase, Stage};
use tokio::{sync::mpsc, time};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{BLOCK, JOBS, KEY_SECONDS, RECONNECT, Redis, Reply, task_key};
use crate::{
    PipelineError,
    analysis::{Analysis, Task},
    store::StoreError,
};

/// How often a waiting job asks whether Redis still has it.
const CHECK: Duration = Duration::from_secs(3);

pub struct Dispatcher {
    shared: Arc<Shared>,
    _listener: AbortOnDropHandle<()>,
}

struct Shared {
    replies: String,
    /// For everything but the blocking read. `None` while Redis is away.
    commands: Mutex<Option<MultiplexedConnection>>,
    waiting: Mutex<HashMap<String, mpsc::UnboundedSender<Reply>>>,
}

/// Withdraws a job when its pipeline stops waiting for it.
struct Ticket<'a> {
    shared: &'a Shared,
    job: String,
}

impl Dispatcher {
    /// Connects in the background, and again whenever the connection breaks.
    pub fn start(redis: Redis) -> Self {
        let replies = format!("salve:replies:{}", Uuid::new_v4());
        let shared = Arc::new(Shared { replies, commands: Mutex::default(), waiting: Mutex::default() });
        Self { _listener: AbortOnDropHandle::new(tokio::spawn(listen(redis, Arc::clone(&shared)))), shared }
    }

    pub fn is_connected(&self) -> bool {
        self.shared.commands.lock().is_some()
    }

    /// Waits for a worker's result. `load` is called for each offer, so that waiting jobs hold no source in memory.
    pub(crate) async fn run(
        &self,
        pipeline: &str,
        load: impl Fn() -> Result<Task, PipelineError>,
        events: &Events,
    ) -> Result<Analysis, PipelineError> {
        let ticket = Ticket { shared: &self.shared, job: format!("{pipeline}:{}", Uuid::new_v4().simple()) };
        let (sender, mut replies) = mpsc::unbounded_channel();
        self.shared.waiting.lock().insert(ticket.job.clone(), sender);
        events.say(Stage::Detect, Phase::Progress, "waiting for a worker");

        let mut check = time::interval(CHECK);
        check.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Some(reply) = replies.recv() => match reply {
                    Reply::Event(event) => events.emit(event),
                    Reply::Done(result) => return result.map(|analysis| *analysis).map_err(PipelineError::Analysis),
                },
                _ = check.tick() => {
                    let Some(mut redis) = self.shared.commands.lock().clone() else { continue };
                    // An error is left to the next check: the listener sees the same fault, and reconnects.
                    if let Ok(false) = redis.expire(task_key(&ticket.job), KEY_SECONDS as i64).await {
                        let task = serde_json::to_string(&load()?).map_err(StoreError::from)?;
                        if let Err(error) = ticket.offer(&mut redis, task).await {
                            tracing::warn!(pipeline, %error, "cannot queue the job yet");
                        }
                    }
                }
            }
        }
    }
}

impl Ticket<'_> {
    async fn offer(&self, redis: &mut MultiplexedConnection, task: String) -> RedisResult<()> {
        let fields = [("job", &self.job), ("reply_to", &self.shared.replies)];
        let mut both = redis::pipe();
        both.atomic().set_ex(task_key(&self.job), task, KEY_SECONDS).xadd(JOBS, "*", &fields);
        both.exec_async(redis).await
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.shared.waiting.lock().remove(&self.job);
        if let Some(mut redis) = self.shared.commands.lock().clone() {
            let key = task_key(&self.job);
            // If this fails, the key expires.
            tokio::spawn(async move { redis.del::<_, ()>(key).await });
        }
    }
}

async fn listen(redis: Redis, shared: Arc<Shared>) {
    let mut warned = false;
    loop {
        let Err(error) = shared.relay(&redis).await;
        if shared.commands.lock().take().is_some() || !warned {
            tracing::warn!(redis = redis.address(), %error, "Redis is away; pipelines wait for it");
        }
        warned = true;
        time::sleep(RECONNECT).await;
    }
}

impl Shared {
    /// Passes replies to the jobs that wait for them. Each is deleted once read, so no position can go stale.
    async fn relay(&self, redis: &Redis) -> RedisResult<std::convert::Infallible> {
        let (mut reader, mut commands) = (redis.connect().await?, redis.connect().await?);
        *self.commands.lock() = Some(commands.clone());
        let options = redis::streams::StreamReadOptions::default().block(BLOCK.as_millis() as usize).count(100);
        loop {
            let read: Option<StreamReadReply> = reader.xread_options(&[&self.replies], &["0"], &options).await?;
            let entries: Vec<_> = read.into_iter().flat_map(|read| read.keys).flat_map(|stream| stream.ids).collect();
            for entry in &entries {
                let (job, text) = (entry.get::<String>("job"), entry.get::<String>("reply"));
                let reply = serde_json::from_str(&text.unwrap_or_default()).unwrap_or_else(|error| {
                    Reply::Done(Err(format!("a worker's reply cannot be read ({error}); run the server's version")))
                });
                if let Some(waiting) = self.waiting.lock().get(&job.unwrap_or_default()) {
                    // The job may have just ended.
                    let _ = waiting.send(reply);
                }
            }
            // Either way this uses the shared connection, so that a fault in it is noticed here.
            let ids: Vec<&String> = entries.iter().map(|entry| &entry.id).collect();
            let command = if ids.is_empty() { redis::cmd("PING") } else { redis::Cmd::xdel(&self.replies, &ids) };
            command.exec_async(&mut commands).await?;
        }
    }
}
