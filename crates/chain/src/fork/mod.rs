//! Simulations on the in-process EVM, over the node's state at one block.

mod store;

use alloy::sol_types::SolCall;
use alloy_primitives::{Address, B256, U256, address};
use salve_evm::{Evm, FrameKind, Trace, Tx};

pub(crate) use self::store::Query;
use crate::{
    Call,
    rpc::{Block, Transaction},
};

// Arbitrary addresses, to which nobody has a key.
/// An account with no rights.
pub(crate) const STRANGER: Address = address!("5a1fe0c1b7d94e2a86f3c0d5e7b2a9418c6d3f70");
/// An account that deposits and withdraws, and consents to nothing else.
pub(crate) const PROBE: Address = address!("9b0be4d27a5c81f3e6094b7d2c8a5f1e3d6b0c94");

pub(crate) trait Calls {
    fn call(&mut self, from: Address, call: &Call) -> Trace;
    /// Runs a call and undoes it.
    fn try_call(&mut self, from: Address, call: &Call) -> Trace;
    /// The first word that a call answers, if it changes nothing.
    fn word(&mut self, call: &Call) -> Option<U256>;
    fn replay(&mut self, transaction: &Transaction) -> Trace;
    /// Takes on the number, time and the rest of `block`.
    fn enter<T>(&mut self, block: &Block<T>);

    fn ask(&mut self, to: Address, call: &impl SolCall) -> Option<U256> {
        self.word(&Call::new(to, call))
    }

    fn ask_address(&mut self, to: Address, call: &impl SolCall) -> Option<Address> {
        self.ask(to, call).and_then(address_of)
    }
}

impl Calls for Evm {
    fn call(&mut self, from: Address, call: &Call) -> Trace {
        self.run(&transaction(from, call))
    }

    fn try_call(&mut self, from: Address, call: &Call) -> Trace {
        self.simulate(&transaction(from, call))
    }

    fn word(&mut self, call: &Call) -> Option<U256> {
        let trace = self.try_call(STRANGER, call);
        trace.word().filter(|_| !has_effects(&trace))
    }

    fn replay(&mut self, sent: &Transaction) -> Trace {
        // Only some of a block's transactions are replayed, so the sender may lack what an earlier one gave it.
        self.set_balance(sent.from, self.balance(sent.from).max(sent.value));
        if let Some(nonce) = sent.nonce {
            self.set_nonce(sent.from, nonce);
        }
        match sent.to {
            Some(to) => {
                self.run(&Tx { gas: sent.gas, value: sent.value, ..Tx::new(sent.from, to, sent.input.clone()) })
            }
            None => self.deploy(sent.from, sent.input.clone(), sent.value),
        }
    }

    fn enter<T>(&mut self, block: &Block<T>) {
        self.block = environment(block, self.block.chain_id);
    }
}

pub(crate) fn transaction(from: Address, call: &Call) -> Tx {
    Tx::new(from, call.to, call.data.clone()).with_value(call.value)
}

fn environment<T>(block: &Block<T>, chain_id: u64) -> salve_evm::Block {
    salve_evm::Block {
        number: block.number,
        timestamp: block.timestamp,
        chain_id,
        coinbase: block.miner,
        base_fee: block.base_fee_per_gas.unwrap_or_default().try_into().unwrap_or(u64::MAX),
        gas_limit: block.gas_limit,
        prevrandao: block.mix_hash,
    }
}

/// Whether a call did, or began to do, anything that a view cannot.
pub(crate) fn has_effects(trace: &Trace) -> bool {
    let acts = |kind| matches!(kind, FrameKind::Call | FrameKind::Create | FrameKind::SelfDestruct);
    !trace.logs.is_empty()
        || trace.accesses.iter().any(|access| access.written.is_some())
        || trace.frames.iter().skip(1).any(|frame| acts(frame.kind))
}

/// The address that a word holds, unless it is zero.
pub(crate) fn address_of(word: U256) -> Option<Address> {
    (!word.is_zero() && word.bit_len() <= 160).then(|| Address::from_word(B256::from(word)))
}

/// Arguments for a function whose types are unknown. Zeros decode as any type, and extra words are ignored.
pub(crate) fn sample_calls(to: Address, selector: alloy_primitives::Selector, account: Address) -> [Call; 3] {
    [B256::ZERO, account.into_word(), B256::with_last_byte(1)]
        .map(|word| Call::raw(to, [selector.as_slice(), &word.repeat(8)].concat()))
}
