//! Finds the authority by trying an upgrade as each account that might hold it.

use alloy::sol_types::{SolCall, SolEvent};
use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use salve_evm::Evm;

use super::{Authority, Delay, Guard, Proxy, ProxyKind, Signer};
use crate::{
    Call, Chain, Result,
    abi::{self, IMPLEMENTATION_SLOT, manager, safe, timelock},
    bytecode,
    fork::{Calls, STRANGER, address_of},
    rpc::Filter,
};

/// Of the accounts that were ever granted a role, the newest this many are tried.
const MAX_GRANTEES: usize = 64;

impl Chain {
    pub(super) async fn find_authority(&self, proxy: &Proxy) -> Result<Option<Authority>> {
        let key = self.sender();
        let mut known: Vec<Address> = key.into_iter().chain(self.config.contract(proxy.address).authorities).collect();
        let search = |known: Vec<Address>| {
            let proxy = proxy.clone();
            self.simulate(proxy.block, move |evm| find_holder(evm, &proxy, key, known))
        };
        // Logs cost many requests on some providers, so they are read only when the views lead nowhere.
        let (mut authority, guard) = search(known.clone()).await?;
        if authority.is_none() {
            let filter = match guard {
                Guard::Manager { manager } => Filter::event(manager, manager::RoleGranted::SIGNATURE_HASH),
                _ => Filter::event(gate(proxy), abi::RoleGranted::SIGNATURE_HASH),
            };
            (authority, _) = search(self.grantees(&filter, proxy.block).await?).await?;
        }
        let Some(authority) = authority else { return Ok(None) };
        if !matches!(authority.signer, Signer::Contract { .. }) || authority.delay.is_some() {
            return Ok(Some(authority));
        }
        known.extend(
            self.grantees(&Filter::event(authority.holder, abi::RoleGranted::SIGNATURE_HASH), proxy.block).await?,
        );
        self.simulate(proxy.block, move |evm| Some(as_timelock(evm, &authority, &known).unwrap_or(authority))).await
    }

    /// The accounts in `RoleGranted` logs, newest first.
    pub(crate) async fn grantees(&self, filter: &Filter, block: u64) -> Result<Vec<Address>> {
        let logs = self.rpc.log_history(filter, block).await?;
        let accounts = logs.iter().rev().filter_map(|log| address_of((*log.topics.get(2)?).into()));
        Ok(distinct(accounts).into_iter().take(MAX_GRANTEES).collect())
    }
}

fn distinct(accounts: impl Iterator<Item = Address>) -> Vec<Address> {
    let mut seen = std::collections::HashSet::new();
    accounts.filter(|account| seen.insert(*account)).collect()
}

/// The contract that checks who is upgrading.
fn gate(proxy: &Proxy) -> Address {
    match proxy.kind {
        ProxyKind::Uups => proxy.address,
        ProxyKind::Transparent { admin } => admin,
        ProxyKind::Beacon { beacon } => beacon,
    }
}

