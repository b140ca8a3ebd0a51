//! Small programs, assembled from steps.

use alloy_primitives::{Address, Bytes};
use salve_evm::opcode::*;

pub(crate) const SENDER: Address = Address::repeat_byte(0x5e);
pub(crate) const CONTRACTS: [Address; 3] = [Address::repeat_byte(1), Address::repeat_byte(2), Address::repeat_byte(3)];

/// A `u8` that is not said to be something else is a slot.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// A slot and its value.
    Store(u8, u8),
    /// Stores one more than the first slot holds in the second.
    Copy(u8, u8),
    /// Counts up in transient storage, and stores the count.
    Transient(u8),
    Log,
    /// An opcode that takes an account, the account, and where the answer goes.
    Inspect(u8, Address, u8),
    Call {
        opcode: u8,
        to: Address,
        value: u8,
        gas: Option<u32>,
        result: u8,
    },
    Create {
        salted: bool,
        init: Vec<Step>,
        result: u8,
    },
    SelfDestruct(Address),
    /// An opcode that ends the frame with a word of memory.
    End(u8),
}

fn push(bytes: &[u8]) -> Vec<u8> {
    [&[PUSH0 + bytes.len() as u8], bytes].concat()
}

pub(crate) fn assemble(steps: &[Step]) -> Bytes {
    let store = |slot: u8| vec![PUSH1, slot, SSTORE];
    let parts = steps.iter().flat_map(|step| match *step {
        Step::Store(slot, value) => vec![push(&[value]), store(slot)],
        Step::Copy(from, to) => vec![vec![PUSH1, from, SLOAD, PUSH1, 1, ADD], store(to)],
        Step::Transient(slot) => vec![vec![PUSH0, TLOAD, PUSH1, 1, ADD, DUP1, PUSH0, TSTORE], store(slot)],
        Step::Log => vec![vec![CALLER, CALLVALUE, PUSH1, 32, PUSH0, LOG2]],
        Step::Inspect(opcode, account, slot) => vec![push(account.as_slice()), vec![opcode], store(slot)],
        Step::Call { opcode, to, value, gas, result } => vec![
            vec![PUSH1, 32, PUSH0, PUSH1, 4, PUSH0],
            if matches!(opcode, CALL | CALLCODE) { push(&[value]) } else { Vec::new() },
            push(to.as_slice()),
            gas.map_or(vec![GAS], |gas| push(&gas.to_be_bytes())),
            vec![opcode, RETURNDATASIZE, ADD],
            store(result),
        ],
        Step::Create { salted, ref init, result } => {
            let init = assemble(init);
            let bytes = init.iter().enumerate().flat_map(|(at, byte)| [PUSH1, *byte, PUSH1, at as u8, MSTORE8]);
            let create = [PUSH1, 1, PUSH1, init.len() as u8, PUSH0, PUSH1, 1, if salted { CREATE2 } else { CREATE }];
            vec![bytes.collect(), create.to_vec(), store(result)]
        }
        Step::SelfDestruct(heir) => vec![push(heir.as_slice()), vec![SELFDESTRUCT]],
        Step::End(opcode) => vec![vec![CALLER, PUSH0, MSTORE, PUSH1, 32, PUSH0, opcode]],
    });
    parts.flatten().collect()
}
