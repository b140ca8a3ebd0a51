//! What two approvers can tell a pipeline to do.

use std::time::Duration;

use alloy_primitives::Address;
use salve_chain::{Action, Approval, Chain, ChainError, Handover, Order, Subject};
use salve_core::{Event, Finding, GateStatus, HealReport, Phase, Stage};
use serde::{Deserialize, Serialize};
use strum::Display;
use tokio::{task::block_in_place, time::timeout};
use utoipa::ToSchema;

use super::{Engine, PendingOrder, Result, conflict};
use crate::{
    PipelineError, RecoveryKind, Status,
    store::parts::{ANALYSIS, APPROVAL, HANDOVER, ORDER, ORDER_HANDOVER, PLAN, UPGRADED},
};

/// How long a request waits for an order to land before it is answered as under way.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Command {
    #[default]
    #[serde(alias = "approve")]
    Upgrade,
    Reject,
    Pause,
    Resume,
    #[serde(alias = "force-rollback")]
    Rollback,
    Freeze,
    Unfreeze,
}

/// A message to sign, with what a signer should know first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ApprovalRequest {
    #[serde(flatten)]
    pub approval: Approval,
    /// The patch, or nothing if there is none.
    pub diff: String,
    /// Markdown. An upgrade's message holds its Keccak-256.
    pub evidence: String,
    /// What the gates did not prove, and the serious findings that the patch leaves.
    pub gaps: Vec<String>,
    /// The bugs that a rollback brings back.
    pub reopens: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Controlled {
    pub pipeline_id: String,
    pub status: Status,
    pub action: Command,
    pub signed_by: Vec<String>,
    /// False while a signature is missing, or the transaction has not landed.
    pub done: bool,
    pub message: String,
    /// The bugs that a rollback brings back.
    pub reopens: Vec<Finding>,
    /// What a Safe or a timelock must run.
    pub handover: Option<Handover>,
}

impl Engine {
    /// `to` is the implementation that an unfreeze names.
    pub async fn approval_request(&self, id: &str, command: Command, to: Option<Address>) -> Result<ApprovalRequest> {
        let (chain, subject, _) = self.subject(id, command, to).await?;
        let approval = block_in_place(|| chain.approval(&subject))?;
        let (report, evidence) = self.store().get(id, ANALYSIS)?.map(|it| (it.report, it.evidence)).unzip();
        let chosen = report.as_ref().and_then(HealReport::chosen_candidate);
        let mut gaps = report.as_ref().map(gaps).unwrap_or_default();
        // A signer checks the diff against the message, which is made from the plan.
        let mut diff = chosen.map(|candidate| candidate.diff.clone());
        if let Some(plan) = self.store().get(id, PLAN)? {
            gaps.extend(plan.rehearsal.unexplained);
            diff = Some(plan.upgrade.release.diff);
        }
        Ok(ApprovalRequest {
            approval,
            diff: diff.unwrap_or_default(),
            evidence: evidence.unwrap_or_default(),
            gaps,
            reopens: self.reopened_by(id, command)?,
        })
    }

    /// Adds one or two signatures, and acts once two distinct approvers have signed.
    pub async fn control(
        &self,
        id: &str,
        command: Command,
        to: Option<Address>,
        approvers: &[String],
        actor: &str,
    ) -> Result<Controlled> {
        let turn = self.turn_soon(id).await?;
        let (chain, subject, order) = self.subject(id, command, to).await?;
        let approval = block_in_place(|| self.sign(chain, &subject, approvers)).inspect_err(|error| {
            if let Err(error) = self.store().audit(actor, &format!("{command} refused"), Some(id), &error.to_string()) {
                tracing::error!(pipeline = id, %error, "cannot write the audit log");
            }
        })?;
        let signers = approval.signed_by.join(" and ");
        self.store().audit(
            actor,
            &command.to_string(),
            Some(id),
            &format!("{} signed by {signers}", approval.digest),
        )?;

        let mut done = approval.is_complete();
        match order {
            _ if command == Command::Upgrade => self.note_approval(id, &approval)?,
            _ if !done => {}
            None => self.steer(id, chain, command, &subject, &signers)?,
            Some(order) => {
                let pending = PendingOrder { order, ordered_by: approval.signed_by.clone() };
                let event = Event::new(Stage::Recover, Phase::Started, format!("{signers} order a {command}"));
                self.commit(id, |change| change.put(ORDER, &pending).and_then(|()| change.event(event)))?;
                drop(turn);
                done =
                    timeout(PATIENCE, self.follow_order(id)).await.map_or(Ok(false), |it| it.unwrap_or(Ok(false)))?;
            }
        }

        let reopens = self.reopened_by(id, command)?;
        let state = match (approval.is_complete(), done) {
            (false, _) => "waits for a second approver",
            (true, false) => "is under way",
            (true, true) if command == Command::Upgrade => "is approved",
            (true, true) => "is done",
        };
        let bugs: String = reopens.iter().map(|finding| format!(". It reopens {}", name(finding))).collect();
        Ok(Controlled {
            pipeline_id: id.to_owned(),
            status: self.summary(id)?.status,
            action: command,
            signed_by: approval.signed_by,
            done,
            message: format!("the {command} {state}{bugs}"),
            reopens,
            handover: self.store().get(id, ORDER_HANDOVER)?,
        })
    }

