//! Tries everything on a fork of the live state before anything is signed.

mod checks;
mod construct;
mod replay;

use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes, keccak256};
use salve_core::{Class, Event, Events, Finding, Phase, Severity, Stage};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::checks::Script;
use crate::{
    Action, Baseline, Chain, ChainError, Proxy, Release, Result, Subject,
    ledger::Reading,
    monitor::{Survey, Trial},
    source,
};

/// How far the gates got. A patch that failed one has no place here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Proof {
    Proven,
    /// Proven, with serious findings left.
    Partial,
    Unproven,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upgrade {
    pub job: String,
    pub proxy: Proxy,
    pub release: Release,
    /// Empty for none.
    pub migration: Bytes,
    pub proof: Proof,
    /// All of those in the live code, with their witnesses.
    pub findings: Vec<Finding>,
    /// Indexes of those that the patch closes.
    pub closes: Vec<usize>,
    pub evidence_hash: B256,
}

/// A rehearsed upgrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub upgrade: Upgrade,
    pub rehearsal: Rehearsal,
    pub baseline: Baseline,
    /// The new implementation's creation code, with its constructor's arguments.
    pub creation: Bytes,
    /// It is deployed through the CREATE2 factory, and not from salve's key.
    pub by_factory: bool,
    pub(crate) readings: Vec<Reading>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rehearsal {
    pub block: u64,
    /// What was shown, a line each.
    pub checks: Vec<String>,
    /// What could not be shown, and what differs without being harm.
    pub notes: Vec<String>,
    /// Recent transactions that the patch treats differently for no reason that salve knows. With any, the upgrade
    /// needs two approvers on every chain.
    pub unexplained: Vec<String>,
    /// How long the fix is public before it takes effect.
    pub exposure: String,
    /// What follows measured harm, and how long that takes.
    pub recovery: String,
}

/// Whether it is safe to go back to code with these findings.
pub fn is_clean(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.severity < Severity::High && finding.witness.is_none())
}

/// The recovery that an approval names.
pub(crate) fn recovery_text(rollback_to: Option<Address>) -> String {
    rollback_to.map_or("freeze".into(), |previous| {
        format!("roll back to {previous}, or freeze if that code does the harm too")
    })
}

impl Upgrade {
    fn closed(&self) -> impl Iterator<Item = &Finding> {
        self.closes.iter().filter_map(|index| self.findings.get(*index))
    }

    /// Whether the fix is of a kind that rightly refuses an honest call at times.
    pub(crate) fn intends_refusals(&self) -> bool {
        use Class::{FlashVote, MissingTimelock, ShareInflation, SpotPrice, StaleOracle};
        self.closed().any(|finding| {
            matches!(finding.class, StaleOracle | SpotPrice | MissingTimelock | FlashVote | ShareInflation)
        })
    }

    fn rollback_target(&self) -> Option<Address> {
        (is_clean(&self.findings) && self.proxy.frozen_from.is_none()).then_some(self.proxy.implementation)
    }
}

impl Plan {
    /// What its approvers sign.
    pub fn subject(&self) -> Subject {
        let upgrade = &self.upgrade;
        Subject {
            implementation: upgrade.proxy.implementation,
            code_hash: keccak256(&self.creation),
            migration_hash: keccak256(&upgrade.migration),
            diff_hash: keccak256(&upgrade.release.diff),
            evidence_hash: upgrade.evidence_hash,
            recovery: recovery_text(upgrade.rollback_target()),
            ..Subject::control(&upgrade.job, Action::Upgrade, upgrade.proxy.address)
        }
    }

    pub(crate) fn rolls_back(&self) -> bool {
        self.upgrade.rollback_target().is_some()
    }
}

