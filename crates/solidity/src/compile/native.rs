//! The native compilers that the user already has.

use std::{
    collections::BTreeMap,
    env, fs,
    io::Read,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use salve_exec::{Program, tools};
use semver::Version;

use super::{CompileError, MEMORY_LIMIT, TIME_LIMIT};

/// Where forge, Hardhat and solc-select keep compilers, under the home folder.
const STORES: [&str; 6] = [
    ".svm",
    ".local/share/svm",
    "Library/Application Support/svm",
    ".cache/hardhat-nodejs/compilers-v2/linux-amd64",
    ".cache/hardhat-nodejs/compilers-v3/linux-amd64",
    ".solc-select/artifacts",
];

/// The folders in which other tools keep compilers, whether or not they exist.
pub fn compiler_stores() -> impl Iterator<Item = PathBuf> {
    env::home_dir().into_iter().flat_map(|home| STORES.map(|store| home.join(store)))
}

/// Those in the stores, and the one on PATH or in `SALVE_SOLC`.
pub fn installed_compilers() -> &'static BTreeMap<Version, PathBuf> {
    static INSTALLED: LazyLock<BTreeMap<Version, PathBuf>> = LazyLock::new(|| {
        let files = compiler_stores()
            .flat_map(|store| entries(&store))
            .flat_map(|entry| if entry.is_dir() { entries(&entry) } else { vec![entry] });
        let stored = files.filter_map(|file| {
            let name = file.file_name()?.to_str()?.strip_prefix("solc-").filter(|name| !name.ends_with(".work"))?;
            Some((version_in(name)?, file))
        });
        stored
            .chain(
                tools::find("solc")
                    .filter(|solc| is_compiler(solc))
                    .and_then(|solc| Some((reported_version(&solc)?, solc))),
            )
            .collect()
    });
    &INSTALLED
}

/// A script named `solc` on PATH is a version manager's, and even `--version` can make it download a compiler.
fn is_compiler(solc: &Path) -> bool {
    let mut start = [0; 2];
    let is_script = fs::File::open(solc).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"#!";
    !is_script || env::var_os("SALVE_SOLC").is_some()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn version_in(text: &str) -> Option<Version> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| word.parse().ok())
}

fn reported_version(solc: &Path) -> Option<Version> {
    version_in(&Program::new(solc).arg("--version").timeout(Duration::from_secs(30)).run().ok()?.stdout_text())
}

pub(super) fn find(compiler: &Version) -> Option<PathBuf> {
    installed_compilers().get(compiler).cloned()
}

pub(super) fn run(solc: &Path, compiler: &Version, input: &str) -> Result<String, CompileError> {
    let crashed = |reason: String| CompileError::Crashed { compiler: compiler.clone(), reason };
    // solc may read imports below its working directory, so it gets an empty one.
    let empty = tempfile::tempdir().map_err(|error| crashed(error.to_string()))?;
    let solc = Program::new(solc).arg("--standard-json").cwd(empty.path()).stdin(input);
    let output = solc.timeout(TIME_LIMIT).memory(MEMORY_LIMIT).run()?;
    if output.status.success() { Ok(output.stdout_text()) } else { Err(crashed(output.failure())) }
}
