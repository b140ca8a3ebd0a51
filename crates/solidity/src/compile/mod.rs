//! Project to bytecode, through a native solc or warm solc-js processes, cached by content.

mod artifact;
mod cache;
mod choose;
mod native;
mod pool;

use std::{sync::Arc, time::Duration};

use foundry_compilers_artifacts_solc::{Settings, SolcLanguage};
use semver::Version;
use serde_json::{Value, json};

pub use artifact::{Artifact, Build, Code, Immutable, Link};
pub use choose::{compiler_for, known_compilers};
pub use native::{compiler_stores, installed_compilers};
pub use pool::solc_shim;

use crate::project::{MissingImport, Project};

const TIME_LIMIT: Duration = Duration::from_secs(600);
const MEMORY_LIMIT: u64 = 4 << 30;
const OUTPUTS: [&str; 10] = [
    "abi",
    "storageLayout",
    "transientStorageLayout",
    "evm.bytecode.object",
    "evm.bytecode.linkReferences",
    "evm.deployedBytecode.object",
    "evm.deployedBytecode.sourceMap",
    "evm.deployedBytecode.linkReferences",
    "evm.deployedBytecode.immutableReferences",
    "evm.bytecode.sourceMap",
];

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("{0} is not in the project")]
    UnknownFile(String),
    #[error(transparent)]
    MissingImport(#[from] MissingImport),
    #[error("no compiler fits {file}: {reason}")]
    NoCompiler { file: String, reason: String },
    #[error("the compiler settings are not valid: {0}")]
    Settings(String),
    /// The source is at fault; every other variant means that the compiler could not judge it.
    #[error("solc {compiler} refuses the source:\n{}", messages.join("\n"))]
    Refused { compiler: Version, messages: Vec<String> },
    #[error("solc {compiler} failed: {reason}")]
    Crashed { compiler: Version, reason: String },
    #[error("no contract is named `{name}`; there are: {}", known.join(", "))]
    NoContract { name: String, known: Vec<String> },
    #[error("`{name}` is ambiguous; name one of: {}", matches.join(", "))]
    Ambiguous { name: String, matches: Vec<String> },
    #[error("the library {0} must be deployed and linked first")]
    Unlinked(String),
    #[error(transparent)]
    Exec(#[from] salve_exec::ExecError),
}

/// The contracts of `file`, and the libraries that they link.
pub fn compile(project: &Project, file: &str) -> Result<Arc<Build>, CompileError> {
    compile_files(project, &[file])
}

/// The same for several files in one run, with the first one's settings.
pub fn compile_files(project: &Project, files: &[&str]) -> Result<Arc<Build>, CompileError> {
    let compiler = compiler_for(project, files)?;
    let mut input = standard_input(project, files, &compiler)?;
    let mut wanted: Vec<String> = files.iter().map(|file| (*file).to_owned()).collect();
    // Code generation is most of the time, so a library is built only once something links it.
    loop {
        input["settings"]["outputSelection"] = wanted.iter().map(|file| (file, json!({"*": OUTPUTS}))).collect();
        let build = Build::parse(&compiler, &run(&compiler, &input)?)?;
        let known = wanted.len();
        for link in build.artifacts.iter().flat_map(|artifact| artifact.creation.links.iter()) {
            if !wanted.contains(&link.file) {
                wanted.push(link.file.clone());
            }
        }
        if wanted.len() == known {
            return Ok(Arc::new(build));
        }
    }
}

/// solc's standard input for `files` and their imports, with no outputs selected.
pub fn standard_input(project: &Project, files: &[&str], compiler: &Version) -> Result<Value, CompileError> {
    let mut names = Vec::new();
    for file in files {
        if !project.files.contains_key(*file) {
            return Err(CompileError::UnknownFile((*file).to_owned()));
        }
        if let Some(missing) = project.missing_import(file) {
            return Err(missing.into());
        }
        names.extend(project.closure(file));
    }
    names.sort_unstable();
    names.dedup();

    let own = project.settings_for(files.first().unwrap_or(&""));
    let mut wanted = json!({"optimizer": {"enabled": own.optimizer, "runs": own.runs}, "outputSelection": {}});
    wanted["viaIR"] = own.via_ir.then_some(true).into();
    wanted["evmVersion"] = own.evm_version.as_deref().map(evm_spelling).into();
    for (key, value) in own.extra.iter().filter(|(key, _)| *key != "remappings") {
        wanted[key] = value.clone();
    }
    let mut settings: Settings =
        serde_json::from_value(wanted).map_err(|error| CompileError::Settings(error.to_string()))?;
    settings.sanitize(compiler, SolcLanguage::Solidity);
    let mut settings = json!(settings);
    settings["remappings"] = project.remappings_for(&names).iter().map(ToString::to_string).collect();

    let sources: Value =
        names.iter().map(|name| (*name, json!({"content": project.files[*name].parseable()}))).collect();
    Ok(json!({"language": "Solidity", "sources": sources, "settings": settings}))
}

/// forge takes a hardfork's name in any case.
fn evm_spelling(name: &str) -> String {
    name.to_lowercase().replace("whistle", "Whistle").replace("dragon", "Dragon")
}

/// Runs any standard input. Errors in the source are in the output, as solc reports them.
pub fn compile_json(compiler: &Version, input: &Value) -> Result<Value, CompileError> {
    serde_json::from_str(&run(compiler, input)?)
        .map_err(|error| CompileError::Crashed { compiler: compiler.clone(), reason: error.to_string() })
}

/// Starts loading `processes` copies of the compiler for `file`, so that compiles soon after need not wait for that.
pub fn warm_up(project: &Project, file: &str, processes: usize) {
    if let Ok(compiler) = compiler_for(project, &[file])
        && native::find(&compiler).is_none()
    {
        pool::warm_up(&compiler, processes);
    }
}

fn run(compiler: &Version, input: &Value) -> Result<String, CompileError> {
    let input = input.to_string();
    cache::get_or_insert(compiler, &input, || match native::find(compiler) {
        Some(solc) => native::run(&solc, compiler, &input),
        None => pool::run(compiler, &input),
    })
}
