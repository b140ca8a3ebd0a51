//! The `[chain]`, `[approvals]`, `[monitor]` and `[contracts]` sections of `salve.toml`.

use std::{collections::BTreeMap, path::PathBuf};

use alloy_primitives::{Address, Bytes};
use serde::{Deserialize, Serialize};

use crate::{ChainError, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub chain: ChainSettings,
    pub approvals: ApprovalSettings,
    pub monitor: MonitorSettings,
    /// By the proxy's address.
    pub contracts: BTreeMap<Address, ContractSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChainSettings {
    /// An encrypted JSON keystore, used when `PRIVATE_KEY` is unset.
    pub keystore: Option<PathBuf>,
    pub max_fee_gwei: f64,
    /// A transaction that has waited this many blocks is replaced at a higher fee.
    pub replace_after_blocks: u64,
    /// The deadline of one wait for a receipt.
    pub wait_seconds: u64,
    /// Blocks that must follow a recovery on a chain that is not local before it counts as done.
    pub confirmations: u64,
    pub max_code_bytes: usize,
    pub registry: Option<Address>,
}

impl Default for ChainSettings {
    fn default() -> Self {
        Self {
            keystore: None,
            max_fee_gwei: 500.0,
            replace_after_blocks: 3,
            wait_seconds: 600,
            confirmations: 2,
            max_code_bytes: 24_576,
            registry: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalSettings {
    /// By name.
    pub approvers: BTreeMap<String, Address>,
    pub expiry_minutes: u32,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self { approvers: BTreeMap::new(), expiry_minutes: 720 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MonitorSettings {
    pub blocks: u64,
    /// A watch on a chain that is not local also lasts this long, by the blocks' timestamps.
    pub min_seconds: u64,
    pub baseline_blocks: u64,
    pub gas_spike_factor: f64,
    pub balance_drift_percent: f64,
    pub revert_spike_count: u32,
    pub revert_spike_percent: f64,
    /// A loss is harm above both of these: whole units of the asset, and a share of the assets before the upgrade.
    pub min_loss: f64,
    pub min_loss_percent: f64,
    /// An honest call that costs this many times more on the new code is harm.
    pub gas_harm_factor: f64,
    pub max_holders: usize,
}

impl Default for MonitorSettings {
    fn default() -> Self {
        Self {
            blocks: 100,
            min_seconds: 1200,
            baseline_blocks: 100,
            gas_spike_factor: 2.0,
            balance_drift_percent: 10.0,
            revert_spike_count: 5,
            revert_spike_percent: 30.0,
            min_loss: 0.01,
            min_loss_percent: 0.1,
            gas_harm_factor: 3.0,
            max_holders: 2000,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContractSettings {
    /// Deploy a proven patch that leaves no serious finding, and recover, with no approvals.
    pub unattended: bool,
    /// Accounts that hold the upgrade right or a timelock's roles, where the node's logs do not reach back to them.
    pub authorities: Vec<Address>,
    /// ABI-encoded, where they cannot be worked out from the live immutables.
    pub constructor_args: Option<Bytes>,
    pub tokens: Vec<Address>,
    pub holders: Vec<Address>,
    /// Accounts that may be paid out of the assets, and may change claims: a strategy, a keeper, a guardian.
    pub trusted: Vec<Address>,
    /// Views that say what an account is owed, where salve cannot learn them by depositing and withdrawing.
    pub claims: Vec<ClaimSetting>,
    /// Signatures of functions that an upgrade is meant to change, such as `deposit()`.
    pub allow_change: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClaimSetting {
    /// Such as `balances(address)`.
    pub view: String,
    /// Ether if absent.
    pub token: Option<Address>,
}

impl Config {
    pub(crate) fn contract(&self, proxy: Address) -> ContractSettings {
        self.contracts.get(&proxy).cloned().unwrap_or_default()
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let (chain, monitor) = (&self.chain, &self.monitor);
        let floors = [
            ("[chain] max_fee_gwei", chain.max_fee_gwei, 0.000_000_001),
            ("[chain] replace_after_blocks", chain.replace_after_blocks as f64, 1.0),
            ("[chain] wait_seconds", chain.wait_seconds as f64, 1.0),
            ("[approvals] expiry_minutes", f64::from(self.approvals.expiry_minutes), 1.0),
            ("[monitor] blocks", monitor.blocks as f64, 1.0),
            ("[monitor] gas_spike_factor", monitor.gas_spike_factor, 1.0),
            ("[monitor] gas_harm_factor", monitor.gas_harm_factor, 1.5),
            ("[monitor] balance_drift_percent", monitor.balance_drift_percent, 0.0),
            ("[monitor] revert_spike_percent", monitor.revert_spike_percent, 0.0),
            ("[monitor] min_loss", monitor.min_loss, 0.0),
            ("[monitor] min_loss_percent", monitor.min_loss_percent, 0.0),
            ("[monitor] max_holders", monitor.max_holders as f64, 1.0),
        ];
        if let Some((name, value, floor)) = floors.iter().find(|(_, value, floor)| !value.is_finite() || value < floor)
        {
            return Err(ChainError::Settings(format!("{name} is {value}; it must be at least {floor}")));
        }
        for (proxy, contract) in &self.contracts {
            if let Some(claim) = contract.claims.iter().find(|claim| !claim.view.ends_with("(address)")) {
                let view = &claim.view;
                return Err(ChainError::Settings(format!(
                    "[contracts.\"{proxy}\"] the claim view `{view}` must take one address, as `balances(address)` does"
                )));
            }
            if let Some(name) = contract.allow_change.iter().find(|name| !name.ends_with(')') || name.contains(' ')) {
                return Err(ChainError::Settings(format!(
                    "allow_change for {proxy}: `{name}` is no signature; write it as in `withdraw(uint256)`"
                )));
            }
        }
        Ok(())
    }
}
