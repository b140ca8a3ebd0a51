//! Feeds a simulation, which runs on a blocking thread, with state from the node.

use std::{collections::HashMap, sync::Arc};

use alloy_primitives::{Address, B256, U256};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use salve_evm::{AccountData, Backing, BackingError, Evm};
use tokio::sync::{mpsc, oneshot};

use super::environment;
use crate::{Chain, ChainError, Result, rpc::CONCURRENCY};

const MAX_PREFETCH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Query {
    Account(Address),
    Storage(Address, U256),
    BlockHash(u64),
}

/// A slot's value, and a block's hash, are in `balance`.
type Answer = AccountData;

struct Store {
    node: mpsc::UnboundedSender<(Query, oneshot::Sender<Answer>)>,
    known: Mutex<HashMap<Query, Answer>>,
}

impl Store {
    fn get(&self, query: Query) -> Result<Answer, BackingError> {
        if let Some(answer) = self.known.lock().get(&query) {
            return Ok(answer.clone());
        }
        let (reply, answer) = oneshot::channel();
        let answer = self.node.send((query, reply)).ok().and_then(|()| answer.blocking_recv().ok());
        let answer = answer.ok_or_else(|| BackingError("the simulation was given up".into()))?;
        self.known.lock().insert(query, answer.clone());
        Ok(answer)
    }
}

impl Backing for Store {
    fn account(&self, address: Address) -> Result<AccountData, BackingError> {
        self.get(Query::Account(address))
    }

    fn storage(&self, address: Address, slot: U256) -> Result<U256, BackingError> {
        Ok(self.get(Query::Storage(address, slot))?.balance)
    }

    fn block_hash(&self, number: u64) -> Result<B256, BackingError> {
        Ok(self.get(Query::BlockHash(number))?.balance.into())
    }
}

impl Chain {
    /// Runs `work` on a fork that stands at the start of the block after `block`. If any state cannot be read the
    /// result is that error, so a failed read is never taken for a revert. `work` must not return the fork.
    pub(crate) async fn simulate<T: Send + 'static>(
        &self,
        block: u64,
        work: impl FnOnce(&mut Evm) -> T + Send + 'static,
    ) -> Result<T> {
        let header = self.rpc.header(block).await?;
        let warm = self.warm.lock().clone();
        let ahead = stream::iter(warm)
            .map(|query| async move { Ok::<_, ChainError>((query, self.fetch(query, block).await?)) });
        let ahead: HashMap<Query, Answer> = ahead.buffer_unordered(CONCURRENCY).try_collect().await?;

        let (node, mut queries) = mpsc::unbounded_channel();
        let mut evm =
            Evm::fork(Arc::new(Store { node, known: Mutex::default() }), environment(&header, self.network.chain_id));
        evm.advance(1, 1);
        let task = tokio::task::spawn_blocking(move || work(&mut evm));
        let mut read = Vec::new();
        while let Some((query, reply)) = queries.recv().await {
            let answer = match ahead.get(&query) {
                Some(answer) => answer.clone(),
                None => self.fetch(query, block).await?,
            };
            let _ = reply.send(answer);
            read.push(query);
        }
        read.retain(|query| !matches!(query, Query::BlockHash(_)));
        read.truncate(MAX_PREFETCH);
        *self.warm.lock() = read;
        task.await.map_err(|error| ChainError::Simulation(error.to_string()))
    }

    async fn fetch(&self, query: Query, block: u64) -> Result<Answer> {
        let word = |balance| Answer { balance, ..Default::default() };
        match query {
            Query::Account(address) => {
                let rpc = &self.rpc;
                let (balance, nonce, code) =
                    tokio::try_join!(rpc.balance(address, block), rpc.nonce(address, block), rpc.code(address, block))?;
                Ok(Answer { balance, nonce, code })
            }
            Query::Storage(address, slot) => self.rpc.storage(address, slot, block).await.map(word),
            // Only a simulation that has moved time on asks for a block that is yet to come.
            Query::BlockHash(number) if number > block => Ok(word(U256::from(number))),
            Query::BlockHash(number) => Ok(word(self.rpc.header(number).await?.hash.into())),
        }
    }
}
