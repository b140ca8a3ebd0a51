//! Counts the deployable contracts of a project that the world builder gets working unaided.
//!
//! `cargo run --release -p salve-harness --example worlds -- PROJECT...`

use std::collections::BTreeSet;

use alloy_json_abi::StateMutability;
use salve_harness::{
    fuzz::Generator,
    world::{Subject, World, WorldOptions},
};
use salve_solidity::{
    compile::{compile, compile_files},
    model::Model,
    project::Project,
};

const CALLS: usize = 600;
const SEQUENCE: usize = 30;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut contracts, mut started, mut working) = (0, 0, 0);
    for path in std::env::args().skip(1) {
        let project = Project::open(&path)?;
        let model = Model::read(&project);
        let own = model.contracts().iter().filter(|it| model[it.span.file].reported && model.is_deployable(it.id));
        let own: Vec<_> = own.map(|contract| (model[contract.span.file].path.as_str(), &contract.name)).collect();
        let files: BTreeSet<&str> = own.iter().map(|(file, _)| *file).collect();
        let together = compile_files(&project, &files.into_iter().collect::<Vec<_>>()).ok();
        for (file, name) in own {
            let build = together.clone().map_or_else(|| compile(&project, file), Ok);
            let subject = match build.map_err(Into::into).and_then(|build| Subject::new(build, file, name)) {
                Ok(subject) => subject,
                Err(error) => {
                    println!("{name}: not counted: {}", error.to_string().lines().take(2).collect::<String>());
                    continue;
                }
            };
            contracts += 1;
            match World::build(&model, subject, &WorldOptions::default()) {
                Err(error) => println!("{error}"),
                Ok(world) => {
                    let (all, failing) = exercise(&world);
                    started += 1;
                    working += usize::from(2 * failing.len() <= all);
                    println!(
                        "{name} ({:?}): {} of {all} functions work; not {failing:?}",
                        world.proxy,
                        all - failing.len()
                    );
                }
            }
        }
    }
    println!("of {contracts} contracts, {started} start, and in {working} at least half of the functions succeed");
    Ok(())
}

/// How many functions change state, leaving out those that run once, and the names of those that never succeed.
fn exercise(world: &World) -> (usize, Vec<&str>) {
    let mut generator = Generator::new(world, 0);
    let (mut succeeded, mut evm) = (BTreeSet::new(), world.evm.clone());
    let functions = world.subject.artifact().abi.functions();
    let functions: Vec<_> = functions
        .filter(|it| !matches!(it.state_mutability, StateMutability::View | StateMutability::Pure))
        .filter(|it| !it.name.to_lowercase().contains("init"))
        .collect();
    for index in 0..CALLS + 30 * functions.len() {
        if index % SEQUENCE == 0 {
            generator.restart();
            evm = world.evm.clone();
        }
        let (call, trace) = generator.step(&mut evm);
        succeeded.extend(call.selector().filter(|_| trace.succeeded() && call.to == world.target));
    }
    (
        functions.len(),
        functions.iter().filter(|it| !succeeded.contains(&it.selector())).map(|it| it.name.as_str()).collect(),
    )
}
