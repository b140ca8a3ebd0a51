//! Learns a contract's books from what it does on a fork. A claim is a view that rises by what an account pays in,
//! and falls by what it is paid out; a running total of deposits, whatever its name, does only the first.

use std::collections::BTreeSet;

use alloy::sol_types::SolCall;
use alloy_primitives::{Address, Selector, U256, keccak256};
use salve_evm::Evm;

use super::{
    Asset, Book,
    effect::payments,
    honest::{self, LONG_WAIT},
    set_answer,
    template::{Argument, CLAIMS, MOVES, Template},
};
use crate::{
    Call, ContractSettings, abi,
    fork::{Calls, PROBE, STRANGER, sample_calls},
};

/// Deposits to try, in thousandths of a unit.
const AMOUNTS: [u64; 4] = [1000, 10, 32_000, 10_000_000];
/// A longer answer is a list of users, and not one record.
const RECORD_BYTES: usize = 16 * 32;
const MAX_TOKENS_FROM_LOGS: usize = 8;

pub(crate) struct Study {
    pub(crate) contract: Address,
    pub(crate) selectors: Vec<Selector>,
    pub(crate) settings: ContractSettings,
    /// Tokens that were sent to the contract. Anyone can add one.
    pub(crate) received_tokens: Vec<Address>,
}

pub(crate) struct Learnt {
    pub(crate) books: Vec<Book>,
    /// The accounts that the contract's views name: its treasury, its keeper.
    pub(crate) named: BTreeSet<Address>,
    /// Those that it pays of its own accord: its strategy.
    pub(crate) paid: BTreeSet<Address>,
}

pub(crate) fn learn(evm: &mut Evm, study: &Study) -> Learnt {
    let Study { contract, settings, .. } = study;
    let mut payees = named_accounts(evm, study);
    let configured = settings.tokens.iter().copied().chain(settings.claims.iter().filter_map(|claim| claim.token));
    let named: BTreeSet<Address> = payees.iter().map(|(_, account)| *account).chain(configured).collect();
    let received = study.received_tokens.iter().filter(|token| !named.contains(*token)).take(MAX_TOKENS_FROM_LOGS);

    let mut books = vec![study_asset(evm, study, blank(*contract, Asset::Ether, 18), true)];
    for (token, is_named) in named.iter().map(|token| (*token, true)).chain(received.map(|token| (*token, false))) {
        if let (Some(decimals), true) = (token_decimals(evm, token), token != *contract) {
            books.push(study_asset(evm, study, blank(*contract, Asset::Token { address: token }, decimals), is_named));
        }
    }
    if !books.iter().any(Book::has_claims) {
        books.extend(own_token(evm, *contract));
    }

    let mut paid = BTreeSet::new();
    for book in books.iter().filter(|book| book.has_claims()) {
        let mut entered = evm.clone();
        honest::enter(&mut entered, book, PROBE, book.amount);
        // A view such as the last depositor names whoever likes.
        let now = named_accounts(&mut entered, study);
        payees.retain(|named| now.contains(named));
        paid.extend(fixed_payees(&mut entered, study, book));
    }

    let exempt: Vec<Selector> = settings.allow_change.iter().map(|signature| selector_of(signature)).collect();
    let is_kept = |template: &Template| template.selector.is_none_or(|selector| !exempt.contains(&selector));
    for book in &mut books {
        book.entries.retain(is_kept);
        book.exits.retain(is_kept);
        book.claim.take_if(|claim| !is_kept(claim));
        book.total.take_if(|total| !is_kept(total));
    }
    Learnt { books, named: payees.into_iter().map(|(_, account)| account).collect(), paid }
}

fn selector_of(signature: &str) -> Selector {
    Selector::from_slice(&keccak256(signature)[..4])
}

fn blank(contract: Address, asset: Asset, decimals: u8) -> Book {
    let amount = U256::from(10).pow(U256::from(decimals));
    let (claim, total, entries, exits, is_credited) = Default::default();
    Book { contract, asset, decimals, claim, total, entries, exits, is_credited, amount }
}

fn named_accounts(evm: &mut Evm, study: &Study) -> Vec<(Selector, Address)> {
    let named = |selector: &Selector| {
        let word = evm.word(&Call::raw(study.contract, selector.to_vec()))?;
        Some((*selector, abi::address_in(&word.to_be_bytes::<32>())?))
    };
    study.selectors.iter().filter_map(named).collect()
}

/// `None` if it is no ERC-20 token.
fn token_decimals(evm: &mut Evm, token: Address) -> Option<u8> {
    evm.ask(token, &abi::balanceOfCall { account: PROBE })?;
    evm.ask(token, &abi::totalSupplyCall {})?;
    Some(evm.ask(token, &abi::decimalsCall {}).map_or(18, |decimals| decimals.saturating_to::<u8>().min(36)))
}

