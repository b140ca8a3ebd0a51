//! The transactions of a block that reach the contract, directly or through other contracts.

use std::collections::{BTreeMap, HashSet};

use alloy_primitives::{Address, B256, Selector};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    Chain, ChainError, Result, abi,
    rpc::{Block, CONCURRENCY, Log, Transaction},
};

#[derive(Clone, Debug)]
pub(super) struct Seen {
    pub(super) hash: B256,
    pub(super) from: Address,
    pub(super) to: Option<Address>,
    /// Set for a direct call; zero for one with no selector.
    function: Option<Selector>,
    succeeded: bool,
    gas: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Traffic {
    pub(super) calls: Vec<Seen>,
}

impl Transaction {
    /// The accounts whose claims it may change. Most are nothing to the contract, but they are cheap to look up.
    pub(super) fn accounts(&self, contract: Address) -> Vec<Address> {
        let created = self.nonce.filter(|_| self.to.is_none()).map(|nonce| self.from.create(nonce));
        let arguments = abi::addresses_in_arguments(&self.input).take(if self.names(contract) { 64 } else { 0 });
        [self.from].into_iter().chain(self.to).chain(created).chain(arguments).collect()
    }

    fn names(&self, contract: Address) -> bool {
        self.to == Some(contract) || self.input.windows(20).any(|window| *window == contract[..])
    }
}

impl Traffic {
    pub(super) fn reverts(&self) -> u32 {
        self.calls.iter().filter(|call| !call.succeeded).count() as u32
    }

    pub(super) fn successes(&self) -> impl Iterator<Item = &Seen> {
        self.calls.iter().filter(|call| call.succeeded)
    }

    pub(super) fn succeeded(&self) -> impl Iterator<Item = B256> {
        self.successes().map(|call| call.hash)
    }

    /// Of the direct calls that succeeded: those to one function, or all.
    pub(super) fn mean_gas(&self, function: Option<Selector>) -> Option<u64> {
        let calls = self
            .successes()
            .filter(|call| call.function.is_some() && (function.is_none() || call.function == function));
        let (count, sum) = calls.fold((0, 0), |(count, sum), call| (count + 1, sum + call.gas));
        sum.checked_div(count)
    }

    pub(super) fn gas_by_function(&self) -> BTreeMap<Selector, u64> {
        let functions: HashSet<Selector> = self.calls.iter().filter_map(|call| call.function).collect();
        functions.into_iter().filter_map(|function| Some((function, self.mean_gas(Some(function))?))).collect()
    }
}

impl Chain {
    /// `logs` are the contract's own and those of tokens moving to or from it; other blocks' are ignored.
    pub(super) async fn traffic(&self, contract: Address, block: &Block, logs: &[Log]) -> Result<Traffic> {
        let logged: HashSet<B256> =
            logs.iter().filter(|log| log.block_hash == block.hash).map(|log| log.transaction_hash).collect();
        let related = block.transactions.iter().filter(|sent| sent.names(contract) || logged.contains(&sent.hash));
        let lookups: Vec<_> = related.map(|sent| self.seen(contract, block.number, sent)).collect();
        Ok(Traffic { calls: stream::iter(lookups).buffered(CONCURRENCY).try_collect().await? })
    }

    async fn seen(&self, contract: Address, block: u64, sent: &Transaction) -> Result<Seen> {
        let receipt = self.rpc.receipt(sent.hash).await?.ok_or(ChainError::MissingBlock(block))?;
        let function =
            (sent.to == Some(contract)).then(|| sent.input.first_chunk().map_or(Selector::ZERO, Selector::from));
        Ok(Seen {
            hash: sent.hash,
            from: sent.from,
            to: sent.to,
            function,
            succeeded: receipt.status,
            gas: receipt.gas_used,
        })
    }
}
