//! The standard methods that salve needs. None of them is a tracing method.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{Block, CONCURRENCY, Receipt, Rpc};
use crate::{ChainError, Result, contracts};

/// The reader's arguments must fit the limit on creation code.
const VIEWS_PER_CALL: usize = 200;

impl Rpc {
    pub(crate) async fn head(&self) -> Result<u64> {
        Ok(self.request::<U64>("eth_blockNumber", json!([])).await?.to())
    }

    pub(crate) async fn latest(&self) -> Result<Block<B256>> {
        self.request("eth_getBlockByNumber", json!(["latest", false])).await
    }

    pub(crate) async fn header(&self, number: u64) -> Result<Block<B256>> {
        let block: Option<_> = self.request("eth_getBlockByNumber", json!([U64::from(number), false])).await?;
        block.ok_or(ChainError::MissingBlock(number))
    }

    pub(crate) async fn block(&self, number: u64) -> Result<Block> {
        let block: Option<_> = self.request("eth_getBlockByNumber", json!([U64::from(number), true])).await?;
        block.ok_or(ChainError::MissingBlock(number))
    }

    pub(crate) async fn blocks(&self, first: u64, last: u64) -> Result<Vec<Block>> {
        stream::iter(first..=last).map(|number| self.block(number)).buffered(CONCURRENCY).try_collect().await
    }

    /// `None` means unknown, not dropped: a node can answer null for a moment after mining.
    pub(crate) async fn receipt(&self, hash: B256) -> Result<Option<Receipt>> {
        match self.request("eth_getTransactionReceipt", json!([hash])).await {
            Err(ChainError::Rejected { message, .. }) if message.contains("indexing is in progress") => Ok(None),
            other => other,
        }
    }

    pub(crate) async fn code(&self, address: Address, block: u64) -> Result<Bytes> {
        self.request("eth_getCode", json!([address, U64::from(block)])).await
    }

    pub(crate) async fn balance(&self, address: Address, block: u64) -> Result<U256> {
        self.request("eth_getBalance", json!([address, U64::from(block)])).await
    }

    pub(crate) async fn storage(&self, address: Address, slot: U256, block: u64) -> Result<U256> {
        self.request("eth_getStorageAt", json!([address, slot, U64::from(block)])).await
    }

    pub(crate) async fn nonce(&self, address: Address, block: u64) -> Result<u64> {
        Ok(self.request::<U64>("eth_getTransactionCount", json!([address, U64::from(block)])).await?.to())
    }

    pub(crate) async fn pending_nonce(&self, address: Address) -> Result<u64> {
        Ok(self.request::<U64>("eth_getTransactionCount", json!([address, "pending"])).await?.to())
    }

    /// The first word of each view's answer, or `None` where it reverts.
    pub(crate) async fn views(&self, target: Address, calls: &[Bytes], block: u64) -> Result<Vec<Option<U256>>> {
        let (mut answers, mut size) = (Vec::with_capacity(calls.len()), VIEWS_PER_CALL);
        while let Some(chunk) = calls[answers.len()..].chunks(size).next() {
            let reader = contracts::view_reader(target, chunk.to_vec());
            let words: Bytes = match self.request("eth_call", json!([{ "data": reader }, U64::from(block)])).await {
                // Views that burn their gas can take the whole call past the node's cap.
                Err(ChainError::Rejected { .. }) if chunk.len() > 1 => {
                    size = chunk.len().div_ceil(4);
                    continue;
                }
                words => words?,
            };
            if words.len() != 64 * chunk.len() {
                let cause = "a call with no recipient did not return its result".into();
                return Err(ChainError::BadAnswer { method: "eth_call".into(), cause });
            }
            answers
                .extend(words.chunks_exact(64).map(|pair| (pair[31] == 1).then(|| U256::from_be_slice(&pair[32..]))));
        }
        Ok(answers)
    }

    pub(crate) async fn view(&self, call: crate::Call, block: u64) -> Result<Option<U256>> {
        Ok(self.views(call.to, &[call.data], block).await?.pop().flatten())
    }
}
