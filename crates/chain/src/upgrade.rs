//! Carries out a rehearsed plan.

use alloy_primitives::{Address, B256};
use salve_core::{Event, Events, Phase, Stage};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Call, Chain, ChainError, Plan, Proof, Result, SentTransaction, Step, abi, contracts,
    remedy::{FREEZE_CODE, freeze_code},
    send::{Errand, Outgoing},
    switch::{Deployment, Switch},
};

const IMPLEMENTATION: &str = "implementation";
const UPGRADE: &str = "upgrade";
const REGISTRY: &str = "registry";
const RECORD: &str = "HealingComplete";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Upgraded {
    #[schema(value_type = String)]
    pub implementation: Address,
    #[schema(value_type = String)]
    pub previous: Address,
    pub block: u64,
    /// The one that upgraded, whoever sent it.
    #[schema(value_type = String)]
    pub transaction: B256,
    /// Those that salve sent.
    pub transactions: Vec<SentTransaction>,
}

impl Chain {
    /// Upgrades at most once for a job, however often it is called.
    pub async fn upgrade(&self, plan: &Plan, events: &Events) -> Result<Step<Upgraded>> {
        let (job, planned) = (&*plan.upgrade.job, &plan.upgrade.proxy);
        let (errand, subject) = (Errand { job, stage: Stage::Upgrade, events }, plan.subject());
        self.check_network().await?;
        self.reserve(planned.address, job)?;

        if let Some(mined) = self.resume(errand, UPGRADE).await? {
            return self.finish(errand, plan, mined.block, mined.hash).await;
        }
        let proxy = self.inspect(planned.address).await?;
        if Some(proxy.implementation) == self.locate(job, IMPLEMENTATION, &plan.creation, plan.by_factory)?
            && let Some(log) = self.last_upgrade(&proxy, planned.block, proxy.block).await?
        {
            return self.finish(errand, plan, log.block_number, log.transaction_hash).await;
        }
        self.expect_implementation(&proxy, planned.implementation, proxy.block).await?;
        self.check_authority(&proxy)?;
        let authority = proxy.authority()?;

        if self.holds(authority) || !self.is_handed_over(&subject)? {
            // A Safe's owners stand in for approvers only if salve itself has nothing to send.
            let needs_approval = self.needs_approval(plan, authority.is_dual() && plan.by_factory);
            if needs_approval && let Some(approval) = self.missing_approval(&subject)? {
                return Ok(Step::NeedsApproval(approval));
            }
            events.say(Stage::Upgrade, Phase::Started, format!("rehearsing once more, at block {}", proxy.block));
            self.rehearse_again(plan, &proxy).await?;
        }

        let implementation = self.provide(errand, IMPLEMENTATION, &plan.creation, plan.by_factory).await?;
        let target = implementation.address;
        self.remember_views(target, &plan.upgrade.release.views)?;
        let freeze = freeze_code(&proxy, target, &plan.upgrade.release.views)?;
        let freeze = self.provide(errand, FREEZE_CODE, &freeze, self.has_factory(proxy.block).await?).await?;
        let recovery = if plan.rolls_back() { ("rollback", proxy.implementation) } else { ("freeze", freeze.address) };
        let mut switch = Switch {
            migration: plan.upgrade.migration.clone(),
            deployments: vec![freeze, implementation],
            recovery: Some(recovery),
            ..Switch::new(UPGRADE, &proxy, target)
        };
        if self.holds(authority) {
            let mined = self.send_switch(errand, switch, Some(&subject)).await?;
            return self.finish(errand, plan, mined.block, mined.hash).await;
        }
        let registry = self.registry(errand).await?;
        switch.afterwards = registry.pending.into_iter().chain([record(registry.address, plan, target)]).collect();
        self.hand_over(job, switch, &subject).await
    }

    pub(crate) fn needs_approval(&self, plan: &Plan, authority_is_dual: bool) -> bool {
        let upgrade = &plan.upgrade;
        let has_policy = self.config.contract(upgrade.proxy.address).unattended && upgrade.proof == Proof::Proven;
        let has_gaps = upgrade.proof == Proof::Unproven || !plan.rehearsal.unexplained.is_empty();
        has_gaps || !(self.network.local || has_policy || authority_is_dual)
    }

    async fn finish(&self, errand: Errand<'_>, plan: &Plan, block: u64, transaction: B256) -> Result<Step<Upgraded>> {
        let proxy = &plan.upgrade.proxy;
        let implementation = self.locate(errand.job, IMPLEMENTATION, &plan.creation, plan.by_factory)?;
        let implementation =
            implementation.ok_or_else(|| ChainError::Journal("it lacks the implementation's deployment".into()))?;
        self.close(&plan.subject())?;
        let message = format!("{} runs {implementation} from block {block}", proxy.address);
        let event = Event::new(Stage::Upgrade, Phase::Finished, message).with("implementation", implementation);
        errand
            .events
            .emit(event.with("previous", proxy.implementation).with("block", block).with("transaction", transaction));

        let sent_by_salve = self.transactions(errand.job)?.iter().any(|sent| sent.hash == transaction);
        // The watch matters more than the record, so it neither waits for it nor fails with it.
        if sent_by_salve && let Err(error) = self.announce(errand, plan, implementation).await {
            errand.events.say(Stage::Upgrade, Phase::Alert, format!("{RECORD} was not emitted: {error}"));
        }
        let transactions = self.transactions(errand.job)?;
        Ok(Step::Done(Upgraded { implementation, previous: proxy.implementation, block, transaction, transactions }))
    }

    async fn announce(&self, errand: Errand<'_>, plan: &Plan, implementation: Address) -> Result<()> {
        if self.transactions(errand.job)?.iter().any(|sent| sent.step == RECORD) {
            return Ok(());
        }
        let registry = self.registry(errand).await?;
        let mut outgoing =
            Outgoing { payload: record(registry.address, plan, implementation).into(), ..Default::default() };
        if let Some(deployment) = registry.pending {
            self.submit(errand, REGISTRY, Outgoing { payload: deployment.into(), ..Default::default() }).await?;
            outgoing.simulated_gas = Some(30_000);
        }
        self.submit(errand, RECORD, outgoing).await.map(drop)
    }

    async fn registry(&self, errand: Errand<'_>) -> Result<Deployment> {
        if let Some(address) = self.config.chain.registry {
            return Ok(Deployment { step: REGISTRY, address, pending: None });
        }
        let by_factory = self.has_factory(self.rpc.head().await?).await?;
        // All jobs share one.
        self.provide(Errand { job: REGISTRY, ..errand }, REGISTRY, &contracts::registry(), by_factory).await
    }
}

fn record(registry: Address, plan: &Plan, implementation: Address) -> Call {
    let call = abi::recordCall {
        proxy: plan.upgrade.proxy.address,
        oldImplementation: plan.upgrade.proxy.implementation,
        newImplementation: implementation,
        evidenceHash: plan.upgrade.evidence_hash,
    };
    Call::new(registry, &call)
}
