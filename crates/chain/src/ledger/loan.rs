//! Tells a loan from a theft. Both leave assets below claims, and anyone can take a loan.

use alloy_primitives::{Address, U256};
use salve_evm::{Change, Evm, Trace};

use super::{
    Book, Effect, entering_calls,
    template::{MOVES, Template},
};
use crate::{bytecode, fork::Calls};

/// The slots after a mapping's key that its record may fill.
const RECORD_SLOTS: u64 = 32;
const MAX_BORROWERS: usize = 4;

impl Effect {
    /// How much of what was paid out the contract has booked as a debt, in whole units. A debt is an entry under the
    /// borrower's address that rose with the payment, and that falls again when they pay in and gain no claim by it.
    /// `evm` stands after the transaction, and runs the code at `implementation`.
    pub(crate) fn lent(&self, book: &Book, evm: &Evm, implementation: Address, trace: &Trace) -> f64 {
        let mut borrowers: Vec<Address> = entering_calls(trace, book.contract).map(|frame| frame.from).collect();
        borrowers.dedup();
        let selectors = bytecode::selectors(&evm.code(implementation));
        let moves: Vec<Template> =
            selectors.iter().flat_map(|selector| MOVES.map(|shape| Template::new(*selector, shape))).collect();

        let paid_out = self.payments.iter().fold(U256::ZERO, |sum, (_, amount)| sum.saturating_add(*amount));
        let owed = U256::saturating_from(self.gap * 10f64.powi(book.decimals.into())).min(paid_out);
        // A little less than the debt, since rounding must not turn it into an overpayment.
        let amount = owed - owed / U256::from(1000);
        let is_loan = borrowers.into_iter().take(MAX_BORROWERS).any(|borrower| {
            let debts = risen_entries(trace, book.contract, borrower);
            !debts.is_empty() && moves.iter().any(|way| repays(&mut evm.clone(), book, way, borrower, amount, &debts))
        });
        if is_loan { book.units(owed) } else { 0.0 }
    }
}

fn risen_entries(trace: &Trace, contract: Address, account: Address) -> Vec<Change> {
    let key = Some(U256::from_be_slice(account.as_slice()));
    let is_theirs = |slot: U256| {
        let mut records = trace.preimages.iter().filter(|preimage| preimage.key == key);
        records.any(|record| slot.wrapping_sub(record.hash) < U256::from(RECORD_SLOTS))
    };
    let risen = trace.changes.iter().filter(|change| change.address == contract && change.after > change.before);
    risen.filter(|change| is_theirs(change.slot)).copied().collect()
}

fn repays(evm: &mut Evm, book: &Book, way: &Template, borrower: Address, amount: U256, debts: &[Change]) -> bool {
    let (assets, claim) = (book.assets_on(evm), book.claim_on(evm, borrower));
    book.prepare(evm, borrower, amount)
        && evm.call(borrower, &way.deposit(book, borrower, amount)).succeeded()
        && book.assets_on(evm).saturating_sub(assets) > amount / U256::from(2)
        && book.claim_on(evm, borrower) < claim.map(|claim| claim.saturating_add(amount / U256::from(2)))
        && debts.iter().any(|debt| evm.storage(debt.address, debt.slot) < debt.after)
}
