//! Follows the blocks after an upgrade. Signals alert; only measured harm brings a rollback or a freeze.

mod attribute;
mod baseline;
mod begin;
mod compare;
mod measure;
mod scan;
mod signals;
mod state;
mod traffic;

use std::time::Duration;

use salve_core::{Event, Events, Phase, Stage};

pub use self::{
    baseline::Baseline,
    begin::Watched,
    state::{Alert, AlertKind, Harm, HarmKind, Level, Sample, Watch, WatchEnd},
};
pub(crate) use self::{baseline::Survey, compare::Trial};
use crate::{
    Chain, ChainError, Order, Remedy, Result, Step,
    remedy::{Mandate, PauseTest},
    send::Errand,
};

/// Honest calls are compared at least this often, and after every block that changes the books.
const COMPARE_EVERY: u64 = 10;
/// A recovery that waits for others is prepared afresh this often.
const PREPARE_EVERY: u64 = 10;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Failures in a row before the node counts as away: one may be a block that it is still importing.
const PATIENCE: u32 = 3;

/// Where a watch's progress goes.
#[derive(Clone, Copy)]
struct Outlet<'a> {
    save: &'a (dyn Fn(&Watch) + Sync),
    events: &'a Events,
}

impl Outlet<'_> {
    /// Replaces the watch with a later state of it.
    fn commit(self, watch: &mut Watch, next: Watch) {
        let (known_alerts, known_blocks) = (watch.alerts.len(), watch.blocks_read());
        *watch = next;
        (self.save)(watch);
        watch.alerts[known_alerts..].iter().for_each(|alert| self.announce(watch, alert));
        let (read, seen) = (watch.blocks_read(), watch.transactions_seen);
        if read / 25 > known_blocks / 25 {
            let event =
                Event::new(Stage::Monitor, Phase::Progress, format!("{read} blocks and {seen} transactions seen"));
            self.events.emit(event.with("blocks", read).with("transactions", seen));
        }
    }

    fn announce(self, watch: &Watch, alert: &Alert) {
        let event = Event::new(Stage::Monitor, Phase::Alert, &alert.message)
            .with("kind", alert.kind)
            .with("block", alert.block);
        self.events.emit(if alert.kind == AlertKind::Recovery {
            event.with("handover", &watch.handover)
        } else {
            event
        });
    }
}

