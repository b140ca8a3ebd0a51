//! solc-js processes, kept warm: loading one takes longer than most compiles.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{ChildStdin, ChildStdout},
    thread,
};

use parking_lot::{Condvar, Mutex};
use salve_exec::{ExecError, Program, Running, tools, write_atomically};
use semver::Version;

use super::{CompileError, MEMORY_LIMIT, TIME_LIMIT};

const SCRIPT: &str = include_str!("solc.cjs");
/// V8's optimising tier costs more than it saves on a few compiles; old builds warn about asm.js.
const NODE_FLAGS: [&str; 3] = ["--liftoff-only", "--no-warnings", "--stack-size=4000"];
/// The compiler's heap never shrinks.
const COMPILES_PER_PROCESS: usize = 200;

struct Worker {
    compiler: Version,
    process: Running,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    compiles: usize,
}

struct Pool {
    idle: Vec<Worker>,
    busy: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), busy: 0 });
static RETURNED: Condvar = Condvar::new();

fn capacity() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(8)
}

pub(super) fn run(compiler: &Version, input: &str) -> Result<String, CompileError> {
    let warm = {
        let mut pool = POOL.lock();
        RETURNED.wait_while(&mut pool, |pool| pool.busy >= capacity());
        pool.busy += 1;
        pool.idle.iter().rposition(|worker| worker.compiler == *compiler).map(|index| pool.idle.remove(index))
    };
    let outcome = warm.map_or_else(|| Worker::start(compiler), Ok).and_then(|worker| worker.compile(input));

    let mut pool = POOL.lock();
    pool.busy -= 1;
    RETURNED.notify_one();
    let (worker, output) = outcome?;
    if worker.compiles < COMPILES_PER_PROCESS {
        pool.idle.push(worker);
    }
    if pool.idle.len() > capacity() + 1 {
        pool.idle.remove(0);
    }
    Ok(output)
}

pub(super) fn warm_up(compiler: &Version, processes: usize) {
    let mut pool = POOL.lock();
    let running = pool.busy + pool.idle.iter().filter(|worker| worker.compiler == *compiler).count();
    // A failure here recurs in the compile itself, which reports it.
    let started = (running..processes.min(capacity())).map_while(|_| Worker::start(compiler).ok());
    pool.idle.splice(0..0, started);
}

/// A program that stands in for a native solc of this version, for forge and other tools. A sandbox that runs it
/// must be able to read salve's cache.
pub fn solc_shim(compiler: &Version) -> Result<PathBuf, CompileError> {
    if let Some(native) = super::native::find(compiler) {
        return Ok(native);
    }
    let quoted = |path: PathBuf| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let (script, package) = (quoted(script()?), quoted(tools::solc_js(&compiler.to_string())?));
    let shim = format!("#!/bin/sh\nexec node {} {script} {package} \"$@\"\n", NODE_FLAGS.join(" "));
    Ok(stored(&format!("solc-{compiler}"), &shim)?)
}

fn script() -> Result<PathBuf, ExecError> {
    stored("solc.cjs", SCRIPT)
}

/// An executable file in the cache, named by its content so that versions of salve do not clash.
fn stored(name: &str, text: &str) -> Result<PathBuf, ExecError> {
    let path = tools::build_cache_dir().join("scripts").join(&blake3::hash(text.as_bytes()).to_hex()[..16]).join(name);
    let executable = fs::metadata(&path).is_ok_and(|file| file.permissions().mode() & 0o100 != 0);
    if !executable {
        write_atomically(&path, text)
            .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o755)))
            .map_err(|cause| ExecError::Cache { folder: tools::build_cache_dir(), cause })?;
    }
    Ok(path)
}

impl Worker {
    fn start(compiler: &Version) -> Result<Self, CompileError> {
        let package = tools::solc_js(&compiler.to_string())?;
        let node = Program::new("node").args(NODE_FLAGS).arg(script()?).arg(package).arg("--serve");
        let mut process = node.memory(MEMORY_LIMIT).spawn()?;
        let (Some(stdin), Some(stdout)) = (process.stdin.take(), process.stdout.take()) else {
            return Err(CompileError::Crashed { compiler: compiler.clone(), reason: "it has no pipes".to_owned() });
        };
        // A crash quotes the line that threw, which here is megabytes long and would fill the pipe.
        if let Some(mut stderr) = process.stderr.take() {
            thread::spawn(move || io::copy(&mut stderr, &mut io::sink()));
        }
        Ok(Self { compiler: compiler.clone(), process, stdin, stdout: BufReader::new(stdout), compiles: 0 })
    }

    fn compile(mut self, input: &str) -> Result<(Self, String), CompileError> {
        let mut output = String::new();
        let exchanged = self.process.within(TIME_LIMIT, || {
            writeln!(self.stdin, "{input}")?;
            self.stdout.read_line(&mut output)
        });
        match exchanged {
            None => Err(ExecError::TimedOut { program: "solc".to_owned(), limit: TIME_LIMIT }.into()),
            Some(Ok(_)) if output.ends_with('\n') => {
                self.compiles += 1;
                Ok((self, output))
            }
            Some(_) => Err(CompileError::Crashed {
                compiler: self.compiler.clone(),
                reason: "it stopped without an answer; the source may be too large or too deeply nested".to_owned(),
            }),
        }
    }
}
