//! A rollback, freeze or unfreeze that two approvers have signed. It is stored before it is sent, and followed until
//! it lands, across restarts too.

use alloy_primitives::Address;
use salve_chain::{Chain, Order, Recovered, Remedy, Step};
use salve_core::{Event, Phase, Stage};
use salve_kb::Outcome;
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::sleep};

use super::{Engine, Result, conflict, may_pass};
use crate::{
    PipelineError, Recovery, RecoveryKind, Status,
    store::{
        now,
        parts::{HANDOVER, ORDER, ORDER_HANDOVER, RECOVERIES, UPGRADED},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PendingOrder {
    pub(super) order: Order,
    pub(super) ordered_by: Vec<String>,
}

impl Engine {
    /// What the approvers are asked to sign. `to` is an unfreeze's named implementation.
    pub(super) async fn order(
        &self,
        id: &str,
        chain: &Chain,
        kind: RecoveryKind,
        to: Option<Address>,
    ) -> Result<Order> {
        let summary = self.summary(id)?;
        let proxy = summary.contract_address.ok_or_else(|| conflict("this pipeline has no contract address"))?;
        let recoveries = self.store().get(id, RECOVERIES)?.unwrap_or_default();
        let (expected, action) = match kind {
            RecoveryKind::Rollback => {
                let upgraded = self.store().get(id, UPGRADED)?;
                let upgraded = upgraded.ok_or_else(|| conflict("this pipeline has made no upgrade to roll back"))?;
                if summary.status == Status::RolledBack {
                    return Err(conflict("this pipeline's upgrade has been rolled back already"));
                }
                let expected = recoveries.last().map_or(upgraded.implementation, |last| last.result.implementation);
                (expected, Remedy::Rollback { to: upgraded.previous })
            }
            RecoveryKind::Freeze => (chain.inspect(proxy).await?.implementation, Remedy::Freeze),
            RecoveryKind::Unfreeze if summary.status != Status::Frozen => {
                return Err(conflict("this pipeline has not frozen its contract"));
            }
            RecoveryKind::Unfreeze => {
                let live = chain.inspect(proxy).await?;
                (live.implementation, Remedy::Unfreeze { to: to.or(live.frozen_from).unwrap_or(live.implementation) })
            }
        };
        // Numbered, so that neither the journal nor a signature takes a second freeze for the first.
        Ok(Order { job: format!("{id}/{}", recoveries.len() + 1), proxy, expected, action })
    }

    /// Keeps at the stored order until it lands or fails. The receiver hears how the first attempt went.
    pub(super) fn follow_order(&self, id: &str) -> oneshot::Receiver<Result<bool>> {
        let (engine, id) = (self.clone(), id.to_owned());
        let (first, heard) = oneshot::channel();
        self.spawn(async move {
            let mut first = Some(first);
            loop {
                let outcome = engine.attempt_order(&id).await;
                let is_open = matches!(outcome, Ok(false));
                if let Some(first) = first.take() {
                    // The request may have stopped waiting.
                    let _ = first.send(outcome);
                }
                if !is_open {
                    return;
                }
                let is_handed_over = matches!(engine.store().get(&id, ORDER_HANDOVER), Ok(Some(_)));
                sleep(engine.poll_interval(is_handed_over)).await;
            }
        });
        heard
    }

    /// Says whether no order is left. One that cannot work is dropped, with an alert.
    pub(super) async fn attempt_order(&self, id: &str) -> Result<bool> {
        let _turn = self.turn(id).await;
        let Some(PendingOrder { order, ordered_by }) = self.store().get(id, ORDER)? else { return Ok(true) };
        let chain = self.chain_of(id)?;
        let has_gone_out = || -> Result<bool> {
            Ok(!chain.transactions(&order.job)?.is_empty() || self.store().get(id, ORDER_HANDOVER)?.is_some())
        };
        let error = match Box::pin(chain.carry_out(&order, &self.store().sink(id))).await {
            Ok(Step::Done(recovered)) => {
                let reason = format!("ordered by {}", ordered_by.join(" and "));
                let (kind, status) = self.outcome_of(id, &order.action)?;
                if kind == RecoveryKind::Rollback {
                    self.reward(id, Outcome::RolledBack)?;
                }
                self.record_recovery(id, kind, ordered_by, reason, recovered, status)?;
                return Ok(true);
            }
            Ok(Step::Waiting(handover)) => {
                if self.store().get(id, ORDER_HANDOVER)?.as_ref() != Some(&handover) {
                    let message = "the order is prepared, and waits for the proxy's authority to run it";
                    self.commit(id, |change| {
                        change.put(ORDER_HANDOVER, &handover)?;
                        change.event(Event::new(Stage::Recover, Phase::Alert, message))
                    })?;
                }
                return Ok(false);
            }
            Ok(Step::NeedsApproval(_)) => PipelineError::NotApproved("the approval has expired; sign again".into()),
            Err(error) if error.is_transient() || (may_pass(&error) && has_gone_out()?) => return Ok(false),
            Err(error) => error.into(),
        };
        // Or one approver could later fire it alone, on the other's old signature. It may be spent already.
        let _ = chain.spend(&order.subject());
        self.commit(id, |change| {
            change.remove(ORDER)?;
            change.remove(ORDER_HANDOVER)?;
            change.event(Event::new(Stage::Recover, Phase::Failed, format!("the order was not carried out: {error}")))
        })?;
        Err(error)
    }

    fn outcome_of(&self, id: &str, remedy: &Remedy) -> Result<(RecoveryKind, Status)> {
        Ok(match remedy {
            Remedy::Rollback { .. } => (RecoveryKind::Rollback, Status::RolledBack),
            Remedy::Freeze => (RecoveryKind::Freeze, Status::Frozen),
            Remedy::Unfreeze { to } => {
                let recoveries = self.store().get(id, RECOVERIES)?.unwrap_or_default();
                let before_freeze = recoveries.last().map(|freeze| freeze.previous_status);
                // Only a patch that had come through its watch gets its standing back.
                let status = match self.store().get(id, UPGRADED)? {
                    Some(upgraded) if upgraded.previous == *to => Status::RolledBack,
                    Some(upgraded) if upgraded.implementation == *to => before_freeze
                        .filter(|status| matches!(status, Status::Healed | Status::Partial))
                        .unwrap_or(Status::Unproven),
                    _ => Status::Unhealed,
                };
                (RecoveryKind::Unfreeze, status)
            }
        })
    }

    pub(super) fn record_recovery(
        &self,
        id: &str,
        kind: RecoveryKind,
        ordered_by: Vec<String>,
        reason: String,
        result: Recovered,
        status: Status,
    ) -> Result<()> {
        let done = match kind {
            RecoveryKind::Rollback => "rolled back",
            RecoveryKind::Freeze => "frozen",
            RecoveryKind::Unfreeze => "unfrozen",
        };
        let event = Event::new(Stage::Recover, Phase::Finished, format!("{done}: {reason}")).with("recovery", kind);
        self.release(id)?;
        self.commit(id, |change| {
            let mut recoveries = change.get(RECOVERIES)?.unwrap_or_default();
            recoveries.push(Recovery { kind, at: now(), ordered_by, reason, previous_status: change.status(), result });
            change.put(RECOVERIES, &recoveries)?;
            change.remove(ORDER)?;
            change.remove(ORDER_HANDOVER)?;
            change.remove(HANDOVER)?;
            change.overrule(status, event)
        })
    }
}
