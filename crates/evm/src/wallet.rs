//! Contract wallets that the transaction scripts, with no bytecode to write or compile.

use std::sync::LazyLock;

use alloy_primitives::{Address, B256, Bytes, U256, b256};
use revm::bytecode::Bytecode;
use serde::{Deserialize, Serialize};

use crate::{
    FrameKind, Status,
    frames::{Ending, Message},
    host::Machine,
    state::analyse,
};

/// What wallets show as their code, which never runs. Real ones range from a 23-byte delegation to the size limit.
pub(crate) static SHORT_CODE: LazyLock<(B256, Bytecode)> = LazyLock::new(|| code_of_length(23));
pub(crate) static LONG_CODE: LazyLock<(B256, Bytecode)> = LazyLock::new(|| code_of_length(24_576));

fn code_of_length(length: usize) -> (B256, Bytecode) {
    analyse(b"\0scripted wallet".iter().cycle().take(length).collect())
}

const LIGHT_GAS: u64 = 100;
/// A first write to a cold slot.
const HEAVY_GAS: u64 = 22_100;

/// The ERC-721 and ERC-1155 receiver hooks, which answer with their own selectors.
const RECEIVER_HOOKS: [[u8; 4]; 4] =
    [[0x15, 0x0b, 0x7a, 0x02], [0xf0, 0xb9, 0xe5, 0xba], [0xf2, 0x3a, 0x6e, 0x61], [0xbc, 0x19, 0x7c, 0x81]];
const ON_FLASH_LOAN: [u8; 4] = [0x23, 0xe3, 0x0c, 0x8b];
/// `keccak256("ERC3156FlashBorrower.onFlashLoan")`
const FLASH_LOAN_TAKEN: B256 = b256!("0x439148f0bbc682ca079e46d6e2c2f0c1e3b820f1a291b069d8882abf8cf18dd9");

/// What a wallet does when it is sent ether or one of its hooks is called.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Callback {
    /// Accepts, within the 2300 gas that `transfer` and `send` give.
    #[default]
    Accept,
    /// Accepts, but needs as much gas as a storage write.
    Work,
    Reject,
    /// Fails by using all the gas that it was given.
    Exhaust,
    /// Calls out, and then accepts. With too little gas for that, it only accepts.
    Reenter(Reentry),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reentry {
    pub to: Address,
    pub data: Bytes,
    pub value: U256,
    /// How many callbacks of the transaction make the call, nested ones included.
    pub times: u8,
    /// Whether the wallet fails when its call does.
    pub bubble: bool,
}

impl Reentry {
    /// The same script with a call that fails whatever it calls, since no wallet can afford it.
    pub fn refused(&self) -> Self {
        Self { value: U256::MAX, ..self.clone() }
    }
}

pub(crate) fn is_wallet(code_hash: B256) -> bool {
    code_hash == SHORT_CODE.0 || code_hash == LONG_CODE.0
}

impl Machine<'_> {
    pub(crate) fn answer_as_wallet(&mut self, message: &Message) -> Ending {
        let tx = self.tx;
        // Wallets have no views: answering one would make them vouch for any signature or interface.
        if message.read_only {
            return Ending::failed(Status::Revert, message.gas);
        }
        let scripted = tx.callback_of.is_none_or(|wallet| wallet == message.to);
        let callback = if scripted { &tx.callback } else { &Callback::Accept };
        let cost = if *callback == Callback::Work { HEAVY_GAS } else { LIGHT_GAS };
        let Some(mut gas) = message.gas.checked_sub(cost) else { return Ending::failed(Status::OutOfGas, 0) };
        let mut refund = 0;
        match callback {
            Callback::Reject => return Ending::failed(Status::Revert, gas),
            Callback::Exhaust => return Ending::failed(Status::OutOfGas, 0),
            Callback::Reenter(reentry) if self.reentries < reentry.times && gas > HEAVY_GAS => {
                self.reentries += 1;
                let kept = gas / 64;
                let inner = self.call(Message {
                    kind: FrameKind::Call,
                    from: message.to,
                    to: reentry.to,
                    code: reentry.to,
                    value: reentry.value,
                    input: reentry.data.clone(),
                    gas: gas - kept,
                    read_only: false,
                    call_pc: 0,
                    loaded: None,
                });
                (gas, refund) = (kept + inner.gas_left, inner.refund);
                if reentry.bubble && inner.status != Status::Success {
                    return Ending { output: inner.output, ..Ending::failed(Status::Revert, gas) };
                }
            }
            _ => {}
        }
        Ending { status: Status::Success, output: acceptance(&message.input), gas_left: gas, refund }
    }
}

fn acceptance(input: &[u8]) -> Bytes {
    let word = match input.first_chunk::<4>() {
        None => return Bytes::new(),
        Some(selector) if RECEIVER_HOOKS.contains(selector) => B256::right_padding_from(selector),
        Some(&ON_FLASH_LOAN) => FLASH_LOAN_TAKEN,
        Some(_) => B256::with_last_byte(1),
    };
    word.into()
}
