//! Replays a block's transactions on a fork, to tell which of them moved assets or claims, and by what right.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256};
use salve_evm::{Evm, Trace};

use super::Baseline;
use crate::{
    Book, Proxy,
    fork::Calls,
    ledger::{Effect, Reading, entering_calls},
    rpc::Block,
};

/// Below this many units, a sum of floats is rounding.
pub(super) const DUST: f64 = 1e-9;

#[derive(Clone)]
pub(super) struct Inquiry {
    pub(super) before: Proxy,
    pub(super) baseline: Baseline,
    /// With the transactions to replay.
    pub(super) block: Block,
    /// For each book: the node's reading after the block, and the holders whose claims it shows to have moved.
    pub(super) observed: Vec<(Reading, Vec<Address>)>,
}

/// In whole units.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Damage {
    /// How much further claims are above assets, through outsiders' transactions.
    pub(super) gap: f64,
    pub(super) seized: f64,
    /// Claims that operators took, or that went to a payee.
    pub(super) removed: f64,
}

#[derive(Default)]
pub(super) struct Attribution {
    /// The replay ended where the chain did. Otherwise nothing below can be trusted.
    pub(super) is_faithful: bool,
    /// For each book.
    pub(super) damage: Vec<Damage>,
    pub(super) culprits: Vec<B256>,
    pub(super) previous_misbehaves: bool,
    /// The transactions that called the contract.
    pub(super) callers: BTreeSet<B256>,
    /// The accounts whose claims moved.
    pub(super) holders: BTreeSet<Address>,
    pub(super) operator_called: bool,
}

impl Damage {
    fn size(&self) -> f64 {
        self.gap.max(0.0) + self.seized
    }
}

impl Inquiry {
    /// `evm` stands at the end of the block before.
    pub(super) fn run(&self, evm: &mut Evm) -> Attribution {
        let (proxy, books) = (&self.before, &self.baseline.books);
        let mut found = Attribution { damage: vec![Damage::default(); books.len()], ..Default::default() };
        evm.enter(&self.block);
        for transaction in &self.block.transactions {
            evm.commit();
            let mut before = evm.clone();
            let trace = evm.replay(transaction);
            let calls_in = entering_calls(&trace, proxy.address).next().is_some();
            let upgrades = proxy.implementation_on(&mut before) != proxy.implementation_on(evm);
            let is_token = |address: Address| books.iter().any(|book| book.asset == crate::Asset::Token { address });
            let names_it = |topics: &[B256]| topics.contains(&proxy.address.into_word());
            let moves_tokens = trace.logs.iter().any(|log| is_token(log.address) && names_it(log.data.topics()));
            if !calls_in && !upgrades && !moves_tokens {
                continue;
            }
            found.callers.insert(transaction.hash);
            found.operator_called |= !upgrades && self.is_by_operator(&trace);

            for (index, book) in books.iter().enumerate().filter(|(_, book)| book.has_claims()) {
                let Some(effect) = Effect::measure(book, &mut before, evm, &trace, &self.observed[index].1) else {
                    continue;
                };
                found.holders.extend(effect.claims.iter().map(|(holder, ..)| holder));
                let damage = self.damage(book, &effect, [&before, evm], &trace, upgrades);
                let sum = &mut found.damage[index];
                (sum.gap, sum.seized, sum.removed) =
                    (sum.gap + damage.gap, sum.seized + damage.seized, sum.removed + damage.removed);
                if damage.size() <= DUST {
                    continue;
                }
                found.culprits.push(transaction.hash);

                // The previous code gets the same transaction, or, if that was the upgrade, the state that it left.
                let (mut start, mut end) = (before.clone(), evm.clone());
                let previous_code = evm.code(proxy.logic());
                proxy.swap_code(if upgrades { &mut end } else { &mut start }, &previous_code);
                let trace = if upgrades {
                    trace.clone()
                } else {
                    end = start.clone();
                    end.replay(transaction)
                };
                let effect = Effect::measure(book, &mut start, &mut end, &trace, &self.observed[index].1);
                let on_previous = effect.map(|effect| self.damage(book, &effect, [&start, &end], &trace, upgrades));
                found.previous_misbehaves |= on_previous.is_some_and(|previous| previous.size() > damage.size() / 10.0);
            }
        }
        found.culprits.dedup();
        found.is_faithful =
            books.iter().zip(&self.observed).filter(|(book, _)| book.has_claims()).all(|(book, (reading, moved))| {
                book.assets_on(evm) == reading.assets
                    && moved
                        .iter()
                        .all(|holder| book.claim_on(evm, *holder).is_none_or(|claim| claim == reading.claim_of(holder)))
            });
        found
    }

    fn is_by_operator(&self, trace: &Trace) -> bool {
        let mut callers = entering_calls(trace, self.before.address).map(|frame| frame.from).peekable();
        callers.peek().is_some() && callers.all(|caller| self.baseline.operators.contains(&caller))
    }

    /// The upgrade comes from an operator too, but is the very thing on trial.
    fn damage(
        &self,
        book: &Book,
        effect: &Effect,
        [before, after]: [&Evm; 2],
        trace: &Trace,
        upgrades: bool,
    ) -> Damage {
        let falls = effect.unasked_falls(book, trace);
        if !upgrades && self.is_by_operator(trace) {
            return Damage { removed: falls.map(|(_, fall)| book.units(fall)).sum(), ..Default::default() };
        }
        let seized =
            falls.filter(|(holder, fall)| upgrades || Effect::needs_no_consent(book, before, trace, *holder, *fall));
        let seized: f64 = seized.map(|(_, fall)| book.units(fall)).sum();
        let is_payee = |account: &Address| self.baseline.payees.contains(account);
        let mut gap = if book.is_credited { effect.gap.min(effect.paid_to(book, |_| true)) } else { effect.gap };
        if gap > DUST {
            let lent = effect.lent(book, after, self.before.implementation_on(&mut after.clone()), trace);
            gap = (gap - lent - effect.paid_to(book, is_payee)).max(0.0);
        }
        // A fee that anyone may set off goes to the treasury, and not to them.
        let credited = effect.claims.iter().filter(|(holder, ..)| is_payee(holder) && !upgrades);
        let fees = seized.min(credited.map(|(_, was, is)| book.change(*was, *is).max(0.0)).sum());
        Damage { gap, seized: seized - fees, removed: fees }
    }
}
