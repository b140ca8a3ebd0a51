//! One call of a sequence: plain data that can be stored, run again and exported as a test.

use alloy_primitives::{Address, Bytes, Selector, U256};
use salve_evm::{Callback, Evm, Recovery, Trace, Tx};
use serde::{Deserialize, Serialize};

/// Ample for honest use, and little enough that a loop over a huge argument ends soon.
pub(super) const CALL_GAS: u64 = 5_000_000;

/// The plain account that sends a contract wallet's transactions, unless the call names another.
pub const RELAYER: Address = Address::repeat_byte(0x7e);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    pub from: Address,
    /// `tx.origin`. With none it is `from`, or [`RELAYER`] when `from` is a contract.
    pub origin: Option<Address>,
    /// For this call `from` is a contract wallet, even if it is otherwise a plain account.
    pub as_wallet: bool,
    pub to: Address,
    pub value: U256,
    pub data: Bytes,
    /// Seconds that pass before the call.
    pub warp: u64,
    /// Blocks that pass before the call.
    pub roll: u64,
    /// What wallets do when they are called during this call.
    pub callback: Callback,
    /// The one wallet that follows `callback`, while the others accept. With none, they all follow it.
    pub callback_of: Option<Address>,
}

impl Call {
    pub fn new(from: Address, to: Address, data: impl Into<Bytes>) -> Self {
        Self { from, to, data: data.into(), ..Self::default() }
    }

    pub fn with_value(self, value: U256) -> Self {
        Self { value, ..self }
    }

    pub fn with_callback(self, callback: Callback) -> Self {
        Self { callback, ..self }
    }

    /// Lets that much time pass first, at a block every twelve seconds.
    pub fn after(self, seconds: u64) -> Self {
        Self { warp: seconds, roll: seconds.div_ceil(12), ..self }
    }

    pub fn selector(&self) -> Option<Selector> {
        self.data.first_chunk::<4>().map(Selector::from)
    }

    pub fn is_from_contract(&self, evm: &Evm) -> bool {
        self.as_wallet || evm.code_hash(self.from) != alloy_primitives::KECCAK256_EMPTY
    }

    pub fn tx(&self, evm: &Evm) -> Tx {
        Tx {
            from: self.from,
            origin: self.origin.unwrap_or_else(|| if self.is_from_contract(evm) { RELAYER } else { self.from }),
            to: self.to,
            value: self.value,
            data: self.data.clone(),
            gas: CALL_GAS,
            as_wallet: self.as_wallet,
            callback: self.callback.clone(),
            callback_of: self.callback_of,
            comparisons: false,
        }
    }

    /// Moves time, which stays moved even if the call then fails, and makes the call.
    pub fn run(&self, evm: &mut Evm) -> Trace {
        self.run_recording(evm, false)
    }

    pub(super) fn run_recording(&self, evm: &mut Evm, comparisons: bool) -> Trace {
        evm.advance(self.warp, self.roll);
        let tx = Tx { comparisons, ..self.tx(evm) };
        evm.run(&tx)
    }
}

/// An earlier call of the sequence. It succeeded, and its effects are in the state.
#[derive(Clone, Debug)]
pub struct Past {
    pub call: Call,
    pub timestamp: u64,
    pub block: u64,
    pub output: Bytes,
    /// The signatures that it checked.
    pub recoveries: Vec<Recovery>,
}

impl Past {
    /// `evm` is the chain just after the call.
    pub fn new(call: Call, trace: &Trace, evm: &Evm) -> Self {
        Self {
            call,
            timestamp: evm.block.timestamp,
            block: evm.block.number,
            output: trace.output.clone(),
            recoveries: trace.recoveries().filter(|recovery| !trace.frames[recovery.frame].undone).collect(),
        }
    }
}
