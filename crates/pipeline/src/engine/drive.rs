//! A pipeline's way from its submission to its upgrade. Each step is skipped if the store has what it makes.

use std::{panic::AssertUnwindSafe, time::Duration};

use alloy_primitives::{Address, Bytes};
use futures::FutureExt;
use salve_chain::{Chain, ChainError, Plan, Proof, Proxy, Step, Upgrade, Upgraded};
use salve_core::{Event, HealReport, HealStatus, Phase, Stage, Verdict};
use tokio::{task::block_in_place, time::sleep};

use super::{Engine, POLL, Result, conflict, may_pass};
use crate::{
    PipelineError, Status,
    analysis::{Analysis, Task},
    store::parts::{ANALYSIS, APPROVAL, CODE, HANDOVER, OPTIONS, ORDER, PLAN, PROXY, REHEARSAL, RELEASE, UPGRADED},
};

impl Engine {
    /// Runs a pipeline until it finishes, by itself or by an order.
    pub(super) async fn drive(self, id: String) {
        let run = AssertUnwindSafe(self.persist(&id)).catch_unwind();
        let outcome = tokio::select! {
            outcome = run => outcome.unwrap_or_else(|_| Err(conflict("salve hit a fault of its own; see its log"))),
            _ = self.finished(&id) => self.release(&id),
        };
        if let Err(error) = outcome.or_else(|error| self.give_up(&id, &error)) {
            tracing::error!(pipeline = id, %error, "cannot record the end of a pipeline; a restart resumes it");
        }
    }

    fn give_up(&self, id: &str, error: &PipelineError) -> Result<()> {
        let upgraded = self.store().get(id, UPGRADED)?.is_some();
        let warning = if upgraded { ". The upgrade was made, and is no longer watched: run `salve watch`" } else { "" };
        self.fail(id, &format!("{error}{warning}"))
    }

    /// Runs the steps again after a fault that may pass.
    async fn persist(&self, id: &str) -> Result<()> {
        let mut reported = String::new();
        loop {
            let Err(error) = self.run(id).await else { return Ok(()) };
            if !self.is_worth_retrying(id, &error)? {
                return Err(error);
            }
            if error.to_string() != reported {
                reported = error.to_string();
                self.store().sink(id).say(self.stage(id)?, Phase::Alert, format!("{reported}; salve keeps trying"));
            }
            let passes_by_itself = matches!(&error, PipelineError::Chain(error) if error.is_transient());
            sleep(self.poll_interval(!passes_by_itself)).await;
        }
    }

    fn is_worth_retrying(&self, id: &str, error: &PipelineError) -> Result<bool> {
        Ok(match error {
            PipelineError::Chain(ChainError::NetworkChanged) => !self.is_local(),
            // Live code must not go unwatched for a node's bad moment.
            _ if self.store().get(id, UPGRADED)?.is_some() => true,
            PipelineError::Chain(ChainError::ImplementationChanged { .. }) => false,
            // The authority may run what it was handed at any moment, and that upgrade must be watched.
            PipelineError::Chain(_) if self.store().get(id, HANDOVER)?.is_some() => true,
            // Whoever has only just submitted should hear at once that the node is down.
            PipelineError::Chain(error) if error.is_transient() => self.store().get(id, PROXY)?.is_some(),
            PipelineError::Chain(error) => may_pass(error) && self.has_gone_out(id)?,
            PipelineError::Store(_) => self.has_gone_out(id)?,
            _ => false,
        })
    }

    async fn run(&self, id: &str) -> Result<()> {
        let Some(address) = self.summary(id)?.contract_address else {
            let report = self.analyse(id, None).await?.report;
            return self.end_without_upgrade(id, &report).await;
        };
        // The chain's steps make a large future, which a pipeline with no address should not carry.
        Box::pin(self.run_on_chain(id, address)).await
    }

    async fn run_on_chain(&self, id: &str, address: Address) -> Result<()> {
        let chain = match self.chain_of(id) {
            Ok(chain) => chain,
            Err(error) => return self.strand(id, &error),
        };
        self.reserve(id, chain, address).await?;
        let Some(plan) = self.plan(id, chain, address).await? else { return Ok(()) };
        loop {
            let upgraded = self.upgrade(id, chain, &plan).await?;
            if self.watch(id, chain, &plan, &upgraded).await?.is_break() {
                return Ok(());
            }
        }
    }

