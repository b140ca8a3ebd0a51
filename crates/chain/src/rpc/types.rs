//! The few fields of a node's answers that salve reads, so that other chains' extra transaction types parse too.

use alloy::serde::quantity;
use alloy_primitives::{Address, B256, Bytes, U256};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Block<T = Transaction> {
    #[serde(with = "quantity")]
    pub(crate) number: u64,
    pub(crate) hash: B256,
    pub(crate) parent_hash: B256,
    #[serde(with = "quantity")]
    pub(crate) timestamp: u64,
    #[serde(default)]
    pub(crate) miner: Address,
    #[serde(default)]
    pub(crate) mix_hash: B256,
    #[serde(with = "quantity")]
    pub(crate) gas_limit: u64,
    #[serde(default, with = "quantity::opt")]
    pub(crate) base_fee_per_gas: Option<u128>,
    pub(crate) transactions: Vec<T>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Transaction {
    pub(crate) hash: B256,
    pub(crate) from: Address,
    pub(crate) to: Option<Address>,
    #[serde(default)]
    pub(crate) input: Bytes,
    #[serde(default)]
    pub(crate) value: U256,
    #[serde(default, with = "quantity")]
    pub(crate) gas: u64,
    #[serde(default, with = "quantity::opt")]
    pub(crate) nonce: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Receipt {
    #[serde(with = "quantity")]
    pub(crate) block_number: u64,
    #[serde(with = "quantity")]
    pub(crate) status: bool,
    #[serde(with = "quantity")]
    pub(crate) gas_used: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Log {
    pub(crate) address: Address,
    pub(crate) topics: Vec<B256>,
    pub(crate) data: Bytes,
    #[serde(with = "quantity")]
    pub(crate) block_number: u64,
    pub(crate) block_hash: B256,
    pub(crate) transaction_hash: B256,
}

impl Log {
    /// Every address in its topics and data.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = Address> {
        let topics = self.topics.iter().skip(1).map(B256::as_slice);
        topics.chain(self.data.chunks_exact(32)).filter_map(crate::abi::address_in)
    }
}
