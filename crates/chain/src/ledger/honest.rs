//! Honest deposits and withdrawals, simulated with ample gas on two versions of a contract.
//!
//! They come from salve's own accounts and from plain accounts, never from a stranger's contract: one that re-enters
//! or refuses payment would fail on a right patch, whenever its maker liked.

use alloy_primitives::{Address, U256};
use salve_evm::{Callback, Evm, Trace, Tx};

use super::{Asset, Book};
use crate::{
    HarmKind, abi,
    fork::{Calls, PROBE, transaction},
};

const DAY: u64 = 86_400;
/// Long enough for the usual lock-ups to end.
pub(super) const LONG_WAIT: u64 = 400 * DAY;
/// A withdrawal that works after this long is delayed, not broken.
const TOLERATED_WAIT: u64 = 31 * DAY;
/// A rise below this is no harm, whatever the ratio.
const MIN_GAS_RISE: u64 = 50_000;
const HOLDERS_TRIED: usize = 5;
const MAX_HOLDERS_TRIED: usize = 100;

/// A way in which the new code treats an honest account worse.
#[derive(Clone, Debug)]
pub(crate) struct Breakage {
    /// `None` if it deserves only an alert.
    pub(crate) harm: Option<HarmKind>,
    pub(crate) text: String,
}

/// The two versions, on the same or on corresponding state.
pub(crate) struct Versions<'a> {
    pub(crate) old: &'a Evm,
    pub(crate) new: &'a Evm,
    pub(crate) gas_factor: f64,
}

/// Gives an account a claim by the first deposit that works. For the contract's own token, that is a gift.
pub(crate) fn enter(evm: &mut Evm, book: &Book, account: Address, amount: U256) -> Option<Trace> {
    let mark = evm.mark();
    let given = book.prepare(evm, account, amount);
    if book.asset == Asset::Supply {
        return given.then(Trace::default);
    }
    let before = book.claim_on(evm, account);
    let entered = book.entries.iter().find_map(|entry| {
        let mark = evm.mark();
        let trace = evm.call(account, &entry.deposit(book, account, amount));
        let after = book.claim_on(evm, account);
        if trace.succeeded() && (after > before || after.is_none()) {
            return Some(trace);
        }
        evm.rollback(mark);
        None
    });
    if entered.is_none() {
        evm.rollback(mark);
    }
    entered
}

/// Takes an account's claim out, or a part of it, by the first way that pays. Returns its gas, or why none does.
pub(super) fn leave(evm: &mut Evm, book: &Book, account: Address, as_wallet: bool) -> Result<u64, String> {
    let claim = book.claim_on(evm, account).unwrap_or(book.amount);
    // A contract that is short of funds refuses honest accounts through no fault of its code.
    let short = claim.saturating_sub(book.assets_on(evm));
    if book.asset != Asset::Supply {
        book.give(evm, book.contract, short);
    }
    let (recipient, mut reason) = (book.recipient(account), String::new());
    let held = book.held_by(evm, recipient);
    for (exit, amount) in
        [claim, claim.min(book.amount)].iter().flat_map(|amount| book.exits.iter().map(move |exit| (exit, *amount)))
    {
        let mark = evm.mark();
        let trace = evm.run(&Tx {
            as_wallet,
            callback: Callback::Work,
            ..transaction(account, &exit.call(book, account, amount))
        });
        let paid = book.held_by(evm, recipient).saturating_sub(held);
        let fall = book.claim_on(evm, account).map_or(U256::ZERO, |left| claim.saturating_sub(left));
        if !paid.is_zero() && paid >= fall / U256::from(2) {
            return Ok(trace.gas_used);
        }
        evm.rollback(mark);
        let outcome = if trace.succeeded() { "it pays less than half".into() } else { abi::revert_text(&trace.output) };
        reason = format!("{}: {outcome}", exit.name());
    }
    Err(reason)
}

/// Whether an account that has deposited can take nothing out after `act`. False if that cannot be tried.
pub(crate) fn is_shut_by(evm: &Evm, book: &Book, act: impl Fn(&mut Evm) -> Trace) -> bool {
    let mut evm = evm.clone();
    !book.has_claims()
        || (enter(&mut evm, book, PROBE, book.amount).is_some() && act(&mut evm).succeeded() && {
            evm.advance(LONG_WAIT, LONG_WAIT / 12);
            !book.exits.is_empty() && leave(&mut evm, book, PROBE, false).is_err()
        })
}

