//! Replays the contract's recent real transactions on both versions.
//!
//! A difference never fails the rehearsal: the attack itself is one, and an attacker must not be able to block the fix.

use std::sync::Arc;

use salve_core::Class;
use salve_evm::{Evm, Trace};

use super::{Rehearsal, checks::Script};
use crate::{
    Chain, ChainError, Result, abi,
    fork::Calls,
    ledger::{Effect, entering_calls},
    rpc::{Block, Transaction},
};

impl Chain {
    pub(super) async fn replay_recent(
        &self,
        script: Arc<Script>,
        mut recent: Vec<Block>,
        report: &mut Rehearsal,
    ) -> Result<()> {
        let proxy = &script.upgrade.proxy;
        if let Some(first) = recent.first()
            && let Some(log) = self.last_upgrade(proxy, first.number, proxy.block).await?
        {
            recent.retain(|block| block.number > log.block_number);
        }
        let (mut alike, mut skipped) = (0, 0);
        for block in recent.into_iter().filter(|block| block.number > 0) {
            let (script, count) = (script.clone(), block.transactions.len());
            let outcomes = match self.simulate(block.number - 1, move |evm| script.replay(evm, &block)).await {
                // The node has pruned that state.
                Err(ChainError::Rejected { .. }) => vec![Replayed::Skipped; count],
                outcomes => outcomes?,
            };
            for outcome in outcomes {
                match outcome {
                    Replayed::Alike => alike += 1,
                    Replayed::Skipped => skipped += 1,
                    Replayed::Explained(text) => report.notes.push(text),
                    Replayed::Unexplained(text) => report.unexplained.push(text),
                }
            }
        }
        match alike {
            0 => report.notes.push("no recent transaction confirms the patch".into()),
            _ => report.checks.push(format!("{alike} recent transactions have the same outcome on both versions")),
        }
        report.notes.extend((skipped > 0).then(|| format!("{skipped} recent transactions could not be replayed")));
        Ok(())
    }
}

#[derive(Clone)]
enum Replayed {
    Alike,
    Skipped,
    Explained(String),
    Unexplained(String),
}

impl Script {
    /// Each transaction starts from the state that the old code has built up to it, upgraded afresh.
    fn replay(&self, old: &mut Evm, block: &Block) -> Vec<Replayed> {
        old.enter(block);
        let replay = |transaction: &Transaction| {
            let (mut before, upgraded) = (old.clone(), self.upgraded(old));
            let was = old.replay(transaction);
            let (Ok((mut new, _)), true) = (upgraded, was.succeeded()) else { return Replayed::Skipped };
            let is = new.replay(transaction);
            if is.succeeded() && outcome(&was) == outcome(&is) {
                return Replayed::Alike;
            }
            let how = if is.succeeded() { "it has another outcome".into() } else { abi::revert_text(&is.output) };
            let name = format!("the recent transaction {}", transaction.hash);
            if self.explains(&mut before, old, &was) {
                Replayed::Explained(format!("{name} used the bug or the patched function; on the new code {how}"))
            } else {
                Replayed::Unexplained(format!("{name} worked on the live code; on the new code {how}"))
            }
        };
        block.transactions.iter().map(replay).collect()
    }

    /// Whether the transaction did on the old code what the patch is there to stop.
    fn explains(&self, before: &mut Evm, after: &mut Evm, trace: &Trace) -> bool {
        let (address, abi) = (self.upgrade.proxy.address, &self.upgrade.release.old.artifact.abi);
        let called = |name: &str| {
            let name = name.split('(').next().unwrap_or(name);
            let overloads = abi.function(name).map(Vec::as_slice).unwrap_or_default();
            entering_calls(trace, address)
                .any(|frame| overloads.iter().any(|it| Some(it.selector().0) == frame.selector()))
        };
        let mut took_assets =
            |book| Effect::measure(book, before, after, trace, &[]).is_some_and(|effect| effect.gap > 0.0);
        self.books.iter().any(|(book, _)| book.has_claims() && took_assets(book))
            || self.upgrade.closed().any(|finding| match finding.class {
                Class::Reentrancy => trace.reentries(address).next().is_some(),
                _ => called(&finding.function),
            })
    }
}

/// What the outside sees of a transaction. Logs are sorted, since a fix may emit them in another order.
fn outcome(trace: &Trace) -> impl PartialEq {
    let mut logs: Vec<_> = trace.logs.iter().map(|log| (log.address, log.data.topics(), &log.data.data)).collect();
    logs.sort_unstable();
    let transfers: Vec<_> = trace.transfers().map(|frame| (frame.from, frame.to, frame.value)).collect();
    (&trace.output, logs, transfers)
}
