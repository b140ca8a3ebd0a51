//! The work on an incident: a contract's goes to a pipeline, and an app's is repaired here.

use std::{error::Error, path::PathBuf, time::Duration};

use salve_app::{AppStatus, Job, slow_queries, spec::Document};
use salve_connect::{
    Failure,
    inbound::{Alert, Urgency},
    pulls::Checkout,
};
use salve_core::{Events, redact};
use salve_solidity::project::{Kind, Project};
use secrecy::ExposeSecret;
use tokio::{task::spawn_blocking, time::sleep};

use super::{Incident, IncidentStatus, Integrations, Result, Service, app_proposal, back_off};
use crate::{Submission, Submitter, analysis::Code};

type Outcome<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const CLONE_TRIES: u32 = 6;
const LOOK_EVERY: Duration = Duration::from_secs(3600);
const SLOW_QUERY: Duration = Duration::from_millis(500);

impl Integrations {
    pub(super) async fn investigate(self, id: String) {
        let Err(error) = self.work_on(&id).await else { return };
        let failed = |incident: &mut Incident| {
            (incident.status, incident.reason) = (IncidentStatus::Failed, redact(&error.to_string()))
        };
        if let Err(error) = self.update_incident(&id, failed) {
            tracing::error!(incident = id, %error, "cannot record the end of an incident; a restart resumes it");
        }
    }

    async fn work_on(&self, id: &str) -> Outcome<()> {
        let incident = self.incident(id)?.ok_or("it is gone")?;
        let name = incident.service.as_deref().unwrap_or_default();
        let service = self.services().get(name).ok_or("its service is no longer in [services]")?;
        match &service.source {
            Some(source) => self.start_pipeline(id, name, service, source).await,
            None => self.repair_app(&incident, service).await,
        }
    }

    async fn checkout(&self, service: &Service) -> Outcome<Checkout> {
        let mut failures = 0;
        loop {
            match self.options.github.checkout(&service.repository, service.branch.as_deref()).await {
                Err(Failure::Transient(_)) if failures < CLONE_TRIES => {
                    sleep(back_off(failures).unwrap_or_default()).await
                }
                outcome => return Ok(outcome?),
            }
            failures += 1;
        }
    }

    async fn start_pipeline(&self, id: &str, name: &str, service: &Service, source: &str) -> Outcome<()> {
        let (checkout, folder, source) = (self.checkout(service).await?, service.folder.clone(), source.to_owned());
        let open = move || -> Outcome<Project> {
            checkout.fetch_submodules()?;
            let project = Project::open(checkout.path().join(&folder).join(&source))?;
            if project.text(&source).is_none() {
                return Err(format!("`folder` must be the folder of the project's foundry.toml or Hardhat config, with `{source}` relative to it").into());
            }
            // The clone is about to go, and the project holds every text that it needs.
            Ok(Project { kind: Kind::Submitted, root: PathBuf::new(), ..project })
        };
        let code = Code::Project(Box::new(spawn_blocking(open).await??));

        // Alerts come in bursts, and one pipeline heals what they are all about.
        let _one_at_a_time = self.submitting.lock();
        let running = self
            .store()
            .unfinished()?
            .into_iter()
            .find(|other| service.address.is_some() && other.contract_address == service.address);
        let pipeline = match running {
            Some(running) => running.pipeline_id,
            None => {
                let mut options = self.engine.heal_options();
                options.verify.contract.clone_from(&service.contract);
                let submission = Submission { title: name.to_owned(), code, address: service.address, options };
                self.engine
                    .submit(submission, &Submitter { name: &format!("service:{name}"), idempotency_key: Some(id) })?
            }
        };
        Ok(self.update_incident(id, |incident| {
            (incident.status, incident.reason) = (IncidentStatus::InPipeline, "a pipeline is at work on it".to_owned());
            incident.pipeline_id = Some(pipeline);
        })?)
    }

    async fn repair_app(&self, incident: &Incident, service: &Service) -> Outcome<()> {
        let _turn = self.app_repairs.acquire().await?;
        let checkout = self.checkout(service).await?;
        let mut job = Job {
            // More events may have been folded in during the wait, one with a stack trace among them.
            log: self.incident(&incident.id)?.map(|latest| latest.detail).unwrap_or_default(),
            traces: incident.agent.as_ref().map(|agent| self.traces(agent)).transpose()?.unwrap_or_default(),
            check: service.check.clone(),
            replay: service.replay.clone(),
            objective: service.objective.clone(),
            protected: self.options.github.settings().exclude.clone(),
            ..Job::new(checkout.path().join(&service.folder))
        };
        let (this, id) = (self.clone(), incident.id.clone());
        let events = Events::new(move |event| drop(this.update_incident(&id, |incident| incident.follow(event))));
        let (archive, sources, models) = (self.archive(), service.specs.clone(), self.engine.heal_options().models);
        let install = service.install.clone();
        let report = spawn_blocking(move || {
            install.iter().try_for_each(|command| salve_app::install(&job.repository, command))?;
            for source in sources {
                let current = Document::load(&source)?;
                job.specs.push((archive.remember(&source, &current)?, current));
            }
            salve_app::heal(&job, models.as_ref(), &events)
        });
        let report = report.await??;

        if !report.diff.is_empty() {
            let proposal = app_proposal(&report, service.repository.clone(), service.branch.clone(), &service.folder);
            self.propose(proposal, None, Some(&incident.id), service.auto_pr && report.status == AppStatus::Healed)?;
        }
        Ok(self.update_incident(&incident.id, |incident| {
            let (status, reason) = match report.status {
                AppStatus::Healed => (IncidentStatus::Healed, "the fault is reproduced, and gone after the patch"),
                AppStatus::Unproven => {
                    (IncidentStatus::Unproven, "there is a patch, but nothing shows that it is the whole fix")
                }
                AppStatus::Unhealed if report.questions.is_empty() => {
                    (IncidentStatus::Unhealed, "no patch passed; the diagnosis is below")
                }
                AppStatus::Unhealed => (IncidentStatus::Unhealed, "a person must decide something first"),
            };
            (incident.status, incident.reason, incident.report) = (status, reason.to_owned(), Some(report));
        })?)
    }

    /// Keeps a copy of each vendor's document from before it drifts, and turns slow queries into incidents.
    pub(super) async fn look_around(self) -> Result<Duration> {
        for (name, service) in self.services().iter() {
            for source in service.specs.clone() {
                let archive = self.archive();
                let kept = spawn_blocking(move || {
                    Document::load(&source).and_then(|current| archive.remember(&source, &current))
                })
                .await;
                if let Ok(Err(error)) = kept {
                    tracing::warn!(service = name, %error, "cannot keep a copy of a vendor's document");
                }
            }
            let Some(url) = &service.database_url else { continue };
            match slow_queries::read(url.expose_secret(), SLOW_QUERY).await {
                Ok(lines) => {
                    // The counters are cumulative, so a statement is one event however often it is seen.
                    let alert = |line: &String| {
                        let statement = line.split_once(": ").map_or(line.as_str(), |(_, statement)| statement);
                        Alert {
                            event: Alert::from_text("", statement, Urgency::Medium, name).event,
                            ..Alert::from_text(line, line, Urgency::Medium, name)
                        }
                    };
                    self.receive("postgres", &lines.iter().map(alert).collect::<Vec<_>>())?;
                }
                Err(error) => tracing::warn!(service = name, %error, "cannot look for slow queries"),
            }
        }
        sleep(LOOK_EVERY).await;
        Ok(Duration::ZERO)
    }
}
