//! A worker: takes one job at a time, and the jobs of workers that have died. It holds no key and no store.

use std::time::Duration;

use redis::{
    AsyncCommands, RedisResult,
    aio::MultiplexedConnection,
    streams::{
        StreamAutoClaimOptions, StreamAutoClaimReply, StreamClaimOptions, StreamId, StreamMaxlen,
        StreamPendingCountReply, StreamReadOptions, StreamReadReply,
    },
};
use salve_core::Events;
use tokio::{sync::mpsc, time};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{BLOCK, DEAD, GROUP, JOBS, RECONNECT, Redis, Reply, task_key};
use crate::analysis::{Analysts, Task};

/// A job that this many workers took and never finished goes to the dead-letter stream.
const MAX_DELIVERIES: usize = 3;
/// Replies that no server reads any more are dropped after this long. It outlasts a task, so that a server which was
/// cut off from Redis finds either its reply or no task.
const REPLY_SECONDS: i64 = 3_600;

pub struct WorkerOptions {
    pub redis: Redis,
    pub analysts: Analysts,
    /// A job whose worker has been silent this long is taken over. Give every worker the same.
    pub reclaim_after: Duration,
}

pub struct Worker {
    options: WorkerOptions,
    name: String,
}

struct Job {
    entry: String,
    id: String,
    reply_to: String,
    deliveries: usize,
}

impl Worker {
    pub fn new(options: WorkerOptions) -> Self {
        Self { options, name: Uuid::new_v4().to_string() }
    }

    /// Works until `stop`, and finishes the job in hand first. It outlasts Redis going away.
    pub async fn run(&self, stop: &CancellationToken) {
        while let Err(error) = self.session(stop).await {
            tracing::warn!(redis = self.options.redis.address(), %error, "Redis is away; trying again");
            if stop.run_until_cancelled(time::sleep(RECONNECT * 2)).await.is_none() {
                return;
            }
        }
    }

    async fn session(&self, stop: &CancellationToken) -> RedisResult<()> {
        let mut redis = self.options.redis.connect().await?;
        match redis.xgroup_create_mkstream::<_, _, _, ()>(JOBS, GROUP, "0").await {
            Err(error) if error.code() != Some("BUSYGROUP") => return Err(error),
            _ => tracing::info!(worker = self.name, "waiting for jobs"),
        }
        while !stop.is_cancelled() {
            let job = match self.reclaim(&mut redis).await? {
                Some(job) => Some(job),
                None => self.receive(&mut redis).await?,
            };
            if let Some(job) = job {
                self.work(&mut redis, &job).await?;
            }
        }
        // Deleting a consumer would drop what is still pending for it.
        let held: StreamPendingCountReply = redis.xpending_consumer_count(JOBS, GROUP, "-", "+", 1, &self.name).await?;
        if held.ids.is_empty() {
            redis.xgroup_delconsumer::<_, _, _, ()>(JOBS, GROUP, &self.name).await?;
        }
        Ok(())
    }

    async fn receive(&self, redis: &mut MultiplexedConnection) -> RedisResult<Option<Job>> {
        let options = StreamReadOptions::default().group(GROUP, &self.name).count(1).block(BLOCK.as_millis() as usize);
        let read: Option<StreamReadReply> = redis.xread_options(&[JOBS], &[">"], &options).await?;
        Ok(read.into_iter().flat_map(|read| read.keys).flat_map(|stream| stream.ids).next().map(|entry| job(entry, 1)))
    }

    async fn reclaim(&self, redis: &mut MultiplexedConnection) -> RedisResult<Option<Job>> {
        let silence = self.options.reclaim_after.as_millis() as u64;
        let mut cursor = "0-0".to_owned();
        loop {
            let one = StreamAutoClaimOptions::default().count(1);
            let page: StreamAutoClaimReply =
                redis.xautoclaim_options(JOBS, GROUP, &self.name, silence, &cursor, one).await?;
            if let Some(entry) = page.claimed.into_iter().next() {
                let pending: StreamPendingCountReply =
                    redis.xpending_count(JOBS, GROUP, &entry.id, &entry.id, 1).await?;
                return Ok(Some(job(entry, pending.ids.first().map_or(1, |pending| pending.times_delivered))));
            }
            if page.next_stream_id == "0-0" {
                return Ok(None);
            }
            cursor = page.next_stream_id;
        }
    }

    async fn work(&self, redis: &mut MultiplexedConnection, job: &Job) -> RedisResult<()> {
        let mut finish = redis::pipe();
        finish.atomic().xack(JOBS, GROUP, &[&job.entry]).xdel(JOBS, &[&job.entry]);
        // With no task, its server has stopped waiting.
        if let Some(task) = redis.get::<_, Option<String>>(task_key(&job.id)).await? {
            tracing::info!(job = job.id, delivery = job.deliveries, "took a job");
            let reply = if job.deliveries > MAX_DELIVERIES {
                finish.xadd_maxlen(DEAD, StreamMaxlen::Approx(10_000), "*", &[("job", &job.id)]);
                Reply::Done(Err(format!(
                    "{MAX_DELIVERIES} workers died while analysing this source, so it went to the stream {DEAD}; look \
                     at the workers' logs and memory, then submit it again"
                )))
            } else {
                match serde_json::from_str(&task) {
                    Ok(task) => self.analyse(redis, job, task).await?,
                    Err(error) => Reply::Done(Err(format!("a worker cannot read the job ({error}); upgrade it"))),
                }
            };
            job.add_reply(&mut finish, &reply)?;
        }
        finish.exec_async(redis).await
    }

    async fn analyse(&self, redis: &mut MultiplexedConnection, job: &Job, task: Task) -> RedisResult<Reply> {
        let (sender, mut said) = mpsc::unbounded_channel();
        let last = sender.clone();
        let events = Events::new(move |event| drop(sender.send(Reply::Event(event))));
        let analysis = async {
            let result = self.options.analysts.slot().await.run(task, &events).await;
            drop(last.send(Reply::Done(result.map(Box::new))));
            std::future::pending().await
        };
        let reporting = async {
            let mut heartbeat = time::interval(self.options.reclaim_after / 6);
            loop {
                let mut commands = redis::pipe();
                tokio::select! {
                    Some(reply) = said.recv() => match reply {
                        Reply::Done(_) => return Ok(reply),
                        Reply::Event(_) => job.add_reply(&mut commands, &reply)?,
                    },
                    // Claiming with JUSTID resets the entry's idle time, and does not count as a delivery.
                    _ = heartbeat.tick() => {
                        let quietly = StreamClaimOptions::default().with_justid();
                        commands.xclaim_options(JOBS, GROUP, &self.name, 0, &[&job.entry], quietly);
                    }
                }
                commands.exec_async(redis).await?;
            }
        };
        tokio::select! { reply = reporting => reply, never = analysis => never }
    }
}

impl Job {
    fn add_reply(&self, commands: &mut redis::Pipeline, reply: &Reply) -> RedisResult<()> {
        let reply = serde_json::to_string(reply).map_err(std::io::Error::from)?;
        commands.xadd(&self.reply_to, "*", &[("job", &self.id), ("reply", &reply)]);
        commands.expire(&self.reply_to, REPLY_SECONDS);
        Ok(())
    }
}

fn job(entry: StreamId, deliveries: usize) -> Job {
    let field = |name| entry.get::<String>(name).unwrap_or_default();
    Job { id: field("job"), reply_to: field("reply_to"), entry: entry.id, deliveries }
}
