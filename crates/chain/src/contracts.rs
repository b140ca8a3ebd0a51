//! The compiled form of `contracts/`, and the CREATE2 factory that deploys code at an address bound to it.

use std::{collections::BTreeMap, sync::LazyLock};

use alloy::sol_types::SolValue;
use alloy_primitives::{Address, B256, Bytes, U256, address};

use crate::Call;

/// The deterministic deployment proxy: at this address on most chains, and on anvil.
pub(crate) const FACTORY: Address = address!("4e59b44847b379578588920cA78FbF26c0B4956C");

static COMPILED: LazyLock<BTreeMap<String, Bytes>> =
    LazyLock::new(|| serde_json::from_str(include_str!("../contracts.json")).expect("a test keeps this file fresh"));

fn creation(name: &str, arguments: &[u8]) -> Bytes {
    [&COMPILED[name][..], arguments].concat().into()
}

/// Who may upgrade out of a freeze, as `Frozen.Guard` numbers them.
pub(crate) enum FreezeGuard {
    Outside,
    Account(Address),
    Role(B256),
    Manager(Address),
}

pub(crate) fn frozen(implementation: Address, views: Bytes, guard: FreezeGuard) -> Bytes {
    let (kind, authority, role) = match guard {
        FreezeGuard::Outside => (0, Address::ZERO, B256::ZERO),
        FreezeGuard::Account(account) => (1, account, B256::ZERO),
        FreezeGuard::Role(role) => (2, Address::ZERO, role),
        FreezeGuard::Manager(manager) => (3, manager, B256::ZERO),
    };
    creation("Frozen", &(implementation, views, U256::from(kind), authority, role).abi_encode_params())
}

pub(crate) fn is_frozen(code: &[u8]) -> bool {
    crate::bytecode::is_instance_of(code, &COMPILED["Frozen runtime"])
}

pub(crate) fn registry() -> Bytes {
    creation("HealingRegistry", &[])
}

pub(crate) fn dev_proxy(implementation: Bytes, initialization: Bytes, admin: Address) -> Bytes {
    creation("DevProxy", &(implementation, initialization, admin).abi_encode_params())
}

pub(crate) fn view_reader(target: Address, calls: Vec<Bytes>) -> Bytes {
    creation("ViewReader", &(target, calls).abi_encode_params())
}

pub(crate) fn factory_address(creation: &[u8]) -> Address {
    FACTORY.create2_from_code(B256::ZERO, creation)
}

pub(crate) fn factory_call(creation: &[u8]) -> Call {
    Call::raw(FACTORY, [B256::ZERO.as_slice(), creation].concat())
}