impl Chain {
    /// Watches until the watch ends, calling `save` whenever it has moved on. It waits out a node that is away and
    /// then reads every block that it missed. To stop it, drop the future.
    pub async fn watch(&self, watch: &mut Watch, save: &(dyn Fn(&Watch) + Sync), events: &Events) -> Result<WatchEnd> {
        let (outlet, address) = (Outlet { save, events }, watch.before.address);
        let message = format!("watching {address} from block {}", watch.next_block());
        events.emit(Event::new(Stage::Monitor, Phase::Started, message).with("blocks", watch.blocks));
        if watch.samples.is_empty() {
            watch.alerts.iter().for_each(|alert| outlet.announce(watch, alert));
        }
        let mut failures = 0;
        let end = loop {
            match self.advance(watch, outlet).await {
                Ok(Some(end)) => break end,
                Ok(None) => {
                    if std::mem::take(&mut failures) >= PATIENCE {
                        events.say(Stage::Monitor, Phase::Progress, "the node answers again");
                    }
                }
                Err(error @ (ChainError::Journal(_) | ChainError::NetworkChanged | ChainError::Simulation(_))) => {
                    return Err(error);
                }
                Err(error) => {
                    failures += 1;
                    if failures == PATIENCE {
                        let next = watch.next_block();
                        events.say(Stage::Monitor, Phase::Alert, format!("the watch waits at block {next}: {error}"));
                    }
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        };
        let outcome = match end {
            WatchEnd::Clean => "no harm was measured",
            WatchEnd::RolledBack => "the proxy is rolled back",
            WatchEnd::Frozen => "the proxy is frozen",
            WatchEnd::Harmed => "the harm stands, and a person must act",
            WatchEnd::Superseded => "the proxy was upgraded again",
            WatchEnd::Dropped => "a reorg took the upgrade out of its block",
        };
        let (blocks, seen) = (watch.blocks_read(), watch.transactions_seen);
        let phase = if matches!(end, WatchEnd::Harmed | WatchEnd::Dropped) { Phase::Alert } else { Phase::Finished };
        let event =
            Event::new(Stage::Monitor, phase, format!("{outcome}, after {blocks} blocks and {seen} transactions"));
        events.emit(event.with("end", end).with("blocks", blocks).with("transactions", seen));
        Ok(end)
    }

    /// Does one piece of work on a copy of the watch, so that a failure halfway leaves the watch as it was.
    async fn advance(&self, watch: &mut Watch, outlet: Outlet<'_>) -> Result<Option<WatchEnd>> {
        let latest = self.rpc.latest().await?;
        let (head, last) = (latest.number, watch.samples.last());
        let is_due = watch.memory.compared_at.is_none_or(|block| head >= block + COMPARE_EVERY);
        let is_to_recover =
            watch.remedy().is_some() && (head >= watch.memory.retry_at || self.is_newly_approved(watch)?);
        let is_current = last
            .map_or(head < watch.first_block && watch.memory.transaction.is_none(), |last| last.hash == latest.hash);
        // A node behind a load balancer can lag; a local one that has gone back has really done so.
        let is_lagging = !self.network.local && head + 1 < watch.next_block();
        let has_work = last.is_some() && (is_due || is_to_recover || self.is_complete(watch));
        if is_lagging || (is_current && !has_work) {
            self.rpc.tick().await;
            return Ok(None);
        }

        let mut next = watch.clone();
        let mut end = self.rewind(&mut next, head).await?;
        if end.is_none() && next.samples.is_empty() && head < next.first_block {
            end = Some(WatchEnd::Dropped);
        }
        if end.is_some() || next.samples.len() < watch.samples.len() {
            self.check_network().await?;
        } else if is_to_recover {
            end = self.recover(&mut next, head, outlet.events).await?;
            // On a fast chain a recovery that keeps failing is always due, and must not keep the blocks unread.
            if end.is_none() {
                outlet.commit(watch, next.clone());
                end = self.read_on(&mut next, head).await?;
            }
        } else {
            end = self.read_on(&mut next, head).await?;
        }
        outlet.commit(watch, next);
        if end.is_none() && watch.remedy().is_none() {
            self.tend(Errand { job: &watch.job, stage: Stage::Monitor, events: outlet.events }).await?;
        }
        Ok(end)
    }

    async fn read_on(&self, watch: &mut Watch, head: u64) -> Result<Option<WatchEnd>> {
        if self.is_complete(watch) && watch.memory.compared_at >= Some(watch.next_block() - 1) {
            let by_harm = if watch.harm.is_some() { WatchEnd::Harmed } else { WatchEnd::Clean };
            return Ok(Some(self.ending(watch, head).await?.unwrap_or(by_harm)));
        }
        if watch.next_block() <= head
            && !self.is_complete(watch)
            && let Some(end) = self.scan(watch, head).await?
        {
            return Ok(Some(end));
        }
        let is_due = watch.memory.compared_at.is_none_or(|block| head >= block + COMPARE_EVERY);
        let has_lost = watch.harm.as_ref().is_some_and(|harm| harm.kind > HarmKind::Withdrawal);
        if has_lost {
            watch.memory.compared_at = Some(head);
        } else if self.is_complete(watch) || (is_due && watch.next_block() > head) {
            if let Some(end) = self.ending(watch, head).await? {
                return Ok(Some(end));
            }
            self.compare_honest_calls(watch, head).await?;
        }
        // State is read by block number, so it holds only if those blocks are still the ones that were sampled.
        match watch.samples.last() {
            Some(last) if self.rpc.header(last.block).await?.hash != last.hash => {
                Err(ChainError::MissingBlock(last.block))
            }
            _ => Ok(None),
        }
    }

    fn is_newly_approved(&self, watch: &Watch) -> Result<bool> {
        watch.unapproved().map_or(Ok(false), |subject| Ok(self.approval(subject)?.is_complete()))
    }

    async fn recover(&self, watch: &mut Watch, head: u64, events: &Events) -> Result<Option<WatchEnd>> {
        let (Some(action), Some(harm)) = (watch.remedy(), watch.harm.clone()) else { return Ok(None) };
        let approved = if self.is_newly_approved(watch)? { watch.memory.unapproved.take() } else { None };
        let mandate = if watch.unapproved().is_some() { Mandate::Withheld } else { Mandate::Granted };
        let mut test = None;
        if action == Remedy::Freeze && !harm.transactions.is_empty() {
            let mut block = self.rpc.block(harm.block).await?;
            block.transactions.retain(|sent| harm.transactions.contains(&sent.hash));
            test = Some(PauseTest { block, books: watch.baseline.books.clone() });
        }
        let order =
            Order { job: watch.job.clone(), proxy: watch.before.address, expected: watch.implementation, action };
        let (name, outcome) = (action.name(), self.remedy(&order, mandate, test, events).await);
        if let (Some(subject), false) = (approved, outcome.as_ref().is_err_and(ChainError::is_transient)) {
            self.close(&subject)?;
        }
        watch.memory.retry_at = head + PREPARE_EVERY;
        let message = match outcome {
            Ok(Step::Done(recovered)) => {
                (watch.recovered, watch.handover) = (Some(recovered), None);
                return Ok(Some(if action == Remedy::Freeze { WatchEnd::Frozen } else { WatchEnd::RolledBack }));
            }
            Ok(Step::Waiting(handover)) => {
                let summary = &watch.handover.insert(handover).summary;
                format!("{summary}; the transactions are ready")
            }
            Ok(Step::NeedsApproval(_)) => format!("the {name} needs two approvers"),
            // The blocks will say to what.
            Err(ChainError::ImplementationChanged { .. }) => return Ok(None),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                watch.memory.retry_at = head + 1;
                format!("no {name} was made, and a person must act: {error}")
            }
        };
        watch.alert(head, AlertKind::Recovery, message);
        Ok(None)
    }
}