impl Chain {
    /// Signs and sends nothing.
    pub async fn rehearse(&self, mut upgrade: Upgrade, events: &Events) -> Result<Plan> {
        let proxy = self.inspect(upgrade.proxy.address).await?;
        self.expect_implementation(&proxy, upgrade.proxy.implementation, proxy.block).await?;
        self.check_authority(&proxy)?;
        events.say(Stage::Rehearse, Phase::Started, format!("rehearsing on a fork of block {}", proxy.block));
        self.check_source(&upgrade.release, &proxy).await?;
        upgrade.proxy = proxy.clone();

        let Survey { baseline, readings, recent } = self.survey(&proxy, &[]).await?;
        let (creation, by_factory) = self.construct(&upgrade).await?;
        let mut plan = Plan { upgrade, rehearsal: Rehearsal::default(), baseline, creation, by_factory, readings };
        let script = self.script(&plan, &proxy);
        let mut rehearsal = self.perform(script.clone()).await?;
        self.replay_recent(script, recent, &mut rehearsal).await?;

        let authority = proxy.authority()?;
        let (is_ours, delay) = (self.holds(authority), authority.delay_seconds());
        rehearsal.exposure = match (is_ours, by_factory) {
            (true, true) => "the implementation and the upgrade are sent together: up to one block".into(),
            (true, false) => "the upgrade is sent once the implementation is mined: about two blocks".into(),
            (false, true) => {
                "the code is deployed by the batch that upgrades: from when that batch is shared until it is mined"
                    .into()
            }
            (false, false) => format!("the code is deployed first: until {authority} acts, {delay} s or more"),
        };
        let speed = if is_ours {
            "sent within a block of the harm".into()
        } else {
            format!("up to {authority}: {delay} s or more")
        };
        rehearsal.recovery = format!("{}; {speed}", plan.subject().recovery);

        rehearsal.checks.iter().for_each(|line| events.say(Stage::Rehearse, Phase::Progress, line));
        rehearsal.notes.iter().for_each(|line| events.say(Stage::Rehearse, Phase::Progress, line));
        rehearsal.unexplained.iter().for_each(|line| events.say(Stage::Rehearse, Phase::Alert, line));
        let event = Event::new(
            Stage::Rehearse,
            Phase::Finished,
            "the upgrade, the way back and the freeze work on the live state",
        );
        events.emit(event.with("rehearsal", &rehearsal));
        plan.rehearsal = rehearsal;
        Ok(plan)
    }

    /// The same checks on `proxy`'s later block, just before sending.
    pub(crate) async fn rehearse_again(&self, plan: &Plan, proxy: &Proxy) -> Result<()> {
        let mut plan = plan.clone();
        for (book, reading) in plan.baseline.books.iter().zip(&mut plan.readings) {
            *reading = reading.next(&self.rpc, book, &[], proxy.block).await?;
        }
        self.perform(self.script(&plan, proxy)).await.map(drop)
    }

    fn script(&self, plan: &Plan, proxy: &Proxy) -> Arc<Script> {
        let settings = &self.config.monitor;
        Arc::new(Script {
            upgrade: Upgrade { proxy: proxy.clone(), ..plan.upgrade.clone() },
            creation: plan.creation.clone(),
            deployer: self.sender().filter(|_| !plan.by_factory),
            max_code_bytes: self.config.chain.max_code_bytes,
            trial: Trial::new(&plan.baseline, &plan.readings, settings, |_| true),
            books: plan.baseline.books.iter().cloned().zip(plan.readings.iter().map(Reading::largest_first)).collect(),
        })
    }

    async fn perform(&self, script: Arc<Script>) -> Result<Rehearsal> {
        self.simulate(script.upgrade.proxy.block, move |evm| script.run(evm)).await?.map_err(ChainError::Rehearsal)
    }

    /// The release may come from a process that holds no key, so its match with the chain is checked here too.
    async fn check_source(&self, release: &Release, proxy: &Proxy) -> Result<()> {
        if !source::matches(&release.old.artifact.runtime, &proxy.code) {
            return Err(ChainError::Rehearsal(format!("the source is not the code at {}", proxy.logic())));
        }
        for library in &release.libraries {
            if !source::matches(&library.runtime, &self.rpc.code(library.address, proxy.block).await?) {
                let (name, address) = (&library.name, library.address);
                return Err(ChainError::Rehearsal(format!(
                    "the source of the library {name} is not the code at {address}"
                )));
            }
        }
        Ok(())
    }
}
