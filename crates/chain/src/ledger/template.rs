//! Calls to functions whose ABI is unknown: a selector, and what each argument stands for.

use alloy_primitives::{Address, Selector, U256};
use serde::{Deserialize, Serialize};

use super::{Asset, Book};
use crate::{Call, fork::STRANGER};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Argument {
    Account,
    Amount,
    /// Zero for ether.
    Token,
    /// The first pool.
    Zero,
    Stranger,
}

use Argument::{Account, Amount, Token, Zero};

// A function ignores words beyond its own, so each shape also stands for its shorter beginnings.
pub(super) const MOVES: [&[Argument]; 4] =
    [&[Amount, Account, Account], &[Account, Amount], &[Zero, Amount, Account], &[Token, Amount, Account]];
pub(super) const CLAIMS: [&[Argument]; 4] = [&[Account], &[Zero, Account], &[Token, Account], &[Account, Token]];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Template {
    /// `None` for a plain transfer of ether.
    pub(crate) selector: Option<Selector>,
    pub(crate) arguments: Vec<Argument>,
}

impl Template {
    pub(super) fn new(selector: impl Into<Selector>, arguments: &[Argument]) -> Self {
        Self { selector: Some(selector.into()), arguments: arguments.to_vec() }
    }

    pub(super) fn call(&self, book: &Book, account: Address, amount: U256) -> Call {
        let words = self.arguments.iter().flat_map(|argument| match argument {
            Account => account.into_word().0,
            Amount => amount.to_be_bytes(),
            Token => book.token().into_word().0,
            Zero => [0; 32],
            Argument::Stranger => STRANGER.into_word().0,
        });
        Call::raw(book.contract, self.selector.iter().flat_map(|selector| selector.0).chain(words).collect::<Vec<u8>>())
    }

    /// The same, with the amount attached if it is ether.
    pub(super) fn deposit(&self, book: &Book, account: Address, amount: U256) -> Call {
        let value = if book.asset == Asset::Ether { amount } else { U256::ZERO };
        Call { value, ..self.call(book, account, amount) }
    }

    pub(super) fn name(&self) -> String {
        self.selector.map_or("a plain transfer".into(), |selector| format!("the function {selector}"))
    }
}
