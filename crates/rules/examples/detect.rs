//! Runs the rules on a file or folder, and prints each finding as a line of JSON.
//! With a contract's name, prints what the rules see of that contract instead.
//!
//! `cargo run -p salve-rules --example detect -- PATH [CONTRACT]`

use std::{error::Error, time::Instant};

use salve_rules::{analysis::ContractAnalysis, detect::detect};
use salve_solidity::{model::Model, project::Project};

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let model = Model::read(&Project::open(args.next().ok_or("usage: detect PATH [CONTRACT]")?)?);
    if let Some(name) = args.next() {
        for contract in model.contracts().iter().filter(|contract| contract.name == name) {
            let analysis = ContractAnalysis::new(&model, contract.id);
            analysis.entries.iter().for_each(|entry| println!("{}", analysis.describe(entry)));
        }
        return Ok(());
    }
    let start = Instant::now();
    let detections = detect(&model);
    eprintln!("{} findings in {:.0?}; {} files skipped", detections.len(), start.elapsed(), model.skipped.len());
    for detection in detections {
        println!("{}", serde_json::to_string(&detection.finding)?);
    }
    Ok(())
}
