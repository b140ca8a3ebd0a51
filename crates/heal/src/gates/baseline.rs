//! The old code, with all that is worked out about it once and then serves every candidate.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use itertools::Itertools;
use parking_lot::Mutex;
use salve_core::{Route, ScanReport};
use salve_harness::world::{Subject, World};
use salve_rules::detect::Detection;
use salve_solidity::project::Project;

use super::{files::is_own, outside::TestResults, trial::Code};
use crate::{HealError, VerifyOptions, scan::Scan};

type Built = Result<Arc<World>, String>;

pub(crate) struct Baseline {
    pub(crate) code: Code,
    /// `detections[i].finding` is `report.findings[i]`.
    pub(crate) detections: Vec<Detection>,
    pub(crate) report: ScanReport,
    pub(crate) route: Route,
    worlds: Mutex<HashMap<String, Built>>,
    pub(super) tests: OnceLock<Result<TestResults, String>>,
}

impl Baseline {
    pub(crate) fn new(project: &Project, scan: Scan, route: Route, options: &VerifyOptions) -> Result<Self, HealError> {
        let Scan { model, detections, report, .. } = scan;
        if let Some(name) = &options.contract {
            let own = model
                .contracts()
                .iter()
                .filter(|it| is_own(project, &model[it.span.file].path) && model.is_deployable(it.id));
            let known =
                own.map(|contract| format!("{}:{}", model[contract.span.file].path, contract.name)).collect_vec();
            let matches = known
                .iter()
                .filter(|known| *known == name || known.ends_with(&format!(":{name}")))
                .cloned()
                .collect_vec();
            match matches.len() {
                0 => return Err(HealError::NoContract { name: name.clone(), known }),
                1 => {}
                _ => return Err(HealError::Ambiguous { name: name.clone(), matches }),
            }
        }
        let code = Code { project: project.clone(), model };
        Ok(Self { code, detections, report, route, worlds: Mutex::default(), tests: OnceLock::new() })
    }

    /// The old contract, set up; or why that failed.
    pub(super) fn world(&self, subject: &Subject, options: &VerifyOptions) -> Built {
        let key = subject.artifact().qualified_name();
        // The lock is not held while building, which may wait on other threads.
        if let Some(built) = self.worlds.lock().get(&key) {
            return built.clone();
        }
        let built = World::build(&self.code.model, subject.clone(), &options.setup);
        self.worlds.lock().entry(key).or_insert(built.map(Arc::new).map_err(|error| error.to_string())).clone()
    }
}
