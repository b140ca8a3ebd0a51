//! Which chain a node serves, and whether it is local.

use alloy_primitives::{U64, keccak256};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{ChainError, Result, rpc::Rpc};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Network {
    pub chain_id: u64,
    pub client: String,
    /// On loopback, anvil or Hardhat, and not a fork.
    pub local: bool,
    /// Tells a chain from its forks, and one run of anvil from the next, though they share a chain id.
    pub identity: String,
}

impl Network {
    pub(crate) async fn identify(rpc: &Rpc, private: Option<&Rpc>) -> Result<Self> {
        let chain_id = rpc.request::<U64>("eth_chainId", json!([])).await?.to();
        let client = optional(rpc, "web3_clientVersion", json!([])).await?.as_str().unwrap_or("unknown").to_owned();
        let is_development = is_development(&client);
        // anvil answers to Hardhat's name for this too.
        let metadata = if is_development { optional(rpc, "hardhat_metadata", json!([])).await? } else { Value::Null };
        let fork = &metadata["forkedNetwork"];
        let is_unforked = metadata.is_object() && fork.is_null();
        if is_development && !is_unforked {
            rpc.take_turns();
        }
        let origin = if is_unforked {
            optional(rpc, "eth_getBlockByNumber", json!(["0x0", false])).await?["hash"].clone()
        } else {
            json!([is_development, fork["forkBlockHash"]])
        };
        Ok(Self {
            chain_id,
            client,
            local: is_unforked && rpc.is_loopback() && private.is_none_or(Rpc::is_loopback),
            identity: format!("{chain_id}-{:x}", keccak256(origin.to_string())),
        })
    }
}

pub(crate) fn is_development(client: &str) -> bool {
    client.starts_with("anvil") || client.starts_with("HardhatNetwork")
}

async fn optional(rpc: &Rpc, method: &str, params: Value) -> Result<Value> {
    match rpc.request(method, params).await {
        Err(ChainError::Rejected { .. }) => Ok(Value::Null),
        other => other,
    }
}
