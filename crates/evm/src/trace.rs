//! What a transaction did. Each `step` orders frames, logs, accesses and hits against one another.

use alloy_primitives::{Address, B256, Bytes, LogData, U256, address};

const ECRECOVER: Address = address!("0x0000000000000000000000000000000000000001");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Status {
    #[default]
    Success,
    Revert,
    OutOfGas,
    /// An invalid opcode or jump (`throw` and `assert` in old compilers), a write in a static call, or too few funds.
    Halt,
    /// A fork's backing failed, so the outcome is unknown: see [`crate::Evm::fault`].
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Call,
    StaticCall,
    DelegateCall,
    CallCode,
    Create,
    /// `from` gave its ether to `to`.
    SelfDestruct,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub kind: FrameKind,
    pub depth: usize,
    pub parent: Option<usize>,
    /// Its `msg.sender`.
    pub from: Address,
    /// Whose storage it uses.
    pub to: Address,
    /// Whose code it runs.
    pub code: Address,
    /// Its `msg.value`, which a delegate call inherits without moving it.
    pub value: U256,
    pub input: Bytes,
    pub output: Bytes,
    pub status: Status,
    /// It failed, or a frame around it did.
    pub undone: bool,
    /// It may not write: it is a static call, or inside one.
    pub read_only: bool,
    /// A scripted wallet answered it.
    pub wallet: bool,
    /// Where the parent's code made the call.
    pub call_pc: u32,
    pub gas: u64,
    pub gas_used: u64,
    /// The steps at which it began and ended.
    pub start: u32,
    pub end: u32,
}

impl Frame {
    pub fn succeeded(&self) -> bool {
        self.status == Status::Success
    }

    pub fn selector(&self) -> Option<[u8; 4]> {
        self.input.first_chunk().copied()
    }

    /// Whether that step happened in this frame or in one below it.
    pub fn spans(&self, step: u32) -> bool {
        self.start < step && step < self.end
    }
}

#[derive(Clone, Debug)]
pub struct Log {
    pub address: Address,
    pub data: LogData,
    pub frame: usize,
    pub step: u32,
}

/// An `SLOAD` or an `SSTORE`.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub address: Address,
    pub slot: U256,
    /// What the slot held.
    pub value: U256,
    pub written: Option<U256>,
    pub frame: usize,
    pub step: u32,
}

/// A slot that the transaction left with another value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub address: Address,
    pub slot: U256,
    pub before: U256,
    pub after: U256,
}

/// A watched instruction, just before it ran.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub pc: u32,
    pub opcode: u8,
    /// The top of the stack, topmost first; zero past its bottom.
    pub operands: [U256; 3],
    pub frame: usize,
    pub step: u32,
}

/// The operands of `EQ`, `LT`, `GT`, `SLT`, `SGT`, or of the `SUB` and `XOR` that optimisers test equality with.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub pc: u32,
    pub opcode: u8,
    pub left: U256,
    pub right: U256,
}

/// A hash of the kind that places a mapping's entry (`key` and `base`) or an array's items (`base` alone).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preimage {
    pub hash: U256,
    /// A key longer than a word is cut to its first.
    pub key: Option<U256>,
    pub base: U256,
}

/// A point passed in covered code: a `JUMPDEST`, a `JUMPI` that jumped, or the instruction after one that did not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visit {
    pub pc: u32,
    /// Its frame failed, or one around it did.
    pub undone: bool,
}

/// A call of the `ecrecover` precompile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recovery {
    pub digest: B256,
    pub v: u8,
    pub r: B256,
    pub s: B256,
    pub signer: Option<Address>,
    pub frame: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub status: Status,
    pub output: Bytes,
    /// As a receipt would give it: with the transaction's base cost, less refunds.
    pub gas_used: u64,
    /// In the order in which they began, failed ones and precompiles too. The first is the transaction itself.
    pub frames: Vec<Frame>,
    /// Those that were kept.
    pub logs: Vec<Log>,
    /// All of them, in undone frames too.
    pub accesses: Vec<Access>,
    /// Sorted by address and slot.
    pub changes: Vec<Change>,
    pub hits: Vec<Hit>,
    /// In covered code, when the transaction asked for them.
    pub comparisons: Vec<Comparison>,
    pub preimages: Vec<Preimage>,
    pub path: Vec<Visit>,
}

impl Trace {
    pub fn succeeded(&self) -> bool {
        self.status == Status::Success
    }

    /// The first word of a successful call's output.
    pub fn word(&self) -> Option<U256> {
        self.output.first_chunk::<32>().filter(|_| self.succeeded()).map(|word| U256::from_be_bytes(*word))
    }

    /// The contract that a deployment made.
    pub fn created(&self) -> Option<Address> {
        self.frames.first().filter(|frame| frame.kind == FrameKind::Create && !frame.undone).map(|frame| frame.to)
    }

    /// The frames that moved ether for good, each from its `from` to its `to`.
    pub fn transfers(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter().filter(|frame| {
            !frame.undone
                && !frame.value.is_zero()
                && matches!(frame.kind, FrameKind::Call | FrameKind::Create | FrameKind::SelfDestruct)
        })
    }

    /// The frames around this one, innermost first.
    pub fn ancestors(&self, frame: usize) -> impl Iterator<Item = &Frame> {
        let parent = |frame: &Frame| frame.parent.map(|parent| &self.frames[parent]);
        std::iter::successors(parent(&self.frames[frame]), move |frame| parent(frame))
    }

    /// The calls into `contract` that another account made while `contract` was still running.
    pub fn reentries(&self, contract: Address) -> impl Iterator<Item = &Frame> {
        self.frames.iter().enumerate().filter_map(move |(index, frame)| {
            let enters = frame.to == contract
                && frame.from != contract
                && matches!(frame.kind, FrameKind::Call | FrameKind::StaticCall);
            (enters && self.ancestors(index).any(|outer| outer.to == contract)).then_some(frame)
        })
    }

    pub fn recoveries(&self) -> impl Iterator<Item = Recovery> {
        self.frames.iter().enumerate().filter(|(_, frame)| frame.code == ECRECOVER).filter_map(|(index, frame)| {
            let input = frame.input.first_chunk::<128>()?;
            Some(Recovery {
                digest: B256::from_slice(&input[..32]),
                v: input[63],
                r: B256::from_slice(&input[64..96]),
                s: B256::from_slice(&input[96..]),
                signer: frame.output.get(12..32).map(Address::from_slice),
                frame: index,
            })
        })
    }
}
