//! What one transaction did to a book.

use std::collections::BTreeSet;

use alloy::sol_types::SolEvent;
use alloy_primitives::{Address, Bytes, U256};
use salve_evm::{Evm, Frame, FrameKind, Trace, Tx};

use super::{Asset, Book, honest};
use crate::{abi, fork::PROBE};

/// One transaction can name any number of accounts; reading each costs a request.
const MAX_ACCOUNTS: usize = 512;

pub(crate) struct Effect {
    /// How much further claims are above assets than before, in whole units. Honest traffic leaves it at zero.
    pub(crate) gap: f64,
    /// Every account whose claim changed: the claim before, and after.
    pub(crate) claims: Vec<(Address, U256, U256)>,
    /// What the contract paid out, and to whom.
    pub(crate) payments: Vec<(Address, U256)>,
}

impl Effect {
    /// `None` if it changed neither assets nor claims. `also` are accounts to look at beyond those in the trace.
    pub(crate) fn measure(
        book: &Book,
        before: &mut Evm,
        after: &mut Evm,
        trace: &Trace,
        also: &[Address],
    ) -> Option<Self> {
        let in_trace = accounts_in(trace, book.contract).into_iter().take(MAX_ACCOUNTS);
        let accounts: BTreeSet<Address> = in_trace.chain(also.iter().copied()).collect();
        let mut read = |account| Some((account, book.claim_on(before, account)?, book.claim_on(after, account)?));
        let claims: Vec<_> = accounts.into_iter().filter_map(&mut read).filter(|(_, was, is)| was != is).collect();
        let assets = book.change(book.assets_on(before), book.assets_on(after));
        let gap = claims.iter().map(|(_, was, is)| book.change(*was, *is)).sum::<f64>() - assets;
        (assets != 0.0 || !claims.is_empty()).then(|| Self { gap, claims, payments: payments(book, trace) })
    }

    pub(crate) fn paid_to(&self, book: &Book, is_payee: impl Fn(&Address) -> bool) -> f64 {
        self.payments.iter().filter(|(payee, _)| is_payee(payee)).map(|(_, amount)| book.units(*amount)).sum()
    }

    /// The claims that fell with no payment for it, and with no sign of their holder in the transaction.
    pub(crate) fn unasked_falls<'a>(
        &'a self,
        book: &'a Book,
        trace: &'a Trace,
    ) -> impl Iterator<Item = (Address, U256)> {
        self.claims.iter().map(|(holder, was, is)| (*holder, was.saturating_sub(*is))).filter(move |(holder, fall)| {
            let took_part = trace.frames.iter().any(|frame| frame.from == *holder)
                || trace.recoveries().any(|recovery| recovery.signer == Some(*holder));
            let was_paid = match book.asset {
                // Its own tokens may be redeemed for anything.
                Asset::Supply => {
                    trace.transfers().any(|frame| frame.to == *holder)
                        || token_transfers(trace)
                            .any(|(token, transfer)| token != book.contract && transfer.to == *holder)
                }
                _ => self.paid_to(book, |payee| payee == holder) >= 0.9 * book.units(*fall),
            };
            !fall.is_zero() && !took_part && !was_paid
        })
    }

    /// Whether the same calls, aimed at an account that has only ever deposited, take its claim too. If they do not,
    /// the holder made it possible: with an allowance, an order, a subscription or a debt.
    pub(crate) fn needs_no_consent(book: &Book, before: &Evm, trace: &Trace, holder: Address, fall: U256) -> bool {
        let mut evm = before.clone();
        let claim = book.claim_on(&mut evm, holder).unwrap_or(fall);
        if [claim, book.amount].iter().all(|amount| honest::enter(&mut evm, book, PROBE, *amount).is_none()) {
            return false;
        }
        let (claim, held) = (book.claim_on(&mut evm, PROBE).unwrap_or_default(), book.held_by(&mut evm, PROBE));
        for frame in entering_calls(trace, book.contract) {
            evm.set_balance(frame.from, evm.balance(frame.from).saturating_add(frame.value));
            let call = Tx::new(frame.from, frame.to, replaced(&frame.input, holder, PROBE)).with_value(frame.value);
            evm.run(&Tx { origin: trace.frames[0].from, ..call });
        }
        let lost = claim.saturating_sub(book.claim_on(&mut evm, PROBE).unwrap_or(claim));
        let paid = book.held_by(&mut evm, PROBE).saturating_sub(held);
        let unpaid = lost.saturating_sub(paid);
        !unpaid.is_zero() && unpaid >= fall.min(claim) / U256::from(2)
    }
}

/// The calls that other accounts made into `contract`, and that took effect.
pub(crate) fn entering_calls(trace: &Trace, contract: Address) -> impl Iterator<Item = &Frame> {
    trace.frames.iter().filter(move |frame| {
        frame.kind == FrameKind::Call
            && frame.to == contract
            && frame.from != contract
            && !frame.undone
            && !frame.read_only
    })
}

pub(super) fn payments(book: &Book, trace: &Trace) -> Vec<(Address, U256)> {
    match book.asset {
        Asset::Ether => {
            trace.transfers().filter(|frame| frame.from == book.contract).map(|frame| (frame.to, frame.value)).collect()
        }
        Asset::Token { address } => token_transfers(trace)
            .filter(|(token, transfer)| *token == address && transfer.from == book.contract)
            .map(|(_, transfer)| (transfer.to, transfer.value))
            .collect(),
        Asset::Supply => Vec::new(),
    }
}

fn token_transfers(trace: &Trace) -> impl Iterator<Item = (Address, abi::Transfer)> {
    trace.logs.iter().filter_map(|log| Some((log.address, abi::Transfer::decode_log_data(&log.data).ok()?)))
}

/// Whose claim the transaction may have changed, likeliest first: the keys of the mapping entries that it wrote in
/// the contract, the contract's callers and payees, and every other key and argument.
fn accounts_in(trace: &Trace, contract: Address) -> Vec<Address> {
    let written: BTreeSet<U256> =
        trace.changes.iter().filter(|change| change.address == contract).map(|change| change.slot).collect();
    let is_written = |hash: U256| written.range(hash..=hash.saturating_add(U256::from(32))).next().is_some();
    let keys = |wanted: bool| {
        let entries = trace.preimages.iter().filter(move |preimage| is_written(preimage.hash) == wanted);
        entries.filter_map(|preimage| crate::fork::address_of(preimage.key?))
    };
    let callers = entering_calls(trace, contract).map(|frame| frame.from);
    let payees = trace.transfers().filter(|frame| frame.from == contract).map(|frame| frame.to);
    let arguments = entering_calls(trace, contract).flat_map(|frame| abi::addresses_in_arguments(&frame.input));
    let mut seen = BTreeSet::new();
    keys(true)
        .chain(callers)
        .chain(payees)
        .chain(arguments)
        .chain(keys(false))
        .filter(|account| seen.insert(*account))
        .collect()
}

fn replaced(data: &[u8], from: Address, to: Address) -> Bytes {
    let mut data = data.to_vec();
    for start in 0..data.len().saturating_sub(19) {
        if data[start..start + 20] == from[..] {
            data[start..start + 20].copy_from_slice(to.as_slice());
        }
    }
    data.into()
}
