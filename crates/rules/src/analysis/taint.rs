//! Where a value comes from.

use std::ops::BitOr;

use salve_solidity::model::Env;

/// A set of sources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Taint(u32);

impl Taint {
    pub const NONE: Self = Self(0);
    /// A parameter of the entry point, or raw calldata.
    pub const INPUT: Self = Self(1);
    pub const CALLDATA: Self = Self(1 << 1);
    pub const SENDER: Self = Self(1 << 2);
    pub const ORIGIN: Self = Self(1 << 3);
    pub const VALUE: Self = Self(1 << 4);
    pub const TIMESTAMP: Self = Self(1 << 5);
    pub const BLOCK_NUMBER: Self = Self(1 << 6);
    /// A block's hash, producer or `prevrandao`.
    pub const ENTROPY: Self = Self(1 << 7);
    pub const THIS: Self = Self(1 << 8);
    pub const CHAIN: Self = Self(1 << 9);
    pub const STORAGE: Self = Self(1 << 10);
    pub const IMMUTABLE: Self = Self(1 << 11);
    /// What another contract returned.
    pub const RESULT: Self = Self(1 << 12);
    pub const HASH: Self = Self(1 << 13);
    /// The account behind a signature, or another contract's verdict on one.
    pub const SIGNER: Self = Self(1 << 14);
    /// The ether or tokens that this contract holds, which anyone can raise.
    pub const HOLDINGS: Self = Self(1 << 15);
    /// A value from the loop's previous iteration.
    pub const CARRIED: Self = Self(1 << 16);
    /// Code that could not be read.
    pub const OPAQUE: Self = Self(1 << 17);
    /// Another contract's answer to a view, and such an answer that is yes or no.
    pub const VIEW: Self = Self(1 << 18);
    pub const VERDICT: Self = Self(1 << 19);

    pub const CLOCK: Self = Self(Self::TIMESTAMP.0 | Self::BLOCK_NUMBER.0);
    pub const CALLER: Self = Self(Self::SENDER.0 | Self::ORIGIN.0);
    /// What the sender of a transaction picks freely.
    pub const CHOSEN: Self = Self(Self::INPUT.0 | Self::CALLER.0);

    /// Whether the two sets share a source.
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn covers(self, other: Self) -> bool {
        self.only(other) == other
    }

    pub fn only(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(super) fn of(env: Env) -> Self {
        match env {
            Env::MsgSender => Self::SENDER,
            Env::MsgValue => Self::VALUE,
            Env::MsgData => Self::INPUT | Self::CALLDATA,
            Env::TxOrigin => Self::ORIGIN,
            Env::Timestamp => Self::TIMESTAMP,
            Env::BlockNumber => Self::BLOCK_NUMBER,
            Env::Coinbase | Env::PrevRandao | Env::GasLimit => Self::ENTROPY,
            Env::ChainId => Self::CHAIN,
            Env::This => Self::THIS,
            Env::MsgSig | Env::TxGasPrice | Env::BaseFee | Env::BlobBaseFee | Env::GasLeft => Self::NONE,
        }
    }
}

impl BitOr for Taint {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.with(other)
    }
}
