//! Measures one block: what the books say after it, and whether a change in them is harm.

use std::collections::BTreeSet;

use alloy_primitives::Address;

use super::{
    AlertKind, Harm, HarmKind, Level, Watch,
    attribute::{Attribution, DUST, Inquiry},
    traffic::Traffic,
};
use crate::{
    Chain, Result,
    ledger::Reading,
    rpc::{Block, Log},
};

/// A block this small is replayed whenever the books move, which finds holders that leave no log.
const SMALL_BLOCK: usize = 16;

/// How one book moved in a block.
struct Movement {
    /// Growth of the shortfall, in whole units.
    growth: f64,
    assets: f64,
    /// Assets and known claims moved by different amounts.
    is_uneven: bool,
    /// The holders whose claims fell, or rose by more than interest would.
    moved: Vec<Address>,
    /// Some claim fell that is not a sender's.
    has_unasked_fall: bool,
}

impl Chain {
    pub(super) async fn read_books(&self, watch: &Watch, newcomers: &[Address], block: u64) -> Result<Vec<Reading>> {
        let mut readings = Vec::new();
        for (book, last) in watch.baseline.books.iter().zip(&watch.memory.readings) {
            readings.push(last.next(&self.rpc, book, newcomers, block).await?);
        }
        Ok(readings)
    }

    /// Returns the levels after the block, and how many transactions reached the contract that `traffic` lacks.
    pub(super) async fn measure(
        &self,
        watch: &mut Watch,
        block: &Block,
        logs: &[Log],
        traffic: &Traffic,
    ) -> Result<(Vec<Level>, u32)> {
        let (number, address) = (block.number, watch.before.address);
        let logged = || logs.iter().filter(|log| log.block_hash == block.hash).flat_map(Log::addresses);
        let mut after = self.read_books(watch, &[], number).await?;
        if traffic.succeeded().next().is_none() && after == watch.memory.readings {
            watch.memory.read_at = number;
            return Ok((watch.levels().to_vec(), 0));
        }

        // Both sides must count the same holders, or meeting a new one would look like a loss.
        let is_consecutive = watch.memory.read_at + 1 == number;
        let mut before = watch.memory.readings.clone();
        let named: BTreeSet<Address> =
            block.transactions.iter().flat_map(|sent| sent.accounts(address)).chain(logged()).collect();
        if is_consecutive {
            self.include(watch, [&mut before, &mut after], &Vec::from_iter(named), number).await?;
        }
        let movements = self.movements(watch, &before, &after, block);
        let is_suspect = movements.iter().any(|movement| movement.growth > DUST || movement.has_unasked_fall);
        let is_uneven = movements.iter().any(|movement| movement.is_uneven);
        let mut found = Attribution::default();
        if is_consecutive && (is_suspect || (is_uneven && block.transactions.len() <= SMALL_BLOCK)) {
            found = self.attribute(watch, block, traffic, &after, &movements).await?;
            self.include(watch, [&mut before, &mut after], &Vec::from_iter(found.holders.iter().copied()), number)
                .await?;
        }
        let levels = self.judge(watch, number, &self.movements(watch, &before, &after, block), &found);

        let (memory, operators) = (&mut watch.memory, &watch.baseline.operators);
        for call in traffic.successes().filter(|call| Some(call.hash) != memory.transaction) {
            // Salve's own record of the upgrade names the proxy, and does not call it.
            let reaches = call.to == Some(address) || logs.iter().any(|log| log.transaction_hash == call.hash);
            let is_operator = operators.contains(&call.from) || call.to.is_some_and(|to| operators.contains(&to));
            memory.operator_has_called |= reaches && is_operator;
            memory.passive.remove(&call.from);
        }
        memory.operator_has_called |= found.operator_called;
        after.iter_mut().for_each(|reading| reading.keep_largest(self.config.monitor.max_holders));
        let levels = levels
            .into_iter()
            .zip(&watch.baseline.books)
            .zip(&after)
            .map(|((level, book), reading)| level.moved_to(book, reading));
        let levels = levels.collect();
        (memory.readings, memory.read_at, memory.compared_at) = (after, number, None);
        let unlisted = found.callers.iter().filter(|hash| traffic.calls.iter().all(|call| call.hash != **hash));
        Ok((levels, unlisted.count() as u32))
    }

    async fn include(
        &self,
        watch: &Watch,
        [before, after]: [&mut Vec<Reading>; 2],
        accounts: &[Address],
        block: u64,
    ) -> Result<()> {
        for ((book, before), after) in watch.baseline.books.iter().zip(before).zip(after) {
            tokio::try_join!(
                before.include(&self.rpc, book, accounts, block - 1),
                after.include(&self.rpc, book, accounts, block)
            )?;
        }
        Ok(())
    }

