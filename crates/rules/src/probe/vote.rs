//! Votes that are weighed by tokens borrowed in the same block.

use alloy_primitives::{Address, Selector, U256};
use alloy_sol_types::SolCall;
use salve_evm::{Change, Trace};
use salve_harness::{
    fuzz::{Allowed, Call, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Scene},
    world::{MockKind, World, mocks::transferCall},
};

use super::{
    Rule,
    target::{Entries, Target, account_name, function_name, relive, same_shape, trial},
};

pub(super) struct FlashVote {
    entries: Entries,
}

impl FlashVote {
    pub(super) fn new(target: &Target<'_>) -> Self {
        Self { entries: target.entries.clone() }
    }
}

fn tokens(world: &World) -> impl Iterator<Item = Address> {
    let own = world.subject.function(&transferCall::SELECTOR).map(|_| world.target);
    world.mocks_of(MockKind::Token).map(|mock| mock.address).chain(own)
}

impl Rule for FlashVote {
    fn caveat(&self) -> Option<String> {
        Some("the weight of a voter whose balance has moved, which any fix changes".to_owned())
    }
}

impl Trigger for FlashVote {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let (world, voter) = (old.world, old.call.from);
        let balances: Vec<Gauge> = tokens(world).map(|token| Gauge::tokens(token, voter)).collect();
        // The snapshot is no older than the block before the record that is voted on was made.
        let mut held = vec![(0, Gauge::read_all(&balances, &mut world.evm.clone()))];
        let mut makers = Vec::new();
        relive(world, old.history, |past, trace, evm| {
            // A tally starts at zero, so the record is known by the nearest field that was set before it.
            let records = trace.changes.iter().filter(|it| it.address == world.target && it.slot.bit_len() > 32);
            let gaps = records.flat_map(|it| old.trace.accesses.iter().map(|read| read.slot.wrapping_sub(it.slot)));
            let gap = gaps.min().filter(|gap| gap.bit_len() <= 4 && !self.entries.include(world, &past.call));
            makers.extend(gap.map(|gap| (gap, past.block)));
            held.push((past.block, Gauge::read_all(&balances, evm)));
        });
        let made = makers.into_iter().min().map(|(_, block)| block);
        let since = held.iter().rposition(|(block, _)| made.is_some_and(|made| *block < made)).unwrap_or(0);
        let present = Gauge::read_all(&balances, &mut old.before);
        let has_moved = held[since..].iter().any(|(_, then)| *then != present);
        // A past balance cannot be asked for in the block that is still open.
        let latest = || old.history.iter().rfind(|past| past.call.to == world.target).map(|past| past.block);
        let is_same_block = made.or_else(latest) == Some(old.before.block.number);
        match (self.entries.entered(world, old.call, old.trace), has_moved, is_same_block) {
            (true, true, _) => vec![Allowed::Revert, Allowed::Declared],
            (true, false, true) => vec![Allowed::Revert],
            _ => Vec::new(),
        }
    }

    /// The same steps, with the weight of an earlier block.
    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        !old.trace.succeeded() && new.trace.transfers().next().is_none() || same_shape(old.trace, new.trace)
    }
}

impl Hazard for FlashVote {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let (world, attacker) = (hunt.world, hunt.attacker());
        let Some(entry) = hunt.pick(&self.entries.0) else { return Vec::new() };
        let mut endings = Vec::new();
        for token in tokens(world) {
            let lenders = world.actors.iter().filter(|actor| !world.is_attacker(actor.address));
            let lenders = lenders.map(|actor| (Gauge::tokens(token, actor.address).read(&mut hunt.evm), actor.address));
            let Some((amount, lender)) = lenders.max().filter(|(amount, _)| !amount.is_zero()) else { continue };
            let loan = Call::new(lender, token, transferCall { to: attacker, amount }.abi_encode()).after(24);
            let mark = hunt.evm.mark();
            loan.run(&mut hunt.evm);
            let (vote, _) = hunt.attempt(entry, Some(attacker));
            hunt.evm.rollback(mark);
            endings.push(vec![
                Call { warp: loan.warp + vote.warp, roll: loan.roll + vote.roll, ..loan },
                Call { warp: 0, roll: 0, ..vote },
            ]);
        }
        endings
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let (loan, earlier) = scene.history.split_last().filter(|(loan, _)| loan.block == evm.block.number)?;
        let lent = transferCall::abi_decode(&loan.call.data)
            .ok()
            .filter(|lent| lent.to == call.from && lent.amount > U256::ZERO)?;
        if !self.entries.include(world, call) || earlier.last().is_some_and(|past| past.block == loan.block) {
            return None;
        }
        let repayment =
            Call::new(call.from, loan.call.to, transferCall { to: loan.call.from, amount: lent.amount }.abi_encode());
        let books = |_: &mut salve_evm::Evm, trace: &Trace| -> Vec<Change> {
            trace.changes.iter().filter(|it| it.address == world.target).copied().collect()
        };
        let with_loan = trial(evm, &[call], books)?;
        // Tokens that the vote locks cannot go back in the same block.
        trial(evm, &[call, &repayment], |_, _| ())?;
        let without = trial(evm, &[&repayment, call], books).unwrap_or_default();
        let weighed = with_loan.into_iter().find(|change| !without.contains(change))?;
        let reading = Reading {
            gauge: Gauge::Slot { address: weighed.address, slot: weighed.slot },
            movement: Movement::Is(weighed.after),
        };
        let (who, function) = (account_name(world, call.from), function_name(world, call));
        let text = format!(
            "{function} counts {} tokens that {who} borrowed in the same block and can give back at once",
            lent.amount
        );
        Some(Harm { text, check: Check::succeeds_with(vec![reading]) })
    }
}
