//! Repairs to the off-chain code around a contract.
