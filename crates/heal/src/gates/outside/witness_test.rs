//! A person's Foundry test, as the witness and the trigger of a bug that no rule found.
//!
//! The test must fail on the old code and pass on the new. Its traces show which calls the patch now refuses, and
//! with what error: gate 5 excuses a call only if it is to the same function and is refused in the same way.

use std::{collections::BTreeMap, error::Error, fs, sync::OnceLock};

use alloy_primitives::{Address, Bytes, Selector};
use itertools::Itertools;
use salve_evm::Evm;
use salve_harness::{
    fuzz::{Allowed, Run, Trigger},
    world::World,
};
use salve_solidity::project::Project;
use serde::Deserialize;

use super::{copy::Copy, suite};
use crate::gates::{Checks, pairs::Pair, trial::Trial};

const FILE: &str = "test/SalveWitness.t.sol";
/// `Error(string)`, whose text is what tells one refusal from another.
const PLAIN_ERROR: [u8; 4] = [0x08, 0xc3, 0x79, 0xa0];

/// The test's runs on the old and the new code, made once for gates 1 and 5.
pub(crate) type WitnessRuns = OnceLock<Result<[Tests; 2], String>>;
type Tests = BTreeMap<String, Test>;

#[derive(Deserialize)]
struct Suite {
    test_results: Tests,
}

#[derive(Deserialize)]
pub(crate) struct Test {
    status: String,
    reason: Option<String>,
    #[serde(default)]
    traces: Vec<(String, Arena)>,
}

#[derive(Deserialize)]
struct Arena {
    arena: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    parent: Option<usize>,
    trace: Step,
}

#[derive(Deserialize)]
struct Step {
    success: bool,
    caller: Address,
    address: Address,
    kind: String,
    data: Bytes,
    output: Bytes,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Refusal {
    selector: Option<Selector>,
    error: Bytes,
    /// The contract was already running when it was called.
    reentered: bool,
}

/// Adds the test's result to gate 1, and says whether there is a test.
pub(in crate::gates) fn check(trial: &Trial, checks: &mut Checks) -> bool {
    let Some(runs) = runs(trial) else { return false };
    let [old, new] = match runs {
        Ok(runs) => runs,
        Err(reason) => {
            checks.gap(format!("the witness test could not be run: {reason}"));
            return true;
        }
    };
    let passes = |test: &Test| test.status == "Success";
    let shown = old.iter().filter(|(name, test)| test.status == "Failure" && !name.starts_with("setUp")).collect_vec();
    if shown.is_empty() {
        let why = if old.values().all(passes) { "no test in it fails" } else { "its set-up fails" };
        checks.gap(format!("the witness test shows no bug: on the old code {why}"));
        return true;
    }
    for name in old.keys().filter(|name| old[*name].status != "Skipped") {
        match new.get(name) {
            Some(test) if passes(test) => {}
            test => {
                let reason = test.and_then(|test| test.reason.as_deref()).unwrap_or("it did not run to its end");
                checks.fail(format!("the witness test {name} fails on the new code: {reason}"));
            }
        }
    }
    checks
        .held(format!("{} fails on the old code and passes on the new", shown.iter().map(|(name, _)| name).join(", ")));
    checks.note("other ways to the bug that the witness test shows, which no rule can search for");
    if !refusals(old, new).is_empty() {
        checks.note("whether every call that the patch refuses as it does in the witness test should be refused");
    }
    true
}

pub(in crate::gates) fn trigger(trial: &Trial, pair: &Pair, old: &World) -> Option<Box<dyn Trigger>> {
    let [before, after] = runs(trial)?.as_ref().ok()?;
    let new = old.redeploy(pair.new.clone()).ok()?;
    Some(Box::new(Refused { refusals: refusals(before, after), new }))
}

fn runs<'t>(trial: &'t Trial) -> Option<&'t Result<[Tests; 2], String>> {
    let text = trial.options.witness_test.as_ref()?;
    Some(trial.witness_runs.get_or_init(|| {
        let file =
            trial.pairs.first().map(|pair| pair.old.artifact().file.as_str()).ok_or("there is no contract to test")?;
        let run = |project: &Project| run(project, file, text, trial.options.seed).map_err(|error| error.to_string());
        Ok([run(&trial.old.project)?, run(&trial.new.project)?])
    }))
}

fn run(project: &Project, file: &str, text: &str, seed: u64) -> Result<Tests, Box<dyn Error + Send + Sync>> {
    let copy = Copy::of(project)?;
    // A test that is already in the project runs where it is, so that its relative imports hold.
    let in_project = project.files.iter().find(|(_, source)| *source.text == *text).map(|(name, _)| name.as_str());
    let path = in_project.unwrap_or(FILE);
    if in_project.is_none() {
        fs::create_dir_all(copy.root().join("test"))?;
        fs::write(copy.root().join(FILE), text)?;
    }
    let report = suite::forge_report(project, file, seed, &copy, &["-vvvv", "--match-path", path])?;
    let suites: BTreeMap<String, Suite> = serde_json::from_str(&report)?;
    Ok(suites.into_values().flat_map(|suite| suite.test_results).collect())
}

fn failures(test: &Test) -> impl Iterator<Item = Refusal> {
    test.traces.iter().flat_map(|(_, Arena { arena })| {
        arena.iter().filter(|node| !node.trace.success && node.trace.kind != "DELEGATECALL").map(|node| {
            let mut outer = std::iter::successors(node.parent, |&index| arena.get(index)?.parent);
            let is_running =
                |index: usize| arena.get(index).is_some_and(|outer| outer.trace.address == node.trace.address);
            Refusal {
                selector: node.trace.data.first_chunk::<4>().map(Selector::from),
                error: error_of(&node.trace.output),
                reentered: node.trace.caller != node.trace.address && outer.any(is_running),
            }
        })
    })
}

fn error_of(output: &Bytes) -> Bytes {
    if output.starts_with(&PLAIN_ERROR) { output.clone() } else { output.slice(..output.len().min(4)) }
}

/// The calls that fail on the new code and not on the old, in the tests that show the bug.
fn refusals(old: &Tests, new: &Tests) -> Vec<Refusal> {
    let shown = old.iter().filter(|(_, test)| test.status == "Failure");
    let pairs = shown.filter_map(|(name, before)| Some((failures(before).collect_vec(), new.get(name)?)));
    pairs
        .flat_map(|(before, after)| failures(after).filter(move |refusal| !before.contains(refusal)))
        .unique()
        .collect()
}

struct Refused {
    refusals: Vec<Refusal>,
    new: World,
}

impl Trigger for Refused {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let (target, call) = (old.world.target, old.call);
        if self.refusals.iter().any(|refusal| refusal.reentered) && old.trace.reentries(target).next().is_some() {
            return Allowed::for_reentry(call);
        }
        let mut evm: Evm = old.before.clone();
        evm.copy_code(old.world.implementation_in(&evm), &self.new.evm, self.new.implementation);
        let trace = evm.run(&call.tx(&evm));
        let refusal = Refusal { selector: call.selector(), error: error_of(&trace.output), reentered: false };
        if !trace.succeeded() && self.refusals.contains(&refusal) { vec![Allowed::Revert] } else { Vec::new() }
    }
}
