//! Jobs over Redis Streams. SQLite stays the record: Redis only carries work, and may be lost at any time.
//!
//! | key | holds |
//! |---|---|
//! | `salve:jobs` | a stream of job ids, read by the group `workers` |
//! | `salve:task:JOB` | the job's task, which expires unless its server keeps asking for it |
//! | `salve:replies:RUN` | a stream of events and results, for one run of one server |
//! | `salve:dead` | a stream of the jobs that were given up on |

mod dispatch;
mod worker;

use std::time::Duration;

pub use dispatch::Dispatcher;
use redis::{AsyncConnectionConfig, Client, RedisResult, aio::MultiplexedConnection};
use salve_core::Event;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
pub use worker::{Worker, WorkerOptions};

use crate::analysis::Analysis;

const JOBS: &str = "salve:jobs";
const DEAD: &str = "salve:dead";
const GROUP: &str = "workers";
/// How long a key outlives the last sign of life from its server.
const KEY_SECONDS: u64 = 120;
const BLOCK: Duration = Duration::from_secs(1);
const RECONNECT: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum QueueError {
    #[error("REDIS_URL is not a Redis address; write it as redis://HOST:PORT or rediss://USER:PASSWORD@HOST:PORT")]
    BadUrl,
    #[error("Redis at {address} does not answer ({cause}); start it, or check REDIS_URL")]
    Unreachable { address: String, cause: redis::RedisError },
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Event(Event),
    Done(Result<Box<Analysis>, String>),
}

#[derive(Clone)]
pub struct Redis(Client);

impl Redis {
    pub fn new(url: &SecretString) -> Result<Self, QueueError> {
        Client::open(url.expose_secret()).map(Self).map_err(|_| QueueError::BadUrl)
    }

    /// Without its credentials.
    pub fn address(&self) -> String {
        self.0.get_connection_info().addr().to_string()
    }

    pub async fn ping(&self) -> Result<(), QueueError> {
        let ping = async { redis::cmd("PING").exec_async(&mut self.connect().await?).await };
        ping.await.map_err(|cause| QueueError::Unreachable { address: self.address(), cause })
    }

    /// A blocking read stalls its connection, so each reader makes its own.
    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let patience = Some(BLOCK + Duration::from_secs(15));
        let config = AsyncConnectionConfig::new().set_connection_timeout(patience).set_response_timeout(patience);
        self.0.get_multiplexed_async_connection_with_config(&config).await
    }
}

fn task_key(job: &str) -> String {
    format!("salve:task:{job}")
}
