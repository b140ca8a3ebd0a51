//! What a contract holds, and what it records that it owes.

mod effect;
pub(crate) mod honest;
mod learn;
mod loan;
mod reading;
mod template;

use alloy_primitives::{Address, U256};
use salve_evm::Evm;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::template::Template;
pub(crate) use self::{
    effect::{Effect, entering_calls},
    learn::{Learnt, Study, learn},
    reading::Reading,
};
use crate::{
    Call, abi,
    fork::{Calls, STRANGER},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Asset {
    Ether,
    Token {
        #[schema(value_type = String)]
        address: Address,
    },
    /// The contract is a token itself: its total supply stands behind its balances.
    Supply,
}

/// One asset of a contract, the views that record claims on it, and the honest ways in and out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Book {
    #[schema(value_type = String)]
    pub contract: Address,
    pub asset: Asset,
    pub decimals: u8,
    /// What one account is owed. Without it, the asset can raise signals but never show harm.
    #[schema(value_type = Option<Object>)]
    pub(crate) claim: Option<Template>,
    /// What all accounts are owed.
    #[schema(value_type = Option<Object>)]
    pub(crate) total: Option<Template>,
    #[schema(value_type = Vec<Object>)]
    pub(crate) entries: Vec<Template>,
    #[schema(value_type = Vec<Object>)]
    pub(crate) exits: Vec<Template>,
    /// Its claims were not seen to arise from deposits, so one may rise with nothing paid in, as a reward does.
    pub(crate) is_credited: bool,
    /// An amount that the contract accepts.
    #[schema(value_type = String)]
    pub(crate) amount: U256,
}

impl Book {
    pub fn has_claims(&self) -> bool {
        self.claim.is_some()
    }

    pub fn name(&self) -> String {
        match self.asset {
            Asset::Ether => "ether".into(),
            Asset::Token { address } => format!("of the token {address}"),
            Asset::Supply => "of its own tokens".into(),
        }
    }

    /// In whole units.
    pub(crate) fn units(&self, amount: U256) -> f64 {
        f64::from(amount) / 10f64.powi(self.decimals.into())
    }

    /// In whole units. It subtracts first, so that a small change in a large amount is not rounded away.
    pub(crate) fn change(&self, before: U256, after: U256) -> f64 {
        self.units(after.saturating_sub(before)) - self.units(before.saturating_sub(after))
    }

    fn token(&self) -> Address {
        match self.asset {
            Asset::Ether => Address::ZERO,
            Asset::Token { address } => address,
            Asset::Supply => self.contract,
        }
    }

    /// The view that gives the assets, unless they are ether.
    fn assets_call(&self) -> Option<Call> {
        match self.asset {
            Asset::Ether => None,
            Asset::Token { address } => Some(Call::new(address, &abi::balanceOfCall { account: self.contract })),
            Asset::Supply => Some(Call::new(self.contract, &abi::totalSupplyCall {})),
        }
    }

    pub(crate) fn assets_on(&self, evm: &mut Evm) -> U256 {
        match self.assets_call() {
            Some(call) => evm.word(&call).unwrap_or_default(),
            None => evm.balance(self.contract),
        }
    }

    pub(crate) fn claim_on(&self, evm: &mut Evm, account: Address) -> Option<U256> {
        evm.word(&self.claim.as_ref()?.call(self, account, U256::ZERO))
    }

    /// How much of the asset an account holds itself.
    fn held_by(&self, evm: &mut Evm, account: Address) -> U256 {
        match self.asset {
            Asset::Ether => evm.balance(account),
            _ => evm.ask(self.token(), &abi::balanceOfCall { account }).unwrap_or_default(),
        }
    }

    /// Where an account's way out sends the asset.
    fn recipient(&self, account: Address) -> Address {
        if self.asset == Asset::Supply { STRANGER } else { account }
    }

    fn give(&self, evm: &mut Evm, account: Address, amount: U256) -> bool {
        let wanted = self.held_by(evm, account).saturating_add(amount);
        self.set_held(evm, account, wanted)
    }

    /// Sets what an account holds on a fork.
    fn set_held(&self, evm: &mut Evm, account: Address, wanted: U256) -> bool {
        if self.asset == Asset::Ether {
            evm.set_balance(account, wanted);
            return true;
        }
        set_answer(evm, &Call::new(self.token(), &abi::balanceOfCall { account }), wanted)
    }

    /// Readies an account to deposit `amount`.
    fn prepare(&self, evm: &mut Evm, account: Address, amount: U256) -> bool {
        let given = self.give(evm, account, amount);
        if let Asset::Token { address } = self.asset {
            evm.call(account, &Call::new(address, &abi::approveCall { spender: self.contract, amount }));
        }
        given
    }
}

/// Makes a view answer `wanted` on a fork, by trying each slot that it reads.
fn set_answer(evm: &mut Evm, view: &Call, wanted: U256) -> bool {
    evm.try_call(STRANGER, view).accesses.iter().rev().any(|read| {
        evm.set_storage(read.address, read.slot, wanted);
        let worked = evm.word(view) == Some(wanted);
        if !worked {
            evm.set_storage(read.address, read.slot, read.value);
        }
        worked
    })
}
