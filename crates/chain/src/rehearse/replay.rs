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
    rpc::Block,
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
        let Some(start) = recent.first().and_then(|block| block.number.checked_sub(1)) else {
            report.notes.push("there are no recent transactions to replay".into());
            return Ok(());
        };
        match self.simulate(start, move |evm| script.replay(evm, &recent)).await {
            Ok(found) => {
                report.checks.extend(found.checks);
                report.notes.extend(found.notes);
                report.unexplained = found.unexplained;
            }
            Err(ChainError::Rejected { .. }) => {
                report.notes.push("the node has no state to replay recent transactions on".into())
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Script {
    /// Each transaction starts from the state that the old code has built up to it, upgraded afresh.
    fn replay(&self, old: &mut Evm, recent: &[Block]) -> Rehearsal {
        let (mut report, mut alike, mut skipped) = (Rehearsal::default(), 0, 0);
        for (block, transaction) in
            recent.iter().flat_map(|block| block.transactions.iter().map(move |sent| (block, sent)))
        {
            old.enter(block);
            old.commit();
            let (mut before, upgraded) = (old.clone(), self.upgraded(old));
            let was = old.replay(transaction);
            let (Ok((mut new, _)), true) = (upgraded, was.succeeded()) else {
                skipped += 1;
                continue;
            };
            let is = new.replay(transaction);
            let hash = transaction.hash;
            if is.succeeded() && outcome(&was) == outcome(&is) {
                alike += 1;
                continue;
            }
            let how = if is.succeeded() { "it has another outcome".into() } else { abi::revert_text(&is.output) };
            if self.explains(&mut before, old, &was) {
                report.notes.push(format!(
                    "the recent transaction {hash} used the bug or the patched function; on the new code {how}"
                ));
            } else {
                report
                    .unexplained
                    .push(format!("the recent transaction {hash} worked on the live code; on the new code {how}"));
            }
        }
        report.checks.push(format!("{alike} recent transactions have the same outcome on both versions"));
        report.notes.extend((skipped > 0).then(|| format!("{skipped} recent transactions could not be replayed")));
        report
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