fn own_token(evm: &mut Evm, contract: Address) -> Option<Book> {
    let book = Book {
        claim: Some(Template::new(abi::balanceOfCall::SELECTOR, &[Argument::Account])),
        exits: vec![Template::new(abi::transferCall::SELECTOR, &[Argument::Stranger, Argument::Amount])],
        ..blank(contract, Asset::Supply, token_decimals(evm, contract)?)
    };
    let mut trial = evm.clone();
    (book.give(&mut trial, PROBE, book.amount) && honest::leave(&mut trial, &book, PROBE, false).is_ok())
        .then_some(book)
}

/// Whether `part` is all of `whole`, or all but a fee of up to a tenth.
fn is_most_of(part: U256, whole: U256) -> bool {
    !part.is_zero() && part <= whole.saturating_add(U256::ONE) && part >= whole - whole / U256::from(10)
}

/// `is_named` is false for a token that only logs name. It gets claims only if the contract takes it unasked, since a
/// stranger's token in a vault that takes any token could report any loss that its maker likes.
fn study_asset(evm: &Evm, study: &Study, book: Book, is_named: bool) -> Book {
    let token = Some(book.token()).filter(|token| !token.is_zero());
    let configured = study.settings.claims.iter().find(|claim| claim.token == token);
    let configured = configured.map(|claim| Template::new(selector_of(&claim.view), &[Argument::Account]));
    let of_shapes = |shapes: &[&[Argument]]| -> Vec<Template> {
        let usable = |shape: &&&[Argument]| is_named || !shape.contains(&Argument::Token);
        let templates = study
            .selectors
            .iter()
            .flat_map(|selector| shapes.iter().filter(usable).map(|shape| Template::new(*selector, shape)));
        templates.collect()
    };
    let mut moves = of_shapes(&MOVES);
    moves.extend((book.asset == Asset::Ether).then_some(Template { selector: None, arguments: Vec::new() }));
    let views = configured.clone().map_or_else(|| of_shapes(&CLAIMS), |view| vec![view]);

    let unit = book.amount;
    for amount in AMOUNTS.map(|thousandths| unit * U256::from(thousandths) / U256::from(1000)) {
        let mut ready = evm.clone();
        if amount.is_zero() || !book.prepare(&mut ready, PROBE, amount) {
            continue;
        }
        let trial = Book { amount, ..book.clone() };
        let mut found: Vec<Book> = rising_views(&mut ready, &trial, &moves, &views)
            .into_iter()
            .map(|book| with_exits(evm, book, &moves))
            .filter(|book| configured.is_some() || (!book.exits.is_empty() && !is_capped_by_funds(evm, book)))
            .collect();
        // A view that a gift moves is derived from the assets, and so could never show that they fall short.
        found.sort_by_cached_key(|book| book.claim.as_ref().is_some_and(|claim| follows_gifts(evm, book, claim)));
        if let Some(mut book) = found.into_iter().next() {
            book.total = total_view(evm, study, &book);
            return book;
        }
    }
    let credited = views.iter().find_map(|view| credited_book(evm, &book, view, &moves));
    let exits = credited.as_ref().map(|book| book.exits.clone()).unwrap_or_default();
    match configured {
        Some(view) => Book { claim: Some(view), exits, ..book },
        None => credited.unwrap_or(book),
    }
}

/// For claims that no single deposit makes, such as refunds and royalties: writes one into storage, and looks for a
/// call that pays it. A small one is tried too, since the contract may take it off a total.
fn credited_book(evm: &Evm, book: &Book, view: &Template, moves: &[Template]) -> Option<Book> {
    [book.amount, U256::from(1000)].into_iter().find_map(|amount| {
        let (mut evm, book) = (evm.clone(), Book { claim: Some(view.clone()), is_credited: true, ..book.clone() });
        let call = view.call(&book, PROBE, U256::ZERO);
        let is_personal = evm.word(&call)?.is_zero()
            && set_answer(&mut evm, &call, amount)
            && book.claim_on(&mut evm, STRANGER) != Some(amount);
        let mut emptied = evm.clone();
        let is_record = is_personal
            && book.set_held(&mut emptied, book.contract, U256::ZERO)
            && emptied.word(&call) == Some(amount);
        let book = (is_record && book.give(&mut evm, book.contract, amount)).then(|| with_exits(&evm, book, moves));
        book.filter(|book| !book.exits.is_empty())
    })
}

