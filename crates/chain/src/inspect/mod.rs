//! What kind of proxy an address is, what it runs, and who can upgrade it.

mod authority;
mod discover;
mod route;

use alloy::sol_types::SolEvent;
use alloy_primitives::{Address, B256, Bytes};
use salve_evm::Evm;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::authority::{Authority, Delay, Guard, Signer};
pub(crate) use self::route::Routed;
use crate::{
    Call, Chain, ChainError, Result,
    abi::{self, ADMIN_SLOT, BEACON_SLOT, IMPLEMENTATION_SLOT},
    contracts,
    fork::{Calls, address_of},
    rpc::{Filter, Log},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ProxyKind {
    Uups,
    Transparent {
        #[schema(value_type = String)]
        admin: Address,
    },
    /// Upgrading it upgrades every proxy of the beacon.
    Beacon {
        #[schema(value_type = String)]
        beacon: Address,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Proxy {
    #[schema(value_type = String)]
    pub address: Address,
    pub kind: ProxyKind,
    #[schema(value_type = String)]
    pub implementation: Address,
    /// Set while the implementation is salve's freeze: the one that it replaced.
    #[schema(value_type = Option<String>)]
    pub frozen_from: Option<Address>,
    /// The runtime code that a source must match: of `frozen_from` if set, else of the implementation.
    #[schema(value_type = String)]
    pub code: Bytes,
    /// `None` if no account was found that can upgrade it.
    pub authority: Option<Authority>,
    /// The block at which all this was read.
    pub block: u64,
}

impl Proxy {
    /// The implementation whose code is the contract's own.
    pub fn logic(&self) -> Address {
        self.frozen_from.unwrap_or(self.implementation)
    }

    /// What the proxy runs on a fork.
    pub(crate) fn implementation_on(&self, evm: &mut Evm) -> Address {
        match self.kind {
            ProxyKind::Beacon { beacon } => evm.ask_address(beacon, &abi::implementationCall {}),
            _ => address_of(evm.storage(self.address, IMPLEMENTATION_SLOT.into())),
        }
        .unwrap_or_default()
    }

    /// Makes a fork's proxy run other code on the same state, whatever its kind.
    pub(crate) fn swap_code(&self, evm: &mut Evm, code: &Bytes) {
        let implementation = self.implementation_on(evm);
        evm.set_code(implementation, code.clone());
    }

    /// The contract that logs `Upgraded`.
    pub(crate) fn announcer(&self) -> Address {
        if let ProxyKind::Beacon { beacon } = self.kind { beacon } else { self.address }
    }
}

impl Chain {
    pub async fn inspect(&self, address: Address) -> Result<Proxy> {
        self.inspect_at(address, self.rpc.head().await?).await
    }

    pub(crate) async fn inspect_at(&self, address: Address, block: u64) -> Result<Proxy> {
        let own_code = self.rpc.code(address, block).await?;
        if own_code.is_empty() {
            return Err(ChainError::NoCode(address));
        }
        let slot = |slot: B256| async move { self.rpc.storage(address, slot.into(), block).await.map(address_of) };
        let kinds = match tokio::try_join!(slot(IMPLEMENTATION_SLOT), slot(ADMIN_SLOT), slot(BEACON_SLOT))? {
            (None, _, None) => return Err(ChainError::NotUpgradeable { address, code: own_code }),
            (None, _, Some(beacon)) => vec![ProxyKind::Beacon { beacon }],
            // The code behind a transparent proxy may have an upgrade function too.
            (Some(_), Some(admin), _) => vec![ProxyKind::Transparent { admin }, ProxyKind::Uups],
            (Some(_), None, _) => vec![ProxyKind::Uups],
        };

        let implementation = self.implementation_at(address, &kinds[0], block).await?;
        let frozen_from = self.frozen_from(implementation, block).await?;
        let code = self.rpc.code(frozen_from.unwrap_or(implementation), block).await?;
        let mut proxy = Proxy { address, kind: kinds[0], implementation, frozen_from, code, authority: None, block };
        for kind in kinds {
            let authority = self.find_authority(&Proxy { kind, ..proxy.clone() }).await?;
            let is_ours = authority.as_ref().is_some_and(|authority| self.holds(authority));
            if is_ours || (proxy.authority.is_none() && authority.is_some()) {
                (proxy.kind, proxy.authority) = (kind, authority);
            }
            if is_ours {
                break;
            }
        }
        Ok(proxy)
    }

    /// Fails if salve can neither upgrade the proxy itself nor prepare the upgrade for whoever can.
    pub fn check_authority(&self, proxy: &Proxy) -> Result<()> {
        let (address, authority) = (proxy.address, proxy.authority()?);
        let reason = match (&authority.signer, self.sender()) {
            (Signer::Contract { address: holder }, _) => format!(
                "{address} is upgraded by the contract {holder}, which is neither a Safe nor a timelock with a known \
                 proposer. If it is a timelock, list its proposer in `authorities` under [contracts.\"{address}\"]"
            ),
            (Signer::Key { address: holder }, Some(key)) if *holder != key && authority.delay.is_none() => format!(
                "salve's key {key} may not upgrade {address}; {holder} may. Give salve that key, or give it none and \
                 it prepares the transactions for you to send"
            ),
            _ => return Ok(()),
        };
        Err(ChainError::NotAuthorized { reason })
    }

    /// Whether salve's own key can upgrade at once.
    pub(crate) fn holds(&self, authority: &Authority) -> bool {
        authority.delay.is_none() && Some(authority.holder) == self.sender()
    }

    pub(crate) async fn implementation_at(&self, proxy: Address, kind: &ProxyKind, block: u64) -> Result<Address> {
        let word = match kind {
            ProxyKind::Beacon { beacon } => {
                self.rpc.view(Call::new(*beacon, &abi::implementationCall {}), block).await?
            }
            _ => Some(self.rpc.storage(proxy, IMPLEMENTATION_SLOT.into(), block).await?),
        };
        Ok(word.and_then(address_of).unwrap_or_default())
    }

    /// What `implementation` froze, if it is salve's freeze. That is told by its code, since any can have the view.
    pub(crate) async fn frozen_from(&self, implementation: Address, block: u64) -> Result<Option<Address>> {
        if !contracts::is_frozen(&self.rpc.code(implementation, block).await?) {
            return Ok(None);
        }
        let call = Call::new(implementation, &abi::frozenImplementationCall {});
        Ok(self.rpc.view(call, block).await?.and_then(address_of))
    }

    /// The log of the proxy's last upgrade from `first` to `last`.
    pub(crate) async fn last_upgrade(&self, proxy: &Proxy, first: u64, last: u64) -> Result<Option<Log>> {
        let filter = Filter::event(proxy.announcer(), abi::Upgraded::SIGNATURE_HASH);
        match self.rpc.log_history(&filter, last).await?.pop() {
            Some(log) => Ok(Some(log).filter(|log| log.block_number >= first)),
            None => Ok(self.rpc.logs(&filter, first, last).await?.pop()),
        }
    }
}
