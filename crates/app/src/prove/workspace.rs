//! A disposable copy of the repository, in which commands run with no secrets, no outside network and no writes
//! elsewhere.

use std::{env, fs, path::PathBuf, time::Duration};

use salve_core::redact;
use salve_exec::{ExecError, Program, Sandbox};
use tempfile::TempDir;

use crate::{
    AppError,
    repository::{Patch, Repository},
};

const MEMORY: u64 = 8 << 30;
const SAID_CHARS: usize = 3_000;

pub(crate) struct Workspace {
    folder: TempDir,
    sandbox: Sandbox,
    time_limit: Duration,
}

pub(crate) struct Run {
    pub(crate) passed: bool,
    pub(crate) stdout: String,
    stderr: String,
}

impl Run {
    /// The end of what it printed.
    pub(crate) fn said(&self) -> String {
        let all = redact(format!("{}\n{}", self.stdout, self.stderr).trim());
        all[all.ceil_char_boundary(all.len().saturating_sub(SAID_CHARS))..].to_owned()
    }
}

impl Workspace {
    pub(crate) fn new(repository: &Repository, patch: &Patch, time_limit: Duration) -> Result<Self, AppError> {
        let unwritable = |cause| AppError::Unwritable { path: env::temp_dir(), cause };
        let folder = tempfile::Builder::new().prefix("salve-app-").tempdir().map_err(unwritable)?;
        for name in ["repository", "home"] {
            fs::create_dir(folder.path().join(name)).map_err(unwritable)?;
        }
        repository.copy_to(&folder.path().join("repository"), patch)?;

        let installed = repository.installed.iter().map(|name| repository.root.join(name));
        let above = repository.root.ancestors().skip(1).map(|outer| outer.join("node_modules"));
        let sandbox = Sandbox {
            read: installed.chain(above).chain(user_packages()).collect(),
            write: vec![folder.path().to_owned()],
        };
        Ok(Self { folder, sandbox: with_interpreters(sandbox), time_limit })
    }

    /// Runs the team's own command line. Nothing from a log, a trace or a model is ever part of one.
    pub(crate) fn run(&self, command: &str, input: &str) -> Result<Run, AppError> {
        let home = self.folder.path().join("home");
        let mut shell = Program::new("/bin/sh").args(["-c", command]).cwd(self.folder.path().join("repository"));
        shell = shell.env("HOME", &home).env("TMPDIR", &home).env("CI", "true").env("NO_COLOR", "1");
        if let Some(real) = env::home_dir() {
            shell = shell.env("PYTHONUSERBASE", real.join(".local"));
        }
        let shell = shell.stdin(input).sandbox(self.sandbox.clone()).private_loopback();
        match shell.memory(MEMORY).timeout(self.time_limit).run() {
            Ok(output) => {
                Ok(Run { passed: output.status.success(), stdout: output.stdout_text(), stderr: output.stderr_text() })
            }
            Err(error @ (ExecError::TimedOut { .. } | ExecError::TooMuchOutput { .. })) => {
                Ok(Run { passed: false, stdout: String::new(), stderr: error.to_string() })
            }
            Err(error) => Err(error.into()),
        }
    }
}

fn user_packages() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".local/lib"))
}

/// Lets it run what is on PATH, a virtual environment included.
fn with_interpreters(sandbox: Sandbox) -> Sandbox {
    let path = env::var_os("PATH").unwrap_or_default();
    let bins = env::split_paths(&path).filter(|folder| folder.is_absolute() && folder.ends_with("bin"));
    bins.fold(sandbox, |sandbox, bin| sandbox.with_program(&bin.join(".any")))
}

/// Runs a team's install command in a fresh clone, before any patch exists. It has the network, and no files but
/// the clone's.
pub fn install(clone: &std::path::Path, command: &str) -> Result<(), AppError> {
    let home = tempfile::tempdir().map_err(|cause| AppError::Unwritable { path: env::temp_dir(), cause })?;
    let sandbox =
        with_interpreters(Sandbox { read: Vec::new(), write: vec![clone.to_owned(), home.path().to_owned()] });
    let shell =
        Program::new("/bin/sh").args(["-c", command]).cwd(clone).env("HOME", home.path()).env("TMPDIR", home.path());
    let output = shell.sandbox(sandbox).keep_network().timeout(Duration::from_secs(900)).run()?;
    let failure = || AppError::Settings(format!("the install command failed with {}", redact(&output.failure())));
    output.status.success().then_some(()).ok_or_else(failure)
}