fn find_holder(evm: &mut Evm, proxy: &Proxy, key: Option<Address>, known: Vec<Address>) -> (Option<Authority>, Guard) {
    let (gate, target) = (gate(proxy), proxy.logic());
    if proxy.kind == ProxyKind::Uups {
        // A freeze keeps the authority of the code that it replaced, and only that code says what kind it is.
        evm.set_storage(proxy.address, IMPLEMENTATION_SLOT.into(), target.into_word().into());
    }
    let attempt =
        |evm: &Evm, authority: &Authority| proxy.try_upgrade(&mut evm.clone(), authority, target, &Bytes::new());
    let owner = evm.ask_address(gate, &abi::ownerCall {});
    let guard = match attempt(evm, &Authority::direct(STRANGER)) {
        Ok(_) => Guard::Anyone,
        Err(refusal) => match (abi::missing_role(&refusal), evm.ask_address(gate, &manager::authorityCall {})) {
            (Some(role), _) => Guard::Role { role },
            (None, Some(manager)) if manager_delay(evm, manager, STRANGER, gate).is_some() => {
                Guard::Manager { manager }
            }
            _ => Guard::Owner,
        },
    };
    let describe = |evm: &mut Evm, holder: Address| {
        let Guard::Manager { manager } = guard else {
            return Authority { guard, holder, delay: None, signer: signer(evm, holder) };
        };
        let seconds = manager_delay(evm, manager, holder, gate).filter(|seconds| *seconds > 0);
        let delay = seconds.map(|seconds| Delay::Manager { seconds, manager });
        Authority { guard, holder, delay, signer: signer(evm, holder) }
    };
    if guard == Guard::Anyone {
        return (owner.or(key).map(|holder| describe(evm, holder)), guard);
    }

    let first_holder = |evm: &mut Evm, accounts: Vec<Address>| {
        accounts.into_iter().find_map(|holder| {
            let authority = describe(evm, holder);
            attempt(evm, &authority).is_ok().then_some(authority)
        })
    };
    let found = first_holder(evm, known.into_iter().chain(owner).collect()).or_else(|| {
        let mut others = Vec::new();
        if let Guard::Role { role } = guard {
            let member = |index| evm.ask_address(gate, &abi::getRoleMemberCall { role, index: U256::from(index) });
            others.extend((0..MAX_GRANTEES).map_while(member));
        }
        let code = if proxy.kind == ProxyKind::Uups { proxy.code.clone() } else { evm.code(gate) };
        let views =
            bytecode::selectors(&code).into_iter().filter_map(|selector| evm.word(&Call::raw(gate, selector.to_vec())));
        others.extend(views.filter_map(|word| abi::address_in(&word.to_be_bytes::<32>())));
        // A transparent proxy's admin may be the holder itself, where it is no `ProxyAdmin` with an owner.
        others.extend(matches!(proxy.kind, ProxyKind::Transparent { .. }).then_some(gate));
        first_holder(evm, distinct(others.into_iter()))
    });
    (found, guard)
}

/// The delay that an OpenZeppelin `AccessManager` sets for an account's upgrades; `None` if it is no such manager.
fn manager_delay(evm: &mut Evm, manager: Address, caller: Address, target: Address) -> Option<u64> {
    let call = manager::canCallCall { caller, target, selector: abi::upgradeToAndCallCall::SELECTOR.into() };
    Some(manager::canCallCall::abi_decode_returns(&evm.view(manager, call.abi_encode())?).ok()?.delay.into())
}

fn signer(evm: &mut Evm, address: Address) -> Signer {
    let code = evm.code(address);
    // An account that delegates its code under EIP-7702 still has a key.
    if code.is_empty() || code.starts_with(&[0xef, 0x01, 0x00]) {
        return Signer::Key { address };
    }
    let owners = evm.view(address, safe::getOwnersCall {}.abi_encode());
    let owners = owners.and_then(|answer| safe::getOwnersCall::abi_decode_returns(&answer).ok());
    match (evm.ask(address, &safe::getThresholdCall {}), owners) {
        (Some(threshold), Some(owners)) => Signer::Safe { address, threshold: threshold.saturating_to(), owners },
        _ => Signer::Contract { address },
    }
}

fn as_timelock(evm: &mut Evm, authority: &Authority, accounts: &[Address]) -> Option<Authority> {
    let timelock = authority.holder;
    let seconds = evm.ask(timelock, &timelock::getMinDelayCall {})?.saturating_to();
    let has = |evm: &mut Evm, role: &str, account: Address| {
        let role: B256 = keccak256(role);
        evm.ask(timelock, &abi::hasRoleCall { role, account }) == Some(U256::ONE)
    };
    let proposers: Vec<Address> =
        accounts.iter().copied().filter(|account| has(evm, "PROPOSER_ROLE", *account)).collect();
    let signers = proposers.into_iter().map(|proposer| signer(evm, proposer));
    let signer = signers.min_by_key(|signer| match signer {
        Signer::Safe { .. } => 0,
        Signer::Key { .. } => 1,
        Signer::Contract { .. } => 2,
    })?;
    let executor = if has(evm, "EXECUTOR_ROLE", Address::ZERO) {
        None
    } else {
        Some([signer.address()].iter().chain(accounts).copied().find(|account| has(evm, "EXECUTOR_ROLE", *account))?)
    };
    Some(Authority { delay: Some(Delay::Timelock { seconds, executor }), signer, ..*authority })
}
