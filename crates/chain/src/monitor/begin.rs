//! Starts a watch: of an upgrade that salve made, or of anyone's.

use alloy_primitives::{Address, B256};

use super::{AlertKind, Baseline, Level, Watch, state::Memory};
use crate::{
    Action, Book, Chain, ChainError, Plan, Proxy, Result, Subject, Upgraded, fork::address_of, ledger::Reading,
    rehearse::recovery_text, rpc::Filter,
};

/// What `salve watch` watches.
#[derive(Clone, Debug, PartialEq)]
pub struct Watched {
    /// The proxy just before the upgrade; or as it is, if there was no recent upgrade.
    pub before: Proxy,
    pub implementation: Address,
    pub transaction: Option<B256>,
    /// `before`'s source matched, and has no high or witnessed finding. False until the caller shows that.
    pub previous_is_clean: bool,
    /// Signatures of functions that the upgrade is meant to change.
    pub allow_change: Vec<String>,
}

impl Chain {
    /// The upgrade within the last watch's length of blocks, if there was one.
    pub async fn find_watched(&self, address: Address) -> Result<Watched> {
        let now = self.inspect(address).await?;
        let (implementation, since) = (now.implementation, now.block.saturating_sub(self.config.monitor.blocks));
        let mut watched = Watched {
            before: now,
            implementation,
            transaction: None,
            previous_is_clean: false,
            allow_change: Vec::new(),
        };
        let log = self.last_upgrade(&watched.before, since, watched.before.block).await?;
        let log =
            log.filter(|log| log.topics.get(1).and_then(|topic| address_of((*topic).into())) == Some(implementation));
        if let Some(log) = log.filter(|log| log.block_number > 0) {
            match self.inspect_at(address, log.block_number - 1).await {
                // That log was the proxy's creation.
                Err(ChainError::NoCode(_)) => {}
                before => (watched.before, watched.transaction) = (before?, Some(log.transaction_hash)),
            }
        }
        Ok(watched)
    }

    /// Sends nothing. Off a local chain, a recovery needs the approval in [`Watch::unapproved`], or a policy.
    pub async fn begin_watching(&self, job: &str, watched: &Watched) -> Result<Watch> {
        let Watched { before, implementation, transaction, .. } = watched;
        let is_clean =
            watched.previous_is_clean && before.frozen_from.is_none() && before.implementation != *implementation;
        let survey = self.survey(before, &watched.allow_change).await?;
        let memory = Memory { transaction: *transaction, readings: survey.readings, ..Default::default() };
        let mut watch = self.new_watch(job, before, *implementation, survey.baseline, is_clean, memory).await?;
        if !self.network.local && !self.config.contract(before.address).unattended {
            watch.memory.unapproved = Some(subject(&watch));
        }
        Ok(watch)
    }

    pub async fn begin_watch(&self, plan: &Plan, upgraded: &Upgraded) -> Result<Watch> {
        let (planned, mut baseline) = (&plan.upgrade.proxy, plan.baseline.clone());
        let before = Proxy { block: upgraded.block - 1, ..planned.clone() };
        // Approvals and timelocks take time, in which holders come and go.
        let logs = if before.block > planned.block {
            self.rpc.log_history(&Filter::of(before.address), before.block).await?
        } else {
            Vec::new()
        };
        let mut newcomers: Vec<Address> =
            logs.iter().filter(|log| log.block_number > planned.block).flat_map(|log| log.addresses()).collect();
        newcomers.sort_unstable();
        newcomers.dedup();
        let mut readings: Vec<Reading> = plan.readings.clone();
        for (book, reading) in baseline.books.iter().zip(&mut readings) {
            match reading.next(&self.rpc, book, &newcomers, before.block).await {
                // After a long stop the node has pruned that state, and the rehearsal's figures must do.
                Err(ChainError::Rejected { .. }) => break,
                next => (*reading, baseline.block) = (next?, before.block),
            }
        }
        baseline.levels =
            baseline.books.iter().zip(&readings).map(|(book, reading)| Level::of(book, reading)).collect();

        let (transaction, refusals_intended) = (Some(upgraded.transaction), plan.upgrade.intends_refusals());
        let memory = Memory { transaction, readings, refusals_intended, ..Default::default() };
        let mut watch = self
            .new_watch(&plan.upgrade.job, &before, upgraded.implementation, baseline, plan.rolls_back(), memory)
            .await?;
        // A Safe's owners approved the upgrade, but nothing that salve's own key might send after it.
        let was_safe_alone = planned.authority()?.is_dual() && plan.by_factory && !self.needs_approval(plan, true);
        if was_safe_alone && self.needs_approval(plan, false) {
            watch.memory.unapproved = Some(subject(&watch));
        }
        Ok(watch)
    }

    async fn new_watch(
        &self,
        job: &str,
        before: &Proxy,
        implementation: Address,
        baseline: Baseline,
        previous_is_clean: bool,
        mut memory: Memory,
    ) -> Result<Watch> {
        memory.read_at = baseline.block;
        memory.passive = memory.readings.iter().flat_map(|reading| reading.claims.keys().copied()).collect();
        let mut watch = Watch {
            job: job.into(),
            before: Proxy { code: Default::default(), ..before.clone() },
            implementation,
            first_block: before.block + 1,
            blocks: self.config.monitor.blocks,
            previous_is_clean,
            baseline,
            samples: Vec::new(),
            alerts: Vec::new(),
            harm: None,
            handover: None,
            recovered: None,
            transactions_seen: 0,
            memory,
        };
        watch.memory.broken_from_start = match self.breakages(&watch, before.block, self.rpc.head().await?).await {
            Err(ChainError::Rejected { .. }) => Vec::new(),
            breakages => breakages?.into_iter().filter_map(|breakage| breakage.harm).collect(),
        };
        if !watch.baseline.books.iter().any(Book::has_claims) {
            let message = format!(
                "salve found no claims in {0}, so it can raise signals but not measure harm; name them in `claims` \
                 under [contracts.\"{0}\"]",
                before.address
            );
            watch.alert(watch.first_block, AlertKind::Notice, message);
        }
        Ok(watch)
    }

    /// The watch that `salve watch` last saved for `job`.
    pub fn saved_watch(&self, job: &str) -> Result<Option<Watch>> {
        self.journal.note(&format!("watch of {job}"))
    }

    pub fn save_watch(&self, watch: &Watch) -> Result<()> {
        self.journal.set_note(&format!("watch of {}", watch.job), watch)
    }
}

fn subject(watch: &Watch) -> Subject {
    let target = watch.previous_is_clean.then_some(watch.before.implementation);
    Subject {
        implementation: watch.implementation,
        target: target.unwrap_or_default(),
        recovery: recovery_text(target),
        ..Subject::control(&watch.job, Action::Watch, watch.before.address)
    }
}
