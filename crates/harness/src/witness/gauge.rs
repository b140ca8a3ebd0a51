//! Numbers that can be read off the chain, to measure harm by.

use alloy_json_abi::{Function, StateMutability};
use alloy_primitives::{Address, Bytes, U256};
use alloy_sol_types::SolCall;
use salve_evm::Evm;
use serde::{Deserialize, Serialize};

use crate::world::{IMPLEMENTATION_SLOT, MockKind, World, mocks};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gauge {
    Ether {
        account: Address,
    },
    /// One word of a view's answer, or zero if it fails.
    View {
        to: Address,
        data: Bytes,
        word: usize,
    },
    Slot {
        address: Address,
        slot: U256,
    },
}

impl Gauge {
    pub fn read(&self, evm: &mut Evm) -> U256 {
        match self {
            Self::Ether { account } => evm.balance(*account),
            Self::Slot { address, slot } => evm.storage(*address, *slot),
            Self::View { to, data, word } => {
                let output = evm.view(*to, data.clone()).unwrap_or_default();
                output.chunks_exact(32).nth(*word).map_or(U256::ZERO, U256::from_be_slice)
            }
        }
    }

    pub fn read_all(gauges: &[Self], evm: &mut Evm) -> Vec<U256> {
        gauges.iter().map(|gauge| gauge.read(evm)).collect()
    }

    pub fn tokens(token: Address, account: Address) -> Self {
        Self::View { to: token, data: mocks::balanceOfCall { account }.abi_encode().into(), word: 0 }
    }

    /// The account's ether and its balance of each token.
    pub fn assets(world: &World, account: Address) -> Vec<Self> {
        let tokens = world.mocks.iter().filter(|m| matches!(m.kind, MockKind::Token | MockKind::Nft | MockKind::Pair));
        [Self::Ether { account }].into_iter().chain(tokens.map(|mock| Self::tokens(mock.address, account))).collect()
    }

    /// The numbers that the contract's views give for this account.
    pub fn claims(world: &World, account: Address) -> Vec<Self> {
        views(world, Some(account), |ty| ty.starts_with("uint"))
    }

    /// Its assets and its claims.
    pub fn holdings(world: &World, account: Address) -> Vec<Self> {
        [Self::assets(world, account), Self::claims(world, account)].concat()
    }

    /// Every word of the views that take this account, or with none, of the views that take nothing.
    pub fn facts(world: &World, account: Option<Address>) -> Vec<Self> {
        views(world, account, |_| true)
    }

    pub fn label(&self, world: &World) -> String {
        let name = |address: Address| world.name_of(address).map_or_else(|| address.to_string(), str::to_owned);
        match self {
            Self::Ether { account } => format!("{}'s ether", name(*account)),
            Self::Slot { slot: IMPLEMENTATION_SLOT, .. } => "the proxy's implementation".to_owned(),
            Self::Slot { address, slot } => format!("slot {slot:#x} of {}", name(*address)),
            Self::View { to, data, word } => {
                let account = data.get(16..36).map(|bytes| name(Address::from_slice(bytes))).unwrap_or_default();
                match world.subject.function(data).filter(|_| *to == world.target) {
                    None => format!("{account}'s {}", name(*to)),
                    Some(function) if function.outputs.len() < 2 => format!("{}({account})", function.name),
                    Some(function) => {
                        let field = function.outputs.get(*word).map_or("", |output| &output.name);
                        format!("{}({account}).{field}", function.name)
                    }
                }
            }
        }
    }

    /// An amount in this gauge's unit.
    pub fn amount(&self, value: U256) -> String {
        match self {
            Self::Ether { .. } => crate::fuzz::ether(value),
            _ => value.to_string(),
        }
    }

    /// Whether a difference in it means an amount.
    pub(super) fn is_number(&self, world: &World) -> bool {
        match self {
            Self::Ether { .. } => true,
            Self::Slot { .. } => false,
            Self::View { to, data, word } => {
                let function = world.subject.function(data).filter(|_| *to == world.target);
                function.is_none_or(|function| {
                    function.outputs.get(*word).is_some_and(|output| output.ty.starts_with("uint"))
                })
            }
        }
    }
}

fn views(world: &World, account: Option<Address>, wanted: impl Fn(&str) -> bool) -> Vec<Gauge> {
    let takes = |function: &Function| match (&function.inputs[..], account) {
        ([], None) => true,
        ([only], Some(_)) => only.ty == "address",
        _ => false,
    };
    let functions = world.subject.artifact().abi.functions();
    let mut gauges = Vec::new();
    for function in functions.filter(|function| function.state_mutability == StateMutability::View && takes(function)) {
        let argument = account.map(|account| account.into_word().to_vec()).unwrap_or_default();
        let data: Bytes = [function.selector().as_slice(), &argument].concat().into();
        // After an array or a struct, a position no longer gives a word.
        let words =
            function.outputs.iter().take_while(|output| output.components.is_empty() && !output.ty.contains('['));
        for (word, output) in words.enumerate() {
            if wanted(&output.ty) && output.ty != "string" && output.ty != "bytes" {
                gauges.push(Gauge::View { to: world.target, data: data.clone(), word });
            }
        }
    }
    gauges
}
