//! The proof of a patch: policy, syntax, and then the team's own checks, before and after.

mod policy;
mod workspace;

use globset::GlobSet;
use salve_core::{Event, Events, Phase, Stage};

pub use workspace::install;
pub(crate) use workspace::{Run, Workspace};

use crate::{
    AppError, AppStatus, Job, Step,
    repository::{Patch, Repository},
    traces::Regression,
};

pub(crate) struct Prover<'a> {
    job: &'a Job,
    repository: &'a Repository,
    regression: Option<&'a Regression>,
    protected: GlobSet,
    events: &'a Events,
    before: Option<Results>,
}

struct Results {
    check: Option<Run>,
    /// For each trace replayed, what is wrong with the answer.
    replays: Vec<Option<String>>,
}

impl<'a> Prover<'a> {
    pub(crate) fn new(
        job: &'a Job,
        repository: &'a Repository,
        regression: Option<&'a Regression>,
        events: &'a Events,
    ) -> Result<Self, AppError> {
        let protected = salve_connect::pulls::protected_paths(&job.protected).map_err(AppError::Settings)?;
        Ok(Self { job, repository, regression, protected, events, before: None })
    }

    fn run(&self, patch: &Patch) -> Result<Results, AppError> {
        let workspace = Workspace::new(self.repository, patch, self.job.time_limit)?;
        let check = self.job.check.as_ref().map(|command| workspace.run(command, "")).transpose()?;
        let replays = match (self.regression, &self.job.replay) {
            (Some(regression), Some(command)) => regression.replay(&workspace, command)?,
            _ => Vec::new(),
        };
        Ok(Results { check, replays })
    }

    pub(crate) fn prove(&mut self, patch: &Patch) -> Result<(AppStatus, Vec<Step>), AppError> {
        let (mut steps, events) = (Vec::new(), self.events);
        let mut step = |name: &str, outcome: Result<String, String>| {
            let passed = outcome.is_ok();
            let step = Step { name: name.to_owned(), passed, detail: outcome.unwrap_or_else(|detail| detail) };
            let message = format!("{name}: {}", if passed { "passed" } else { "failed" });
            events.emit(Event::new(Stage::Verify, Phase::Progress, message).with("step", &step));
            steps.push(step);
            passed
        };
        if !step("policy", policy::allows(self.repository, patch, &self.protected))
            || !step("syntax", policy::parses(self.repository, patch))
        {
            return Ok((AppStatus::Unhealed, steps));
        }

        let before = match self.before.take() {
            Some(before) => before,
            None => self.run(&Patch::new())?,
        };
        let after = self.run(patch)?;
        let failed_replays = before.replays.iter().flatten().count();
        let failure = match &before.check {
            _ if failed_replays > 0 => Ok(format!("{failed_replays} of {} replayed traces fail", before.replays.len())),
            Some(check) if !check.passed => Ok(check.said()),
            Some(_) => Err("the check passes without the patch, so it does not show the fault".to_owned()),
            None => Err("nothing fails without the patch: give a command with --check or --replay".to_owned()),
        };
        let reproduced = step("fails before the patch", failure);
        let mut holds = true;
        if let Some(check) = &after.check {
            holds &= step("check passes after it", if check.passed { Ok(check.said()) } else { Err(check.said()) });
        }
        if !after.replays.is_empty() {
            let wrong: Vec<&str> = after.replays.iter().flatten().map(String::as_str).collect();
            let outcome =
                if wrong.is_empty() { Ok(format!("all {} pass", after.replays.len())) } else { Err(wrong.join("\n")) };
            holds &= step("traces replay after it", outcome);
        }
        self.before = Some(before);
        let status = match (holds, reproduced) {
            (false, _) => AppStatus::Unhealed,
            (true, false) => AppStatus::Unproven,
            (true, true) => AppStatus::Healed,
        };
        Ok((status, steps))
    }
}
