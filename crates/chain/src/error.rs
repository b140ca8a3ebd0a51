//! What can go wrong on the way to a chain. No message holds a key or an RPC URL's credentials.

use alloy_primitives::{Address, B256, Bytes};

pub type Result<T, E = ChainError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    #[error("{0}")]
    Settings(String),
    #[error("the node at {node} does not answer ({cause}); start it, or check RPC_URL")]
    Unreachable { node: String, cause: String },
    #[error("the node refused {method}: {message}")]
    Rejected { method: String, code: i64, message: String },
    #[error("the node's answer to {method} cannot be read: {cause}")]
    BadAnswer { method: String, cause: String },
    #[error("the node does not have block {0} yet, or no longer")]
    MissingBlock(u64),
    #[error("the node now serves another chain than when salve connected; restart salve")]
    NetworkChanged,
    #[error("there is no contract at {0}; check the address, and that RPC_URL names the right chain")]
    NoCode(Address),
    #[error(
        "{address} cannot be upgraded: it is no ERC-1967 proxy (UUPS, transparent or beacon). If it is an \
         implementation, give its proxy's address; otherwise a patch needs a new deployment"
    )]
    NotUpgradeable { address: Address, code: Bytes },
    #[error("{reason}. No transaction was sent")]
    NotAuthorized { reason: String },
    #[error("this needs a key to send with: set PRIVATE_KEY, or `keystore` in [chain]")]
    NoKey,
    #[error("this works only on a local chain (anvil or Hardhat on loopback, and not a fork)")]
    NotLocal,
    #[error("the rehearsal failed: {0}. No transaction was sent")]
    Rehearsal(String),
    #[error("the {remedy} fails when simulated at the head: {reason}. No transaction was sent")]
    UnsafeRemedy { remedy: String, reason: String },
    #[error("{proxy} now runs {found}, not {expected}: someone has upgraded it since. Start again from the live code")]
    ImplementationChanged { proxy: Address, expected: Address, found: Address },
    #[error("pipeline {job} is already working on {proxy}; wait for it to end")]
    Busy { proxy: Address, job: String },
    #[error("{0}")]
    Approval(String),
    #[error("{account} holds {has} wei and needs {needs} for the {step} transaction; fund it and try again")]
    Unfunded { account: Address, step: String, has: String, needs: String },
    #[error("the {step} transaction {hash} reverted")]
    Reverted { step: String, hash: B256 },
    #[error(
        "the {step} transaction {hash} is not mined after {seconds} s; it stays in the journal, and a retry resumes it"
    )]
    Pending { step: String, hash: B256, seconds: u64 },
    #[error("another transaction took the nonce of the {step} transaction; a retry signs it again if it is still due")]
    Displaced { step: String },
    #[error("{0}")]
    Explorer(String),
    #[error("the transaction journal: {0}")]
    Journal(String),
    #[error("a simulation stopped: {0}")]
    Simulation(String),
}

impl ChainError {
    /// Whether the same step may work later with nothing changed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::MissingBlock(_) | Self::Pending { .. } | Self::Displaced { .. })
    }
}

impl From<rusqlite::Error> for ChainError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Journal(error.to_string())
    }
}