    /// A local chain that has been restarted is gone for good. Any other may come back with the right `RPC_URL`.
    fn strand(&self, id: &str, error: &PipelineError) -> Result<()> {
        if self.is_local() {
            return self.fail(id, &format!("{error}; submit it again"));
        }
        let message = format!("{error}; it goes on when salve is started on its chain");
        self.store().sink(id).say(self.stage(id)?, Phase::Alert, message);
        Ok(())
    }

    /// One pipeline at a time has a proxy, and the next starts from what that one left.
    async fn reserve(&self, id: &str, chain: &Chain, address: Address) -> Result<()> {
        let mut awaited = String::new();
        loop {
            match block_in_place(|| chain.reserve(address, id)) {
                Err(ChainError::Busy { job, .. }) if job == awaited => sleep(POLL).await,
                Err(ChainError::Busy { job, .. }) => {
                    let message = format!("waiting for pipeline {job}, which is at work on {address}");
                    self.store()
                        .sink(id)
                        .emit(Event::new(Stage::Inspect, Phase::Progress, message).with("waiting_for", &job));
                    awaited = job;
                }
                reserved => return Ok(reserved?),
            }
        }
    }

    /// `None` if the pipeline has ended with nothing to deploy.
    async fn plan(&self, id: &str, chain: &Chain, address: Address) -> Result<Option<Plan>> {
        if let Some(plan) = self.store().get(id, PLAN)? {
            return Ok(Some(plan));
        }
        let proxy = match self.inspect(id, chain, address).await {
            Err(PipelineError::Chain(error @ ChainError::NotUpgradeable { .. })) => {
                self.store().sink(id).say(Stage::Inspect, Phase::Failed, error.to_string());
                let has_patch = self.analyse(id, None).await?.report.chosen.is_some();
                let patch = if has_patch { "The patch is in the report" } else { "There is no patch" };
                return Err(conflict(format!("{error}. {patch}, and nothing was sent")));
            }
            proxy => proxy?,
        };
        let analysis = self.analyse(id, Some(&proxy.code)).await?;
        let (evidence_hash, report) = (analysis.evidence_hash(), &analysis.report);
        let (Some(release), Some(candidate)) = (self.store().get(id, RELEASE)?, report.chosen_candidate()) else {
            self.end_without_upgrade(id, report).await?;
            return Ok(None);
        };

        let proof = match (report.status, candidate.verdict()) {
            (HealStatus::Healed, Verdict::Accept) => Proof::Proven,
            (HealStatus::Partial, Verdict::Accept) => Proof::Partial,
            (HealStatus::Unproven, Verdict::Accept | Verdict::Unproven) => Proof::Unproven,
            _ => return Err(conflict("the chosen patch has not passed the gates. Nothing was sent")),
        };
        let migration = candidate.migration.as_deref().unwrap_or_default().parse();
        let migration = migration.map_err(|_| conflict("the patch's migration call is not hex. Nothing was sent"))?;
        let (findings, closes) = (report.findings.clone(), candidate.closes.clone());
        let upgrade = Upgrade { job: id.to_owned(), proxy, release, migration, proof, findings, closes, evidence_hash };

        self.unpaused(id).await?;
        let plan = Box::pin(chain.rehearse(upgrade, &self.store().sink(id))).await?;
        self.commit(id, |change| change.put(REHEARSAL, &plan.rehearsal).and_then(|()| change.put(PLAN, &plan)))?;
        Ok(Some(plan))
    }

    async fn inspect(&self, id: &str, chain: &Chain, address: Address) -> Result<Proxy> {
        if let Some(proxy) = self.store().get(id, PROXY)? {
            return Ok(proxy);
        }
        self.store().sink(id).say(Stage::Inspect, Phase::Started, format!("reading {address}"));
        let proxy = chain.inspect(address).await?;
        chain.check_authority(&proxy)?;
        self.commit(id, |change| change.put(PROXY, &proxy))?;
        Ok(proxy)
    }

