//! Where a fork reads the state that it has not written itself.

use alloy_primitives::{Address, B256, Bytes, U256};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccountData {
    pub balance: U256,
    pub nonce: u64,
    pub code: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the forked state could not be read: {0}")]
pub struct BackingError(pub String);

/// State at one fixed block. Every copy of a fork shares its backing and may ask again, so a slow one should cache.
pub trait Backing: Send + Sync {
    fn account(&self, address: Address) -> Result<AccountData, BackingError>;
    fn storage(&self, address: Address, slot: U256) -> Result<U256, BackingError>;
    fn block_hash(&self, number: u64) -> Result<B256, BackingError>;
}