    /// What `command` would have signed, if the pipeline's state allows it.
    async fn subject(
        &self,
        id: &str,
        command: Command,
        to: Option<Address>,
    ) -> Result<(&Chain, Subject, Option<Order>)> {
        let summary = self.summary(id)?;
        if to.is_some() && command != Command::Unfreeze {
            return Err(PipelineError::BadRequest("only an unfreeze takes `implementation`".into()));
        }
        let chain = self.chain_of(id)?;
        let status = summary.status;
        let upgraded = self.store().get(id, UPGRADED)?.is_some();
        let control =
            |action| Ok((chain, Subject::control(id, action, summary.contract_address.unwrap_or_default()), None));
        let kind = match command {
            Command::Rollback => RecoveryKind::Rollback,
            Command::Freeze => RecoveryKind::Freeze,
            Command::Unfreeze => RecoveryKind::Unfreeze,
            _ if status.is_finished() => return Err(conflict(format!("this pipeline has ended as {status}"))),
            Command::Upgrade => {
                let asked = self.store().get(id, APPROVAL)?.filter(|asked| !asked.is_complete() && !upgraded);
                let asked = asked.ok_or_else(|| conflict("this pipeline is not waiting for approvers"))?;
                return Ok((chain, asked.message.subject, None));
            }
            Command::Resume if status != Status::Paused => return Err(conflict("this pipeline is not paused")),
            Command::Resume => return control(Action::Resume),
            Command::Pause if status == Status::Paused => return Err(conflict("this pipeline is paused already")),
            Command::Pause if !upgraded && self.has_gone_out(id)? => {
                return Err(conflict("the upgrade has gone out, so it can no longer be held"));
            }
            Command::Pause => return control(Action::Pause),
            Command::Reject if upgraded || (self.has_gone_out(id)? && status != Status::AwaitingApproval) => {
                return Err(conflict("the upgrade has gone out; force a rollback to undo it"));
            }
            Command::Reject => return control(Action::Reject),
        };
        let order = self.order(id, chain, kind, to).await?;
        Ok((chain, order.subject(), Some(order)))
    }

    /// Stores the signatures only if all of them are good, and from different approvers.
    fn sign(&self, chain: &Chain, subject: &Subject, approvers: &[String]) -> Result<Approval> {
        let mut approval = chain.approval(subject)?;
        let mut signed: Vec<(String, String)> = Vec::new();
        for approver in approvers {
            let stand_in = self.options.stand_ins.get(&approver.trim().to_lowercase());
            let signature = stand_in.map_or_else(|| approver.clone(), |key| key.sign(&approval));
            let name = chain.approver_of(subject, &signature).map_err(|error| match error {
                ChainError::Approval(reason) => PipelineError::NotApproved(reason),
                other => other.into(),
            })?;
            if signed.iter().any(|(other, _)| *other == name) {
                return Err(PipelineError::NotApproved(format!("both approvers are {name}; two people must sign")));
            }
            signed.push((name, signature));
        }
        if signed.is_empty() {
            return Err(PipelineError::BadRequest("give `approver_1`, `approver_2` or both".into()));
        }
        for (_, signature) in signed {
            approval = chain.add_signature(subject, &signature)?;
        }
        Ok(approval)
    }

    /// The change also wakes the pipeline, which sends the upgrade.
    fn note_approval(&self, id: &str, approval: &Approval) -> Result<()> {
        let (status, phase) = match approval.is_complete() {
            true => (Status::Running, Phase::Finished),
            false => (Status::AwaitingApproval, Phase::Progress),
        };
        let message = format!("the upgrade is signed by {}", approval.signed_by.join(" and "));
        let event = Event::new(Stage::Approve, phase, message).with("signed_by", &approval.signed_by);
        self.commit(id, |change| change.put(APPROVAL, approval).and_then(|()| change.advance(status, event)))
    }

    fn steer(&self, id: &str, chain: &Chain, command: Command, subject: &Subject, signers: &str) -> Result<()> {
        block_in_place(|| chain.spend(subject))?;
        let stage = self.stage(id)?;
        let said = |verb| Event::new(stage, Phase::Progress, format!("{verb} by {signers}"));
        match command {
            Command::Pause => self.commit(id, |change| change.pause(said("paused"))),
            Command::Resume => self.commit(id, |change| change.resume(said("resumed"))),
            _ => {
                let handed_over = self.store().get(id, HANDOVER)?.is_some();
                let advice = if handed_over { "; cancel it in the Safe or the timelock too" } else { "" };
                let event = Event::new(Stage::Approve, Phase::Failed, format!("rejected by {signers}{advice}"));
                self.conclude(id, Status::Unhealed, event)
            }
        }
    }

    fn reopened_by(&self, id: &str, command: Command) -> Result<Vec<Finding>> {
        if command != Command::Rollback {
            return Ok(Vec::new());
        }
        let report = self.require(id, ANALYSIS)?.report;
        let closed = report.chosen_candidate().into_iter().flat_map(|candidate| &candidate.closes);
        Ok(closed.filter_map(|index| report.findings.get(*index).cloned()).collect())
    }
}

fn gaps(report: &HealReport) -> Vec<String> {
    let Some(candidate) = report.chosen_candidate() else { return Vec::new() };
    let not_run = candidate.gates.iter().filter(|gate| gate.status != GateStatus::Pass);
    let not_run = not_run.map(|gate| format!("gate {} ({}) did not run: {}", gate.gate, gate.name, gate.detail));
    let unchecked = candidate
        .gates
        .iter()
        .flat_map(|gate| gate.not_checked.iter().map(|what| format!("gate {} did not check: {what}", gate.gate)));
    let left = report.findings.iter().enumerate();
    let left = left.filter(|(index, finding)| finding.severity.is_serious() && !candidate.closes.contains(index));
    not_run.chain(left.map(|(_, finding)| format!("the patch leaves {}", name(finding)))).chain(unchecked).collect()
}

fn name(finding: &Finding) -> String {
    let Finding { class, contract, function, file, line, .. } = finding;
    format!("{class} in {contract}.{function} ({file}:{line})")
}