/// A book for each view that some deposit raises by its amount, with those deposits.
fn rising_views(ready: &mut Evm, book: &Book, moves: &[Template], views: &[Template]) -> Vec<Book> {
    let read = |evm: &mut Evm, view: &Template, account| evm.word(&view.call(book, account, U256::ZERO));
    let assets = book.assets_on(ready);
    let mut views: Vec<(&Template, U256, Vec<Template>)> =
        views.iter().filter_map(|view| Some((view, read(ready, view, PROBE)?, Vec::new()))).collect();
    for entry in moves {
        let mark = ready.mark();
        let succeeded = ready.call(PROBE, &entry.deposit(book, PROBE, book.amount)).succeeded();
        if succeeded && is_most_of(book.assets_on(ready).saturating_sub(assets), book.amount) {
            for (view, before, entries) in &mut views {
                let after = read(ready, view, PROBE).unwrap_or_default();
                let is_personal = read(ready, view, STRANGER) != Some(after);
                let is_new = entries.iter().all(|known| known.selector != entry.selector);
                if is_new && is_personal && is_most_of(after.saturating_sub(*before), book.amount) {
                    entries.push(entry.clone());
                }
            }
        }
        ready.rollback(mark);
    }
    let rising = views.into_iter().filter(|(_, _, entries)| !entries.is_empty());
    rising.map(|(view, _, entries)| Book { claim: Some(view.clone()), entries, ..book.clone() }).collect()
}

/// Enters first, where the book has a way to.
fn with_exits(evm: &Evm, mut book: Book, moves: &[Template]) -> Book {
    let mut evm = evm.clone();
    honest::enter(&mut evm, &book, PROBE, book.amount);
    for wait in [0, LONG_WAIT] {
        evm.advance(wait, wait / 12);
        let (claim, held) = (book.claim_on(&mut evm, PROBE).unwrap_or_default(), book.held_by(&mut evm, PROBE));
        for exit in moves {
            let mark = evm.mark();
            if book.exits.iter().all(|known| known.selector != exit.selector)
                && evm.call(PROBE, &exit.call(&book, PROBE, claim)).succeeded()
            {
                let fall = claim.saturating_sub(book.claim_on(&mut evm, PROBE).unwrap_or(claim));
                if is_most_of(book.held_by(&mut evm, PROBE).saturating_sub(held), fall) {
                    book.exits.push(exit.clone());
                }
            }
            evm.rollback(mark);
        }
    }
    book
}

/// A view of what can be withdrawn just now promises the same funds to everyone, and falls whenever a whale leaves.
fn is_capped_by_funds(evm: &Evm, book: &Book) -> bool {
    let (mut evm, funds) = (evm.clone(), book.amount / U256::from(2));
    for account in [PROBE, STRANGER] {
        honest::enter(&mut evm, book, account, book.amount);
    }
    book.set_held(&mut evm, book.contract, funds);
    [PROBE, STRANGER].iter().all(|account| book.claim_on(&mut evm, *account) == Some(funds))
}

fn follows_gifts(evm: &Evm, book: &Book, view: &Template) -> bool {
    let (mut evm, call) = (evm.clone(), view.call(book, PROBE, U256::ZERO));
    honest::enter(&mut evm, book, PROBE, book.amount);
    let before = evm.word(&call);
    book.give(&mut evm, book.contract, book.amount);
    evm.word(&call) != before
}

/// A view with no account that rises and falls with one account's claim.
fn total_view(evm: &Evm, study: &Study, book: &Book) -> Option<Template> {
    let (mut before, mut entered) = (evm.clone(), evm.clone());
    honest::enter(&mut entered, book, PROBE, book.amount)?;
    let mut left = entered.clone();
    left.advance(LONG_WAIT, LONG_WAIT / 12);
    honest::leave(&mut left, book, PROBE, false).ok()?;
    let claim = book.claim_on(&mut entered, PROBE)?;
    let fall = claim.saturating_sub(book.claim_on(&mut left, PROBE)?);
    study.selectors.iter().map(|selector| Template::new(*selector, &[Argument::Token])).find(|view| {
        let call = view.call(book, PROBE, U256::ZERO);
        let [Some(first), Some(second), Some(third)] =
            [&mut before, &mut entered, &mut left].map(|evm| evm.word(&call))
        else {
            return false;
        };
        second.checked_sub(first) == Some(claim)
            && second.checked_sub(third) == Some(fall)
            && !follows_gifts(evm, book, view)
    })
}

/// Whom the contract pays when a stranger, who names nobody, pokes it, and whom its first pool's record names.
fn fixed_payees(evm: &mut Evm, study: &Study, book: &Book) -> Vec<Address> {
    let mut payees = Vec::new();
    for wait in [0, LONG_WAIT] {
        evm.advance(wait, wait / 12);
        for selector in &study.selectors {
            let [zeros, _, ones] = sample_calls(study.contract, *selector, STRANGER);
            for call in [zeros, ones] {
                let trace = evm.try_call(STRANGER, &call);
                payees.extend(payments(book, &trace).into_iter().map(|(payee, _)| payee));
                if trace.succeeded() && trace.output.len() <= RECORD_BYTES {
                    payees.extend(trace.output.chunks_exact(32).filter_map(abi::address_in));
                }
            }
        }
    }
    // One with a claim was paid as a holder, and could be anyone.
    payees.retain(|payee| *payee != STRANGER && book.claim_on(evm, *payee).is_none_or(|claim| claim.is_zero()));
    payees
}
