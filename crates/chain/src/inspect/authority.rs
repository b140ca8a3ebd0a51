//! Who can upgrade a proxy.

use std::fmt;

use alloy_primitives::{Address, B256};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Proxy, ProxyKind};
use crate::{ChainError, Result, contracts::FreezeGuard};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Authority {
    pub guard: Guard,
    /// The account whose call the guard accepts: the signer, or the timelock in front of it.
    #[schema(value_type = String)]
    pub holder: Address,
    pub delay: Option<Delay>,
    pub signer: Signer,
}

/// What the upgrade function checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Guard {
    Owner,
    Role {
        #[schema(value_type = String)]
        role: B256,
    },
    Manager {
        #[schema(value_type = String)]
        manager: Address,
    },
    /// Nothing: a bug. The holder is then the contract's owner, or salve's key if it has none.
    Anyone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Delay {
    /// The holder is a `TimelockController`, and the signer its proposer.
    Timelock {
        seconds: u64,
        /// `None` if anyone may execute.
        #[schema(value_type = Option<String>)]
        executor: Option<Address>,
    },
    /// The holder must schedule the call with the access manager.
    Manager {
        seconds: u64,
        #[schema(value_type = String)]
        manager: Address,
    },
}

/// Who starts an upgrade.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Signer {
    Key {
        #[schema(value_type = String)]
        address: Address,
    },
    Safe {
        #[schema(value_type = String)]
        address: Address,
        threshold: u64,
        #[schema(value_type = Vec<String>)]
        owners: Vec<Address>,
    },
    /// One that salve cannot prepare a transaction for.
    Contract {
        #[schema(value_type = String)]
        address: Address,
    },
}

impl Signer {
    pub fn address(&self) -> Address {
        let (Self::Key { address } | Self::Safe { address, .. } | Self::Contract { address }) = self;
        *address
    }
}

impl Authority {
    pub fn delay_seconds(&self) -> u64 {
        self.delay.map_or(0, |(Delay::Timelock { seconds, .. } | Delay::Manager { seconds, .. })| seconds)
    }

    /// Whether two people must sign for it anyway.
    pub(crate) fn is_dual(&self) -> bool {
        matches!(self.signer, Signer::Safe { threshold: 2.., .. })
    }
}

impl fmt::Display for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.signer {
            Signer::Key { address } => write!(f, "the key {address}")?,
            Signer::Safe { address, threshold, owners } => {
                write!(f, "the {threshold}-of-{} Safe {address}", owners.len())?;
            }
            Signer::Contract { address } => write!(f, "the contract {address}")?,
        }
        match self.delay {
            Some(Delay::Timelock { seconds, .. }) => write!(f, ", through the {seconds} s timelock {}", self.holder),
            Some(Delay::Manager { seconds, manager }) => {
                write!(f, ", after {seconds} s in the access manager {manager}")
            }
            None => Ok(()),
        }
    }
}

impl Proxy {
    pub(crate) fn authority(&self) -> Result<&Authority> {
        self.authority.as_ref().ok_or_else(|| ChainError::NotAuthorized {
            reason: format!(
                "salve finds no account that can upgrade {0}: its own key cannot, nor the owner, nor a role holder \
                 in the node's logs. If there is one, list it in `authorities` under [contracts.\"{0}\"]",
                self.address
            ),
        })
    }

    /// The check with which a freeze leaves the authority where it is.
    pub(crate) fn freeze_guard(&self) -> Result<FreezeGuard> {
        let authority = self.authority()?;
        Ok(match (self.kind, authority.guard) {
            (ProxyKind::Transparent { .. } | ProxyKind::Beacon { .. }, _) => FreezeGuard::Outside,
            (_, Guard::Role { role }) => FreezeGuard::Role(role),
            (_, Guard::Manager { manager }) => FreezeGuard::Manager(manager),
            (_, Guard::Owner | Guard::Anyone) => FreezeGuard::Account(authority.holder),
        })
    }
}
