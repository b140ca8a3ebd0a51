//! Compiler output on disk, under the hash of the compiler and its whole input.

use std::{
    fs,
    io::{self, Write},
    path::Path,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use semver::Version;

use super::CompileError;

const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 3600);

/// Equal inputs wait for one compile. Unequal ones rarely share a lock, and then only wait.
static IN_PROGRESS: [Mutex<()>; 256] = [const { Mutex::new(()) }; 256];

pub(super) fn get_or_insert(
    compiler: &Version,
    input: &str,
    compile: impl FnOnce() -> Result<String, CompileError>,
) -> Result<String, CompileError> {
    let key = blake3::Hasher::new().update(compiler.to_string().as_bytes()).update(input.as_bytes()).finalize();
    let name = key.to_hex();
    let shelf = salve_exec::tools::build_cache_dir().join("builds").join(&name[..2]);
    let entry = shelf.join(name.as_str());

    let _only_one = IN_PROGRESS[usize::from(key.as_bytes()[0])].lock();
    // The first line is the hash of the rest, so that a torn entry is never taken for a build.
    if let Ok(mut stored) = fs::read_to_string(&entry)
        && let Some((hash, output)) = stored.split_once('\n')
        && blake3::hash(output.as_bytes()).to_hex().as_str() == hash
    {
        return Ok(stored.split_off(hash.len() + 1));
    }
    let output = compile()?;
    if let Err(error) = store(&shelf, &entry, &output) {
        tracing::debug!(%error, "the build was not cached");
    }
    Ok(output)
}

fn store(shelf: &Path, entry: &Path, output: &str) -> io::Result<()> {
    fs::create_dir_all(shelf)?;
    for old in fs::read_dir(shelf)?.flatten() {
        if old.metadata()?.modified()? + KEPT_FOR < SystemTime::now() {
            fs::remove_file(old.path())?;
        }
    }
    let mut staged = tempfile::NamedTempFile::new_in(shelf)?;
    write!(staged, "{}\n{output}", blake3::hash(output.as_bytes()).to_hex())?;
    staged.persist(entry)?;
    Ok(())
}
