//! The fixtures compiled, and other people's contracts as they publish them.

use std::{
    fmt::Display,
    fs,
    path::Path,
    sync::{Arc, LazyLock},
};

use alloy::{
    dyn_abi::{JsonAbiExt, Specifier},
    json_abi::Function,
};
use alloy_primitives::Bytes;
use salve_chain::{
    Release,
    source::{CodeVersion, views},
};
use salve_exec::tools;
use salve_solidity::{
    compile::{Artifact, Build, compile},
    project::Project,
};

pub(crate) const OPENZEPPELIN_4: &str = "4.9.6";

pub(crate) type Arguments<'a> = &'a [&'a (dyn Display + Sync)];

static VAULTS: LazyLock<Arc<Build>> =
    LazyLock::new(|| build(include_str!("../../fixtures/Vaults.sol"), tools::OPENZEPPELIN_VERSION));
static OLDER: LazyLock<Arc<Build>> = LazyLock::new(|| build(include_str!("../../fixtures/Older.sol"), OPENZEPPELIN_4));

pub(crate) fn project(source: &str, openzeppelin: Option<&str>) -> Project {
    Project::from_sources([("Fixture.sol".into(), source.into())].into(), openzeppelin).unwrap()
}

fn build(source: &str, openzeppelin: &str) -> Arc<Build> {
    compile(&project(source, Some(openzeppelin)), "Fixture.sol").unwrap()
}

pub(crate) fn artifact(name: &str) -> &'static Artifact {
    if name.starts_with("Older") { OLDER.artifact(name) } else { VAULTS.artifact(name) }.unwrap()
}

/// As if `new` were the patched form of `old`.
pub(crate) fn release(old: &str, new: &str) -> Release {
    let version =
        |name| CodeVersion { artifact: artifact(name).clone(), creation: artifact(name).creation.bytes.clone() };
    let (compiler, views) = (VAULTS.compiler.clone(), views(&artifact(new).abi));
    Release {
        compiler,
        old: version(old),
        new: version(new),
        libraries: Vec::new(),
        views,
        diff: format!("-{old}\n+{new}\n"),
    }
}

pub(crate) fn call(signature: &str, arguments: Arguments<'_>) -> Bytes {
    let function = Function::parse(signature).unwrap();
    let values = function
        .inputs
        .iter()
        .zip(arguments)
        .map(|(input, value)| input.resolve().unwrap().coerce_str(&value.to_string()).unwrap());
    function.abi_encode_input(&values.collect::<Vec<_>>()).unwrap().into()
}

/// `types` is the constructor's, as in `(address,bytes)`.
pub(crate) fn with_arguments(creation: &[u8], types: &str, arguments: Arguments<'_>) -> Bytes {
    [creation, &call(&format!("f{types}"), arguments)[4..]].concat().into()
}

pub(crate) fn published(artifact: &Path) -> Bytes {
    let artifact: serde_json::Value = serde_json::from_str(&fs::read_to_string(artifact).unwrap()).unwrap();
    artifact["bytecode"].as_str().unwrap().parse().unwrap()
}

pub(crate) fn openzeppelin(name: &str, types: &str, arguments: Arguments<'_>) -> Bytes {
    openzeppelin_of(tools::OPENZEPPELIN_VERSION, name, types, arguments)
}

pub(crate) fn openzeppelin_of(release: &str, name: &str, types: &str, arguments: Arguments<'_>) -> Bytes {
    let file =
        tools::openzeppelin(release).unwrap().join(format!("@openzeppelin/contracts/build/contracts/{name}.json"));
    with_arguments(&published(&file), types, arguments)
}
