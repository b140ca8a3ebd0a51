//! Deploying and calling on a local chain, for `salve dev` and the demo.

use alloy::sol_types::SolCall;
use alloy_primitives::{Address, B256, Bytes};
use salve_core::{Events, Stage};

use crate::{Call, Chain, ChainError, Result, abi, bytecode, contracts, send::Errand};

impl Chain {
    /// Creates a contract from salve's key.
    pub async fn deploy(&self, creation: Bytes) -> Result<Address> {
        self.create(self.local_errand(&Events::default())?, "deployment", creation).await
    }

    /// Creates an implementation and its initialised proxy in one transaction, so that the proxy gets the address of
    /// the key's next nonce. Code with no upgrade function of its own gets a transparent proxy that the key controls.
    pub async fn deploy_behind_proxy(&self, creation: Bytes, initialization: Bytes) -> Result<Address> {
        let upgrades = [abi::upgradeToCall::SELECTOR, abi::upgradeToAndCallCall::SELECTOR];
        let is_uups = bytecode::selectors(&creation).iter().any(|selector| upgrades.contains(&selector.0));
        let admin = if is_uups { Address::ZERO } else { self.key()?.address() };
        self.deploy(contracts::dev_proxy(creation, initialization, admin)).await
    }

    /// Sends a call from salve's key, and waits for it to succeed.
    pub async fn transact(&self, call: Call) -> Result<B256> {
        Ok(self.send(self.local_errand(&Events::default())?, "call", call.into()).await?.1.hash)
    }

    fn local_errand<'a>(&self, events: &'a Events) -> Result<Errand<'a>> {
        if self.network.local {
            Ok(Errand { job: "dev", stage: Stage::Inspect, events })
        } else {
            Err(ChainError::NotLocal)
        }
    }
}
