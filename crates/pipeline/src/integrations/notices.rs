//! What the team is told of each pipeline. It follows the stored events, so a restart loses none.

use std::time::Duration;

use salve_connect::notify::{Notice, NoticeKind};
use salve_core::{Phase, Stage};

use super::{
    Integrations, Result,
    tables::{mark, set_mark},
};
use crate::{
    PipelineError, Status,
    store::{Durability, FeedEntry, parts::ANALYSIS},
};

impl Integrations {
    pub(super) async fn follow_pipelines(self) -> Result<Duration> {
        let entries = self.store().feed(self.store().read(|connection| mark(connection, "feed"))?).await?;
        let mut notices = Vec::new();
        for entry in &entries {
            notices.extend(self.notices_for(entry)?);
            let ended_well = entry.event.event.data.contains_key("previous_status")
                && matches!(entry.event.status, Status::Healed | Status::Partial);
            // A contract with no repository has no pull request.
            if ended_well && let Err(error @ PipelineError::Store(_)) = self.propose_pipeline(&entry.pipeline_id, None)
            {
                return Err(error);
            }
        }
        self.store().write(Durability::Buffered, |transaction| {
            notices.iter().try_for_each(|notice| self.enqueue(transaction, notice))?;
            entries.last().map_or(Ok(()), |last| set_mark(transaction, "feed", last.cursor))
        })?;
        if !notices.is_empty() {
            self.changed.send_replace(());
        }
        // Events come in bursts; one write then covers many.
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok(Duration::ZERO)
    }

    /// Their text is salve's own, or the monitor's: a gate's or a compiler's message could quote the bug.
    fn notices_for(&self, entry: &FeedEntry) -> Result<Vec<Notice>> {
        let (id, event) = (&entry.pipeline_id, &entry.event.event);
        let changed_status =
            event.data.get("previous_status").is_some_and(|previous| *previous != entry.event.status.to_string());
        let is_alert =
            event.phase == Phase::Alert && matches!(event.stage, Stage::Upgrade | Stage::Monitor | Stage::Recover);
        let is_rehearsing = event.stage == Stage::Rehearse && event.phase == Phase::Started;
        if self.options.channels.is_empty() || !(changed_status || is_alert || is_rehearsing) {
            return Ok(Vec::new());
        }
        let Some(summary) = self.store().summary(id)? else { return Ok(Vec::new()) };
        let at = summary.contract_address.map(|address| format!(" at {address}")).unwrap_or_default();
        let notice = |key: String, kind: NoticeKind, title: &str, text: &str| Notice {
            id: format!("pipeline:{id}:{key}"),
            kind,
            title: format!("{title}: {}{at}", summary.contract),
            text: text.to_owned(),
            link: self.link(&format!("pipelines/{id}")),
            decide: None,
        };

        let mut notices = Vec::new();
        if let Some(report) =
            self.store().get(id, ANALYSIS)?.map(|analysis| analysis.report).filter(|report| report.chosen.is_some())
        {
            notices.push(notice(
                "patch".to_owned(),
                NoticeKind::PatchReady,
                "Patch ready",
                &format!("Its standing is: {}.", report.status),
            ));
        }
        let told = match entry.event.status {
            _ if is_alert => Some((NoticeKind::Anomaly, "Anomaly", event.message.as_str())),
            _ if !changed_status => None,
            Status::AwaitingApproval => Some((
                NoticeKind::ApprovalNeeded,
                "Approval needed",
                "Read the evidence and sign in the dashboard. A click here is not a signature.",
            )),
            Status::Monitoring if event.stage == Stage::Monitor => {
                Some((NoticeKind::Upgraded, "Upgraded", "The patch is live, and under watch."))
            }
            Status::RolledBack => {
                Some((NoticeKind::RolledBack, "Rolled back", "The proxy runs its previous code again."))
            }
            Status::Frozen => {
                Some((NoticeKind::Frozen, "Frozen", "The contract refuses every change of state until it is unfrozen."))
            }
            Status::Failed | Status::Unhealed if summary.contract_address.is_some() => {
                Some((NoticeKind::Failed, "Not healed", "The dashboard has the reason."))
            }
            _ => None,
        };
        // Anyone can cause a signal, so each kind of signal is told once; harm and recovery are told every time.
        let signal = event
            .data
            .get("kind")
            .and_then(|kind| kind.as_str())
            .filter(|kind| is_alert && !matches!(*kind, "harm" | "recovery"));
        let key = signal.map_or_else(|| entry.event.id.to_string(), str::to_owned);
        notices.extend(told.map(|(kind, title, text)| notice(key, kind, title, text)));
        Ok(notices)
    }
}