    fn movements(&self, watch: &Watch, before: &[Reading], after: &[Reading], block: &Block) -> Vec<Movement> {
        let movement = |(index, (before, after)): (usize, (&Reading, &Reading))| {
            let (book, threshold) =
                (&watch.baseline.books[index], watch.baseline.threshold(index, &self.config.monitor));
            let holders: BTreeSet<&Address> = before.claims.keys().chain(after.claims.keys()).collect();
            let changes: Vec<(Address, f64)> = holders
                .into_iter()
                .map(|holder| (*holder, book.change(before.claim_of(holder), after.claim_of(holder))))
                .collect();
            let is_sender = |holder: &Address| block.transactions.iter().any(|sent| sent.from == *holder);
            let assets = book.change(before.assets, after.assets);
            Movement {
                growth: book.change(before.shortfall(), after.shortfall()),
                assets,
                is_uneven: book.has_claims()
                    && (changes.iter().map(|(_, change)| change).sum::<f64>() - assets).abs() > DUST,
                has_unasked_fall: changes.iter().any(|(holder, change)| *change < -DUST && !is_sender(holder)),
                moved: changes
                    .iter()
                    .filter(|(_, change)| *change < -DUST || *change > threshold)
                    .map(|(holder, _)| *holder)
                    .collect(),
            }
        };
        before.iter().zip(after).enumerate().map(movement).collect()
    }

    /// Tries the transactions that are known to reach the contract first, since a whole block takes many requests.
    async fn attribute(
        &self,
        watch: &Watch,
        block: &Block,
        traffic: &Traffic,
        after: &[Reading],
        movements: &[Movement],
    ) -> Result<Attribution> {
        let observed = after.iter().cloned().zip(movements.iter().map(|movement| movement.moved.clone())).collect();
        let whole =
            Inquiry { before: watch.before.clone(), baseline: watch.baseline.clone(), block: block.clone(), observed };
        if block.transactions.len() > SMALL_BLOCK {
            let mut part = whole.clone();
            part.block.transactions.retain(|sent| traffic.succeeded().any(|hash| hash == sent.hash));
            let found = self.simulate(block.number - 1, move |evm| part.run(evm)).await?;
            if found.is_faithful {
                return Ok(found);
            }
        }
        self.simulate(block.number - 1, move |evm| whole.run(evm)).await
    }

    /// Adds the block's losses to each book's running figures, and records harm where one is past its threshold.
    fn judge(&self, watch: &mut Watch, block: u64, movements: &[Movement], found: &Attribution) -> Vec<Level> {
        let mut levels = watch.levels().to_vec();
        for (index, (level, movement)) in levels.iter_mut().zip(movements).enumerate() {
            let (name, threshold) =
                (watch.baseline.books[index].name(), watch.baseline.threshold(index, &self.config.monitor));
            let damage = found.damage.get(index).copied().filter(|_| found.is_faithful).unwrap_or_default();
            let harm = |kind, message| Harm {
                kind,
                block,
                message,
                transactions: found.culprits.clone(),
                previous_misbehaves: found.previous_misbehaves,
            };

            let lost = damage.gap.clamp(0.0, movement.growth.max(0.0));
            let unattributed = movement.growth - lost;
            if unattributed >= 0.0 {
                level.excused += unattributed;
            } else {
                // What comes back from a strategy must not offset a later theft.
                let returned = level.excused.min(-unattributed);
                level.excused -= returned;
                level.lost += unattributed + returned;
            }
            level.lost += lost;
            level.seized += damage.seized;

            if lost > DUST && level.lost > threshold {
                watch.suffer(harm(
                    HarmKind::Shortfall,
                    format!("assets fell below recorded claims by {} {name}", level.lost),
                ));
            } else if damage.seized > DUST && level.seized > threshold {
                watch.suffer(harm(
                    HarmKind::Seizure,
                    format!("holders lost claims to {} {name} without their consent", level.seized),
                ));
            } else if unattributed > threshold && !found.is_faithful && movement.assets < 0.0 {
                let message =
                    format!("assets fell below recorded claims by {unattributed} {name}, and salve cannot tell how");
                watch.suffer(harm(HarmKind::Unexplained, message));
            } else if unattributed > threshold {
                let message = format!(
                    "claims exceed assets by {unattributed} {name} more in block {block}, by a loan, a credit, a payment to a payee, or time"
                );
                watch.alert(block, AlertKind::Notice, message);
            } else if damage.removed > threshold {
                let message = format!("claims to {} {name} went to an operator in block {block}", damage.removed);
                watch.alert(block, AlertKind::Notice, message);
            } else if movement.has_unasked_fall && !found.is_faithful {
                watch.alert(
                    block,
                    AlertKind::Notice,
                    format!("claims to {name} fell in block {block}, and salve cannot tell how"),
                );
            }
        }
        levels
    }
}
