//! The one way in which salve runs an outside program.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use crate::{ExecError, Running, Sandbox, running::Group, sandbox::Reach};

/// All that a child inherits, so that no key reaches one.
const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "TMPDIR", "TZ"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const OUTPUT_LIMIT: u64 = 512 << 20;

/// A program to run with a clean environment, in a process group that dies with salve.
#[derive(Clone)]
#[must_use]
pub struct Program {
    path: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    cwd: Option<PathBuf>,
    stdin: Vec<u8>,
    timeout: Duration,
    memory: Option<u64>,
    sandbox: Option<Sandbox>,
    reach: Reach,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    pub fn stdout_text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn stderr_text(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    /// The status and the last lines of stderr, for an error message.
    pub fn failure(&self) -> String {
        let stderr = self.stderr_text();
        let lines: Vec<&str> = stderr.trim().lines().collect();
        format!("{}: {}", self.status, lines[lines.len().saturating_sub(8)..].join("\n"))
    }
}

impl Program {
    /// `path` may be a bare name on PATH.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self {
            path: path.as_ref().to_owned(),
            args: Vec::new(),
            env: INHERITED.iter().filter_map(|name| Some((name.into(), env::var_os(name)?))).collect(),
            cwd: None,
            stdin: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            memory: None,
            sandbox: None,
            reach: Reach::Nothing,
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    pub fn cwd(mut self, folder: impl AsRef<Path>) -> Self {
        self.cwd = Some(folder.as_ref().to_owned());
        self
    }

    /// What `run` feeds it.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// How long `run` waits; five minutes unless set.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    /// Caps the writable memory of each of its processes.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory = Some(bytes);
        self
    }

    pub fn sandbox(mut self, sandbox: Sandbox) -> Self {
        self.sandbox = Some(sandbox);
        self
    }

    /// In its sandbox, gives it a loopback network of its own, for tests that start servers.
    pub fn private_loopback(mut self) -> Self {
        self.reach = Reach::OwnLoopback;
        self
    }

    /// In its sandbox, leaves it the network, so that only its files are confined.
    pub fn keep_network(mut self) -> Self {
        self.reach = Reach::Network;
        self
    }

    /// Starts it. The caller must read or drop `stdout` and `stderr`, or a talkative program stalls.
    pub fn spawn(&self) -> Result<Running, ExecError> {
        let path = which::which(&self.path).map_err(|_| ExecError::NotFound { program: self.name() })?;
        let group = Group::new().map_err(|cause| self.io_error(cause))?;
        let mut command = match self.memory {
            None => Command::new(&path),
            // The data limit, since V8 reserves gigabytes of address space that it never uses.
            Some(bytes) => {
                let mut shell = Command::new("/bin/sh");
                shell.args(["-c", r#"ulimit -d "$0"; exec "$@""#, &(bytes / 1024).to_string()]).arg(&path);
                shell
            }
        };
        command.args(&self.args).env_clear().envs(self.env.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.process_group(group.id().as_raw_nonzero().get());
        if let Some(folder) = &self.cwd {
            command.current_dir(folder);
        }
        let child = match &self.sandbox {
            Some(sandbox) => sandbox.clone().with_program(&path).spawn(&mut command, self.reach)?,
            None => command.spawn(),
        };
        Ok(Running::new(child.map_err(|cause| self.io_error(cause))?, group))
    }

    /// Runs it to its end. A failing exit status is no error: it is in the output.
    pub fn run(&self) -> Result<Output, ExecError> {
        let mut running = self.spawn()?;
        let Running { stdin, stdout, stderr, child, group } = &mut running;
        let (stdin, stdout, stderr, group) = (stdin.take(), stdout.take(), stderr.take(), &*group);

        let finished = group.within(self.timeout, || {
            thread::scope(|scope| {
                // A program may exit without reading its input.
                scope.spawn(|| stdin.map(|mut pipe| pipe.write_all(&self.stdin)));
                let stdout = scope.spawn(|| drain(stdout, group));
                let stderr = scope.spawn(|| drain(stderr, group));
                let status = child.wait();
                // What it left running would hold the pipes open.
                group.kill();
                (status, stdout.join().ok().flatten(), stderr.join().ok().flatten())
            })
        });
        match finished {
            None => Err(ExecError::TimedOut { program: self.name(), limit: self.timeout }),
            Some((Ok(status), Some(stdout), Some(stderr))) => Ok(Output { status, stdout, stderr }),
            Some((Err(cause), ..)) => Err(self.io_error(cause)),
            Some(_) => Err(ExecError::TooMuchOutput { program: self.name(), limit: OUTPUT_LIMIT }),
        }
    }

    fn name(&self) -> String {
        self.path.file_name().unwrap_or(self.path.as_os_str()).to_string_lossy().into_owned()
    }

    fn io_error(&self, cause: io::Error) -> ExecError {
        ExecError::Io { program: self.name(), cause }
    }
}

/// Reads a pipe to its end, or kills the group once it passes the limit.
fn drain(pipe: Option<impl Read>, group: &Group) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = pipe?.take(OUTPUT_LIMIT + 1).read_to_end(&mut bytes).ok()?;
    if read as u64 > OUTPUT_LIMIT {
        group.kill();
        return None;
    }
    Some(bytes)
}