impl Versions<'_> {
    /// `holders` had claims before the upgrade and have not called since, largest first. `shortfall` is made up on
    /// both versions beforehand.
    pub(crate) fn compare(&self, book: &Book, holders: &[Address], shortfall: U256) -> Vec<Breakage> {
        let (mut old, mut new) = (self.old.clone(), self.new.clone());
        if book.asset != Asset::Supply {
            book.give(&mut old, book.contract, shortfall);
            book.give(&mut new, book.contract, shortfall);
        }
        let holders = || holders.iter().copied().take(MAX_HOLDERS_TRIED);
        let is_contract = |holder: &Address| !self.new.code(*holder).is_empty();

        let plain = holders().filter(|holder| !is_contract(holder));
        let mut outcomes = plain.filter_map(|holder| self.compare_exit(&old, &new, book, holder, false));
        let largest: Vec<Option<Breakage>> = outcomes.by_ref().take(HOLDERS_TRIED).collect();
        // Some holders may be in a state that the new code is right to refuse, such as the one that the bug abused.
        // An attacker can be the largest few, so it is harm only if no holder at all is spared.
        let is_general =
            largest.iter().cloned().chain(outcomes).all(|outcome| outcome.is_some_and(|it| it.harm.is_some()));
        let first = largest.into_iter().flatten().next();
        let mut found = Vec::from_iter(first.map(|it| Breakage { harm: it.harm.filter(|_| is_general), ..it }));

        let Some(old_entry) = enter(&mut old, book, PROBE, book.amount) else { return found };
        if let Some(new_entry) = enter(&mut new, book, PROBE, book.amount) {
            let dearer = self.dearer("a deposit", old_entry.gas_used, new_entry.gas_used);
            found.extend(dearer.map(|text| Breakage { harm: Some(HarmKind::Deposit), text }));
        } else {
            let text = "an honest deposit works on the previous code and fails on the new".into();
            found.push(Breakage { harm: Some(HarmKind::Deposit), text });
            old_entry.changes.iter().for_each(|change| new.set_storage(change.address, change.slot, change.after));
            new.set_balance(book.contract, old.balance(book.contract));
            if book.claim_on(&mut new, PROBE).is_some_and(|claim| claim.is_zero()) {
                return found;
            }
        }
        let as_wallet = || {
            let breakage = self.compare_exit(&old, &new, book, PROBE, true)??;
            Some(Breakage { harm: breakage.harm.filter(|_| holders().any(|holder| is_contract(&holder))), ..breakage })
        };
        found.extend(self.compare_exit(&old, &new, book, PROBE, false).flatten().or_else(as_wallet));
        found
    }

    /// The outer `None`: it does not work on the old code either, so there is nothing to compare.
    fn compare_exit(
        &self,
        old: &Evm,
        new: &Evm,
        book: &Book,
        account: Address,
        as_wallet: bool,
    ) -> Option<Option<Breakage>> {
        let after = |evm: &Evm, wait: u64| {
            let mut evm = evm.clone();
            evm.advance(wait, wait / 12);
            leave(&mut evm, book, account, as_wallet)
        };
        let (wait, old_gas) = [0, LONG_WAIT].into_iter().find_map(|wait| Some((wait, after(old, wait).ok()?)))?;
        let who = match account {
            PROBE if as_wallet => "a contract wallet's withdrawal".into(),
            PROBE => "an honest withdrawal".into(),
            holder => format!("a withdrawal by the holder {holder}"),
        };
        Some(match after(new, wait) {
            Ok(new_gas) => self.dearer(&who, old_gas, new_gas).map(|text| Breakage { harm: Some(HarmKind::Gas), text }),
            Err(_) if after(new, wait + TOLERATED_WAIT).is_ok() => {
                Some(Breakage { harm: None, text: format!("{who} must wait longer on the new code") })
            }
            Err(reason) => {
                let text = format!("{who} works on the previous code and fails on the new ({reason})");
                Some(Breakage { harm: Some(HarmKind::Withdrawal), text })
            }
        })
    }

    fn dearer(&self, what: &str, old: u64, new: u64) -> Option<String> {
        (new > old + MIN_GAS_RISE && new as f64 > old as f64 * self.gas_factor)
            .then(|| format!("{what} costs {new} gas on the new code, and {old} on the previous"))
    }
}
