//! A book's figures at one block, read from the node in a few requests.

use std::collections::BTreeMap;

use alloy_primitives::{Address, Bytes, U256};
use serde::{Deserialize, Serialize};

use super::Book;
use crate::{Result, rpc::Rpc};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub(crate) assets: U256,
    total: Option<U256>,
    /// Those above zero.
    pub(crate) claims: BTreeMap<Address, U256>,
}

impl Reading {
    /// A figure that cannot be read keeps its value in `self`: a view that reverts has not lost anyone anything.
    pub(crate) async fn next(&self, rpc: &Rpc, book: &Book, newcomers: &[Address], block: u64) -> Result<Self> {
        let assets = match book.assets_call() {
            Some(call) => rpc.view(call, block).await?.unwrap_or(self.assets),
            None => rpc.balance(book.contract, block).await?,
        };
        let total = match &book.total {
            Some(view) => rpc.view(view.call(book, Address::ZERO, U256::ZERO), block).await?.or(self.total),
            None => None,
        };
        let mut next = Self { assets, total, claims: self.claims.clone() };
        let strangers = newcomers.iter().filter(|account| !self.claims.contains_key(*account));
        next.read_claims(rpc, book, self.claims.keys().chain(strangers).copied().collect(), block).await?;
        Ok(next)
    }

    /// Adds the accounts that had a claim at `block` and were not known.
    pub(crate) async fn include(&mut self, rpc: &Rpc, book: &Book, accounts: &[Address], block: u64) -> Result<()> {
        let unknown = accounts.iter().copied().filter(|account| !self.claims.contains_key(account)).collect();
        self.read_claims(rpc, book, unknown, block).await
    }

    async fn read_claims(&mut self, rpc: &Rpc, book: &Book, accounts: Vec<Address>, block: u64) -> Result<()> {
        let Some(view) = &book.claim else { return Ok(()) };
        let calls: Vec<Bytes> = accounts.iter().map(|account| view.call(book, *account, U256::ZERO).data).collect();
        let answers = rpc.views(book.contract, &calls, block).await?;
        self.claims.extend(accounts.into_iter().zip(answers).filter_map(|(account, claim)| Some((account, claim?))));
        self.claims.retain(|_, claim| !claim.is_zero());
        Ok(())
    }

    pub(crate) fn claim_of(&self, account: &Address) -> U256 {
        self.claims.get(account).copied().unwrap_or_default()
    }

    /// At least this much is owed: there may be holders that salve has not seen.
    pub(crate) fn owed(&self) -> U256 {
        self.claims
            .values()
            .fold(U256::ZERO, |sum, claim| sum.saturating_add(*claim))
            .max(self.total.unwrap_or_default())
    }

    pub(crate) fn shortfall(&self) -> U256 {
        self.owed().saturating_sub(self.assets)
    }

    pub(crate) fn largest_first(&self) -> Vec<Address> {
        let mut holders: Vec<Address> = self.claims.keys().copied().collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(self.claims[holder]));
        holders
    }

    /// The smallest go, so that dust accounts cannot push the real holders out.
    pub(crate) fn keep_largest(&mut self, count: usize) {
        for holder in self.largest_first().into_iter().skip(count) {
            self.claims.remove(&holder);
        }
    }
}