    async fn analyse(&self, id: &str, live_code: Option<&Bytes>) -> Result<Analysis> {
        if let Some(analysis) = self.store().get(id, ANALYSIS)? {
            return Ok(analysis);
        }
        let events = self.store().sink(id);
        let load = || {
            let mut options = self.require(id, OPTIONS)?;
            options.verify.knowledge = self.kb().clone();
            Ok(Task { code: self.require(id, CODE)?, options, live_code: live_code.cloned(), claimed: None })
        };
        let here = async |claimed: Option<HealReport>| {
            let slot = self.options.analysts.slot().await;
            slot.run(Task { claimed, ..load()? }, &events).await.map_err(PipelineError::Analysis)
        };
        let mut analysis = match &self.options.dispatcher {
            None => here(None).await?,
            Some(dispatcher) => match dispatcher.run(id, &load, &events).await? {
                // A worker's word alone never gets code signed.
                claimed if live_code.is_some() && claimed.report.chosen.is_some() => here(Some(claimed.report)).await?,
                claimed => Analysis { release: None, ..claimed },
            },
        };

        if let Err(error) = block_in_place(|| salve_heal::learn(self.kb(), &analysis.report)) {
            tracing::warn!(pipeline = id, %error, "the knowledge base did not learn from this pipeline");
        }
        self.commit(id, |change| {
            analysis.release.take().map_or(Ok(()), |release| change.put(RELEASE, &release))?;
            analysis.contract.as_deref().map_or(Ok(()), |contract| change.rename(contract))?;
            change.put(ANALYSIS, &analysis)
        })?;
        Ok(analysis)
    }

    async fn end_without_upgrade(&self, id: &str, report: &HealReport) -> Result<()> {
        if let Some(skipped) = report.skipped.first() {
            let reason = format!("{} cannot be read: {}. Correct it, and submit again", skipped.file, skipped.reason);
            return Err(PipelineError::Analysis(reason));
        }
        let (stage, phase, reason) = match report.status {
            HealStatus::Clean => (Stage::Detect, Phase::Finished, "nothing serious was found"),
            HealStatus::Healed => (Stage::Verify, Phase::Finished, "the patch is proven; no address was given"),
            HealStatus::Partial => {
                (Stage::Verify, Phase::Finished, "the patch is proven, and serious findings are left")
            }
            HealStatus::Unproven => (Stage::Verify, Phase::Finished, "no gate failed, but the patch is not proven"),
            HealStatus::Unhealed => (Stage::Verify, Phase::Failed, "no patch passed the gates"),
        };
        self.unpaused(id).await?;
        self.conclude(id, report.status.into(), Event::new(stage, phase, reason))
    }

    async fn upgrade(&self, id: &str, chain: &Chain, plan: &Plan) -> Result<Upgraded> {
        if let Some(upgraded) = self.store().get(id, UPGRADED)? {
            return Ok(upgraded);
        }
        loop {
            let turn = self.turn(id).await;
            let status = self.summary(id)?.status;
            if status.is_finished() {
                return Err(conflict("the pipeline has ended"));
            }
            if status == Status::Paused && !self.has_gone_out(id)? {
                drop(turn);
                self.unpaused(id).await?;
                continue;
            }
            // A signed freeze goes first: after the upgrade it would name the wrong implementation.
            if self.store().get(id, ORDER)?.is_some() && !self.has_gone_out(id)? {
                drop(turn);
                sleep(POLL).await;
                continue;
            }
            match Box::pin(chain.upgrade(plan, &self.store().sink(id))).await? {
                Step::Done(upgraded) => {
                    self.commit(id, |change| change.remove(HANDOVER).and_then(|()| change.put(UPGRADED, &upgraded)))?;
                    return Ok(upgraded);
                }
                Step::NeedsApproval(asked) => {
                    let message = "waiting for two approvers to sign the upgrade";
                    let event = Event::new(Stage::Approve, Phase::Started, message).with("digest", asked.digest);
                    if status != Status::AwaitingApproval || self.store().get(id, APPROVAL)?.as_ref() != Some(&*asked) {
                        self.commit(id, |change| {
                            change.put(APPROVAL, &asked)?;
                            change.advance(Status::AwaitingApproval, event)
                        })?;
                    }
                    drop(turn);
                    // An expired request gives way to a new one, which has another digest.
                    self.until(id, Duration::from_secs(30), || {
                        let open = block_in_place(|| chain.approval(&asked.message.subject))?;
                        Ok(open.is_complete() || open.digest != asked.digest)
                    })
                    .await?;
                }
                Step::Waiting(handover) => {
                    if self.store().get(id, HANDOVER)?.as_ref() != Some(&handover) {
                        let message = "the upgrade is prepared, and waits for the proxy's authority to run it";
                        self.commit(id, |change| {
                            change.put(HANDOVER, &handover)?;
                            change
                                .advance(Status::AwaitingApproval, Event::new(Stage::Upgrade, Phase::Progress, message))
                        })?;
                    }
                    drop(turn);
                    sleep(self.poll_interval(true)).await;
                }
            }
        }
    }
}
