//! One task, from text to a patch that is ready to rehearse.

use std::error::Error;

use salve_chain::source;
use salve_core::{Event, Events, HealReport, Phase, Stage, Verdict};
use salve_heal::evidence::Evidence;
use salve_solidity::project::Project;

use super::{Analysis, Code, Task};

/// Every failure here ends as a message to the user.
type Outcome<T> = Result<T, Box<dyn Error>>;

pub(super) fn run(task: Task, events: &Events) -> Outcome<Analysis> {
    let Task { code, mut options, live_code, claimed } = task;
    let project = open(code)?;
    let Some(live_code) = live_code else {
        let report = salve_heal::heal(&project, &options, events)?;
        return Ok(analysis(report));
    };

    events.say(Stage::Inspect, Phase::Progress, "comparing the source with the live code");
    let matched = source::match_source(&project, &live_code, options.verify.contract.as_deref())?;
    let message = format!("{} in {} is the live code", matched.name, matched.file);
    events.emit(Event::new(Stage::Inspect, Phase::Finished, message).with("contract", &matched.name));

    options.verify.contract = Some(matched.qualified_name());
    options.verify.behind_proxy = true;
    let report = match claimed {
        Some(claimed) => salve_heal::recheck(&matched.project, &claimed, &options, events)?,
        None => salve_heal::heal(&matched.project, &options, events)?,
    };
    let deployable = report.chosen_candidate().filter(|candidate| candidate.verdict() != Verdict::Refuse);
    let patched = deployable.map(|candidate| matched.project.with_edits(&candidate.edits)).transpose()?;
    let release = patched.map(|patched| source::release(&matched, &patched, &live_code)).transpose()?;
    Ok(Analysis { contract: Some(matched.name), release, ..analysis(report) })
}

fn open(code: Code) -> Outcome<Project> {
    let project = match code {
        Code::Project(project) => *project,
        Code::Sources { sources, compiler, openzeppelin } => {
            let mut project = Project::from_sources(sources, openzeppelin.map(|it| it.to_string()).as_deref())?;
            project.settings.versions.extend(compiler);
            project
        }
    };
    if project.selected().next().is_none() {
        return Err("the sources hold no contract of your own, tests, scripts and dependencies aside".into());
    }
    if let Some(missing) = project.selected().find_map(|(file, _)| project.missing_import(file)) {
        return Err(missing.into());
    }
    Ok(project)
}

fn analysis(report: HealReport) -> Analysis {
    Analysis { evidence: Evidence::of_heal(&report).markdown(), report, contract: None, release: None }
}
