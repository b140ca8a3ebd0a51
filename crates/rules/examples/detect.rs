//! Runs the rules on files or folders, and prints each finding as a line of JSON.
//!
//! `cargo run -p salve-rules --example detect -- PATH...`

use std::{error::Error, time::Instant};

use salve_solidity::{model::Model, project::Project};

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<_> = std::env::args().skip(1).collect();
    let model = Model::read(&Project::open_all(&paths)?);
    let start = Instant::now();
    let detections = salve_rules::detect::detect(&model);
    eprintln!("{} findings in {:.0?}; {} files skipped", detections.len(), start.elapsed(), model.skipped.len());
    for detection in detections {
        println!("{}", serde_json::to_string(&detection.finding)?);
    }
    Ok(())
}
