//! Rolling back, freezing and unfreezing, by order or by the monitor.

mod freeze;
mod pause;

use std::time::Duration;

use alloy_primitives::{Address, B256, Bytes};
use salve_core::{Event, Events, Phase, Stage};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

pub(crate) use self::{
    freeze::{FREEZE_CODE, check_freeze, freeze_code},
    pause::PauseTest,
};
use crate::{Action, Chain, ChainError, Proxy, Result, Step, Subject, journal::Mined, send::Errand, switch::Switch};

/// A wait for confirmations ends when the chain makes no block for this long.
const STALLED: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Remedy {
    Rollback {
        #[schema(value_type = String)]
        to: Address,
    },
    Freeze,
    Unfreeze {
        #[schema(value_type = String)]
        to: Address,
    },
}

impl Remedy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rollback { .. } => "rollback",
            Self::Freeze => "freeze",
            Self::Unfreeze { .. } => "unfreeze",
        }
    }
}

/// A remedy that people ask for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// A job carries out each remedy at most once.
    pub job: String,
    pub proxy: Address,
    /// The implementation that they believe it runs.
    pub expected: Address,
    pub action: Remedy,
}

impl Order {
    pub fn subject(&self) -> Subject {
        let (action, target) = match self.action {
            Remedy::Rollback { to } => (Action::Rollback, to),
            Remedy::Freeze => (Action::Freeze, Address::ZERO),
            Remedy::Unfreeze { to } => (Action::Unfreeze, to),
        };
        Subject { implementation: self.expected, target, ..Subject::control(&self.job, action, self.proxy) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Recovered {
    /// What the proxy runs now.
    #[schema(value_type = String)]
    pub implementation: Address,
    /// It was frozen by its own `pause()`.
    pub paused: bool,
    /// Absent if someone else sent it, or nothing had to be done.
    #[schema(value_type = Option<String>)]
    pub transaction: Option<B256>,
}

/// What a remedy may do without being approved itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mandate {
    /// An order: what the chain's and the authority's kind allow.
    Ordered,
    /// The one recovery of an approved watch.
    Granted,
    /// Send nothing, and only prepare.
    Withheld,
}

impl Chain {
    /// Needs no reservation of the proxy: it must work while a pipeline holds that.
    pub async fn carry_out(&self, order: &Order, events: &Events) -> Result<Step<Recovered>> {
        self.remedy(order, Mandate::Ordered, None, events).await
    }

    pub(crate) async fn remedy(
        &self,
        order: &Order,
        mandate: Mandate,
        harm: Option<PauseTest>,
        events: &Events,
    ) -> Result<Step<Recovered>> {
        let (errand, subject, name) =
            (Errand { job: &order.job, stage: Stage::Recover, events }, order.subject(), order.action.name());
        self.check_network().await?;
        let mut sent = self.resume(errand, name).await?;
        if order.action == Remedy::Freeze
            && let Some(mined) = self.resume(errand, pause::PAUSE).await?
        {
            return self.recovered(errand, order, pause::PAUSE, Some(mined)).await;
        }
        let proxy = self.inspect(order.proxy).await?;
        let has_arrived = match order.action {
            Remedy::Rollback { to } | Remedy::Unfreeze { to } => proxy.implementation == to,
            Remedy::Freeze => proxy.frozen_from.is_some(),
        };
        let unpause = if let Remedy::Unfreeze { .. } = order.action { self.unpause_call(&proxy).await? } else { None };
        if sent.is_some() || (has_arrived && unpause.is_none()) {
            if unpause.is_some() {
                sent = Some(self.unpause(errand, &proxy).await?);
            }
            return self.recovered(errand, order, name, sent).await;
        }
        if !has_arrived {
            self.expect_implementation(&proxy, order.expected, proxy.block).await?;
        }

        let can_pause =
            order.action == Remedy::Freeze && mandate != Mandate::Withheld && self.pause_suffices(&proxy, harm).await?;
        let sends_itself = can_pause || (has_arrived && unpause.is_some()) || self.holds(proxy.authority()?);
        let by_factory = self.has_factory(proxy.block).await?;
        if mandate == Mandate::Ordered {
            if !sends_itself {
                self.check_authority(&proxy)?;
            }
            let is_dual =
                !sends_itself && proxy.authority()?.is_dual() && (by_factory || order.action != Remedy::Freeze);
            let is_cleared = self.network.local || is_dual || (!sends_itself && self.is_handed_over(&subject)?);
            if !is_cleared && let Some(approval) = self.missing_approval(&subject)? {
                return Ok(Step::NeedsApproval(approval));
            }
        }
        if can_pause {
            let mined = self.pause(errand, &proxy).await?;
            return self.recovered(errand, order, pause::PAUSE, Some(mined)).await;
        }
        if !has_arrived {
            let switch = match order.action {
                Remedy::Freeze if mandate == Mandate::Withheld && !by_factory => {
                    return Err(ChainError::Approval(
                        "the freeze code must be deployed first; run `salve freeze`".into(),
                    ));
                }
                Remedy::Freeze => self.freeze_switch(errand, &proxy, by_factory).await?,
                Remedy::Rollback { to } | Remedy::Unfreeze { to } => self.checked_switch(name, &proxy, to).await?,
            };
            if mandate == Mandate::Withheld || !sends_itself {
                // What was only prepared for an alert must not pass for an approved order later.
                let subject =
                    if mandate == Mandate::Ordered { subject } else { Subject { action: Action::Watch, ..subject } };
                return self.hand_over(&order.job, switch, &subject).await;
            }
            sent = Some(self.send_switch(errand, switch, Some(&subject)).await?);
        }
        if unpause.is_some() {
            sent = Some(self.unpause(errand, &proxy).await?);
        }
        self.recovered(errand, order, name, sent).await
    }

    /// A switch to code that is on the chain, once a simulation has shown that the proxy can be upgraded from there.
    async fn checked_switch(&self, step: &'static str, proxy: &Proxy, to: Address) -> Result<Switch> {
        if self.rpc.code(to, proxy.block).await?.is_empty() {
            return Err(ChainError::NoCode(to));
        }
        let simulated = proxy.clone();
        let outcome = self.simulate(proxy.block, move |evm| {
            simulated.upgrade_on(evm, to, &Bytes::new())?;
            let way_out = simulated.upgrade_on(evm, simulated.logic(), &Bytes::new());
            way_out.map_err(|reason| format!("the authority could not upgrade again afterwards: {reason}"))
        });
        outcome.await?.map_err(|reason| ChainError::UnsafeRemedy { remedy: step.into(), reason })?;
        Ok(Switch::new(step, proxy, to))
    }

    async fn recovered(
        &self,
        errand: Errand<'_>,
        order: &Order,
        step: &str,
        sent: Option<Mined>,
    ) -> Result<Step<Recovered>> {
        self.close(&order.subject())?;
        let proxy = self.inspect(order.proxy).await?;
        let (address, implementation, paused) = (proxy.address, proxy.implementation, step == pause::PAUSE);
        let message = match order.action {
            Remedy::Rollback { .. } => format!("{address} is rolled back to {implementation}"),
            Remedy::Freeze if paused => format!("{address} is frozen by its own pause()"),
            Remedy::Freeze => format!("{address} is frozen: its views answer, and everything else reverts"),
            Remedy::Unfreeze { .. } => format!("{address} is not frozen, and runs {implementation}"),
        };
        let transaction = sent.map(|mined| mined.hash);
        let event = Event::new(Stage::Recover, Phase::Finished, message).with("remedy", order.action);
        errand.events.emit(event.with("implementation", implementation).with("transaction", transaction));
        if let Some(mined) = sent {
            self.await_confirmations(errand, mined.block).await?;
        }
        Ok(Step::Done(Recovered { implementation, paused, transaction }))
    }

    /// Stays on for a few blocks, so that a recovery which a reorg drops is sent again.
    async fn await_confirmations(&self, errand: Errand<'_>, mut block: u64) -> Result<()> {
        let confirmations = if self.network.local { 0 } else { self.config.chain.confirmations };
        let (started, mut head, mut last_block_at) = (Instant::now(), block, Instant::now());
        let deadline = Duration::from_secs(self.config.chain.wait_seconds);
        while head < block + confirmations && last_block_at.elapsed() < STALLED && started.elapsed() < deadline {
            self.rpc.tick().await;
            let now = self.rpc.head().await?;
            if now != head {
                (head, last_block_at) = (now, Instant::now());
            }
            self.tend(errand).await?;
            let last_sent = self.transactions(errand.job)?.pop();
            block = last_sent.map_or(block, |sent| sent.block.unwrap_or(head));
        }
        Ok(())
    }
}
