//! The handle that every step goes through.

use std::{ops::Deref, path::PathBuf, sync::Arc};

use alloy_primitives::{Address, B256};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Approval, ChainError, Config, Handover, Key, Network, Result,
    fork::Query,
    journal::Journal,
    rpc::{Block, Rpc},
    send::Broadcasts,
};

/// How deep a block must be to count as final on a node that has no `finalized` tag.
const FINAL_DEPTH: u64 = 64;

#[derive(Clone, Debug)]
pub struct Connection {
    pub rpc_url: SecretString,
    /// Without one, salve sends nothing and prepares transactions for the authority instead.
    pub key: Option<Key>,
    /// Takes every signed transaction in place of the node.
    pub private_url: Option<SecretString>,
    /// The SQLite file of transactions and approvals.
    pub journal: PathBuf,
    pub config: Config,
}

/// How far a step that sends has come. Call it again to go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step<T> {
    Done(T),
    NeedsApproval(Box<Approval>),
    /// A Safe, a timelock or another key must send it.
    Waiting(Handover),
}

#[derive(Clone)]
pub struct Chain(Arc<Parts>);

#[doc(hidden)]
pub struct Parts {
    pub(crate) rpc: Rpc,
    pub(crate) private: Option<Rpc>,
    pub(crate) key: Option<Key>,
    pub(crate) journal: Journal,
    pub(crate) config: Config,
    pub(crate) network: Network,
    /// Held while a transaction is signed or sent.
    pub(crate) broadcasts: tokio::sync::Mutex<Broadcasts>,
    /// What the last simulation read, which the next one fetches ahead.
    pub(crate) warm: parking_lot::Mutex<Vec<Query>>,
}

impl Deref for Chain {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Chain {
    pub async fn connect(connection: Connection) -> Result<Self> {
        let Connection { rpc_url, key, private_url, journal, config } = connection;
        config.validate()?;
        let sender = key.as_ref().map(Key::address);
        if let Some((name, _)) = config.approvals.approvers.iter().find(|(_, address)| Some(**address) == sender) {
            return Err(ChainError::Settings(format!(
                "the approver `{name}` is salve's own sending key, which would approve for itself; give them their own"
            )));
        }
        let rpc = Rpc::new(&rpc_url, "RPC_URL")?;
        let private = private_url.map(|url| Rpc::new(&url, "PRIVATE_RPC_URL")).transpose()?;
        let network = Network::identify(&rpc, private.as_ref()).await?;
        let journal = Journal::open(&journal, &network.identity)?;
        let (broadcasts, warm) = Default::default();
        Ok(Self(Arc::new(Parts { rpc, private, key, journal, config, network, broadcasts, warm })))
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The address of the key that salve sends with.
    pub fn sender(&self) -> Option<Address> {
        self.key.as_ref().map(Key::address)
    }

    pub async fn request(&self, method: &str, params: Value) -> Result<Value> {
        self.rpc.request(method, params).await
    }

    /// Gives `proxy` to `job` until [`release`](Self::release), across restarts and processes.
    pub fn reserve(&self, proxy: Address, job: &str) -> Result<()> {
        match self.journal.reserve(proxy, job)? {
            holder if holder == job => Ok(()),
            holder => Err(ChainError::Busy { proxy, job: holder }),
        }
    }

    pub fn release(&self, job: &str) -> Result<()> {
        self.journal.release(job)
    }

    /// The job for a command that people may run again and again: the same until [`end_job`](Self::end_job).
    pub fn current_job(&self, name: &str) -> Result<String> {
        Ok(format!("{name}/{}", self.journal.note::<u64>(&format!("rounds of {name}"))?.unwrap_or(0) + 1))
    }

    pub fn end_job(&self, name: &str) -> Result<()> {
        let note = format!("rounds of {name}");
        self.journal.set_note(&note, &(self.journal.note::<u64>(&note)?.unwrap_or(0) + 1))
    }

    /// Whether no reorg can drop `block` any more, so that the fix in it may be published.
    pub async fn is_final(&self, block: u64) -> Result<bool> {
        if self.network.local {
            return Ok(true);
        }
        // A fork stands for a real chain, on which the bug is still open.
        if crate::network::is_development(&self.network.client) {
            return Ok(false);
        }
        match self.rpc.request::<Option<Block<B256>>>("eth_getBlockByNumber", json!(["finalized", false])).await {
            Ok(Some(finalized)) => Ok(finalized.number >= block),
            Ok(None) | Err(ChainError::Rejected { .. }) => Ok(self.rpc.head().await? >= block + FINAL_DEPTH),
            Err(error) => Err(error),
        }
    }

    /// A port can change hands, and a local node can be reset to a fork, while salve runs.
    pub(crate) async fn check_network(&self) -> Result<()> {
        let now = Network::identify(&self.rpc, self.private.as_ref()).await?;
        let same = now.identity == self.network.identity && now.local == self.network.local;
        if same { Ok(()) } else { Err(ChainError::NetworkChanged) }
    }
}
