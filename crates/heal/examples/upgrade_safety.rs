//! Gate 3's static checks alone, for `scripts/compare-upgrades-core`: a question on stdin, the answer on stdout.

use std::{collections::BTreeMap, error::Error, io};

use salve_heal::gates::{safety::hazards, storage};
use salve_solidity::{model::Model, project::Project};
use serde::Deserialize;
use serde_json::json;

/// Contracts are named `file:Name`.
#[derive(Deserialize)]
struct Question {
    sources: BTreeMap<String, String>,
    /// The libraries that each contract links.
    contracts: BTreeMap<String, Vec<String>>,
    upgrades: Vec<(String, String)>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let question: Question = serde_json::from_reader(io::stdin().lock())?;
    let model = Model::read(&Project::from_sources(question.sources, None)?);
    let find = |name: &str| name.split_once(':').and_then(|(file, name)| Some(model.contract(file, name)?.id));
    let layout = |name: &str| storage::read(&model, find(name)?);

    let kinds = |(name, links): (&String, &Vec<String>)| {
        let found = find(name).map(|contract| hazards(&model, contract, links, &|_| true));
        (name.clone(), found.map(|found| found.iter().map(|hazard| hazard.problem.kind).collect::<Vec<_>>()))
    };
    let problems = |(old, new): &(String, String)| {
        let found = storage::compare(&layout(old)?, &layout(new)?, &|_| true);
        Some(found.iter().map(|problem| format!("[{}] {}", problem.kind, problem.message)).collect::<Vec<_>>())
    };
    let contracts: BTreeMap<_, _> = question.contracts.iter().map(kinds).collect();
    let upgrades: Vec<_> = question.upgrades.iter().map(problems).collect();
    println!("{}", json!({"contracts": contracts, "upgrades": upgrades}));
    Ok(())
}
