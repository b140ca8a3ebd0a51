//! The watch after an upgrade, and what the knowledge base learns from its end.

use std::{convert::Infallible, future, ops::ControlFlow};

use salve_chain::{Chain, Plan, Recovered, Upgraded, Watch, WatchEnd};
use salve_core::{Event, Phase, Stage};
use salve_kb::{Lesson, Outcome};
use serde_json::json;
use tokio::{task::block_in_place, time::sleep};

use super::{Engine, Result};
use crate::{
    RecoveryKind, Status,
    store::{
        Durability,
        parts::{ANALYSIS, REWARDS, UPGRADED, WATCH},
    },
};

impl Engine {
    /// `Continue` means that a reorg has dropped the upgrade, which is due again.
    pub(super) async fn watch(
        &self,
        id: &str,
        chain: &Chain,
        plan: &Plan,
        upgraded: &Upgraded,
    ) -> Result<ControlFlow<()>> {
        let mut watch = match self.store().get(id, WATCH)? {
            Some(watch) => watch,
            None => {
                let watch = chain.begin_watch(plan, upgraded).await?;
                let message = format!("upgraded to {} in block {}; watching", upgraded.implementation, upgraded.block);
                self.commit(id, |change| {
                    change.put(WATCH, &watch)?;
                    change.advance(Status::Monitoring, Event::new(Stage::Monitor, Phase::Progress, message))
                })?;
                watch
            }
        };
        // A lost checkpoint only means that some blocks are read twice.
        let save = |watch: &Watch| {
            if let Err(error) = self.store().change(id, Durability::Buffered, |change| change.put(WATCH, watch)) {
                tracing::error!(pipeline = id, %error, "cannot save the watch");
            }
        };
        let events = self.store().sink(id);
        let end = tokio::select! {
            end = Box::pin(chain.watch(&mut watch, &save, &events)) => end?,
            never = self.mine(chain) => match never {},
        };
        save(&watch);

        let harm = watch.harm.as_ref().map_or_else(|| "by another sender".to_owned(), |harm| harm.message.clone());
        match end {
            WatchEnd::Clean => {
                self.unpaused(id).await?;
                let _turn = self.turn(id).await;
                if !self.summary(id)?.status.is_finished() {
                    self.reward(id, Outcome::CleanWatch)?;
                    let (blocks, seen) = (watch.blocks_read(), watch.transactions_seen);
                    let message = format!("no harm in {blocks} blocks, with {seen} transactions seen");
                    let status = self.require(id, ANALYSIS)?.report.status.into();
                    self.conclude(id, status, Event::new(Stage::Monitor, Phase::Finished, message))?;
                }
            }
            WatchEnd::RolledBack | WatchEnd::Frozen => {
                let (kind, status) = match end {
                    WatchEnd::Frozen => (RecoveryKind::Freeze, Status::Frozen),
                    _ => (RecoveryKind::Rollback, Status::RolledBack),
                };
                let recovered = match watch.recovered {
                    Some(recovered) => recovered,
                    None => {
                        // If it is this pipeline's own order that has landed, the order tells of it.
                        let _ = self.attempt_order(id).await;
                        let implementation = chain.inspect(plan.upgrade.proxy.address).await?.implementation;
                        Recovered {
                            implementation,
                            paused: implementation == upgraded.implementation,
                            transaction: None,
                        }
                    }
                };
                let _turn = self.turn(id).await;
                if !self.summary(id)?.status.is_finished() {
                    // A freeze says nothing of the patch unless it answers harm that the old code does not share.
                    if kind == RecoveryKind::Rollback || watch.harm.is_some_and(|harm| !harm.previous_misbehaves) {
                        self.reward(id, Outcome::RolledBack)?;
                    }
                    self.record_recovery(id, kind, Vec::new(), harm, recovered, status)?;
                }
            }
            WatchEnd::Harmed => {
                self.fail(id, &format!("{harm}. The upgrade is live: freeze the contract, or force a rollback"))?;
            }
            WatchEnd::Superseded => {
                // It may be this pipeline's own order that has landed.
                let _ = self.attempt_order(id).await;
                self.fail(id, "someone upgraded the proxy during the watch; run `salve watch` for the new code")?;
            }
            WatchEnd::Dropped => {
                let event = Event::new(Stage::Upgrade, Phase::Started, "a reorg dropped the upgrade; making it again");
                self.commit(id, |change| {
                    change.remove(WATCH)?;
                    change.remove(UPGRADED)?;
                    change.advance(Status::Running, event)
                })?;
                return Ok(ControlFlow::Continue(()));
            }
        }
        Ok(ControlFlow::Break(()))
    }

    /// A local node mines only when it has a transaction, so a watch on it would never end.
    async fn mine(&self, chain: &Chain) -> Infallible {
        let Some(every) = self.options.mine_every.filter(|_| chain.network().local) else {
            return future::pending().await;
        };
        loop {
            sleep(every).await;
            // The watch itself reports a node that is away.
            let _ = chain.request("evm_mine", json!([])).await;
        }
    }

    /// Tells the knowledge base how the deployed patch did. Its failure does not hold up the pipeline.
    pub(super) fn reward(&self, id: &str, outcome: Outcome) -> Result<()> {
        let report = self.require(id, ANALYSIS)?.report;
        let Some(candidate) = report.chosen_candidate() else { return Ok(()) };
        let closed = candidate.closes.iter().filter_map(|index| report.findings.get(*index));
        let Some(class) = closed.max_by_key(|finding| finding.severity).map(|worst| worst.class) else { return Ok(()) };
        match block_in_place(|| {
            self.kb().record(&Lesson { outcome, candidate, class }).and_then(|()| self.kb().rewards())
        }) {
            Ok(mut rewards) => {
                rewards.retain(|strategy, _| candidate.strategies.contains(strategy));
                self.commit(id, |change| change.put(REWARDS, &rewards))
            }
            Err(error) => {
                tracing::warn!(pipeline = id, %error, "the knowledge base did not learn this outcome");
                Ok(())
            }
        }
    }
}
