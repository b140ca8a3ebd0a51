//! A child process that cannot outlive its owner.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};

/// A process group, killed when this is dropped or when salve dies in any way.
///
/// Its leader is a shell that waits on a pipe from salve. Even `kill -9` closes that pipe, and the shell then takes
/// the group down, grandchildren included.
#[derive(Debug)]
pub(crate) struct Group(Child);

impl Group {
    pub(crate) fn new() -> io::Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", "read -r _; kill -s KILL 0"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }

    pub(crate) fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    pub(crate) fn kill(&self) {
        // The leader is not reaped before the drop, so the id cannot belong to another group.
        let _ = kill_process_group(self.id(), Signal::KILL);
    }

    /// Runs `work`, and kills the group if that takes longer than `limit`. `None` means that it did.
    pub(crate) fn within<T>(&self, limit: Duration, work: impl FnOnce() -> T) -> Option<T> {
        let (done, wait) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let timer = scope.spawn(move || {
                let expired = wait.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
                if expired {
                    self.kill();
                }
                expired
            });
            let result = work();
            drop(done);
            matches!(timer.join(), Ok(false)).then_some(result)
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
        let _ = self.0.wait();
    }
}

/// A started program, with its three streams piped. Dropping it kills the program and all that it started.
#[derive(Debug)]
pub struct Running {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    pub(crate) child: Child,
    pub(crate) group: Group,
}

impl Running {
    pub(crate) fn new(mut child: Child, group: Group) -> Self {
        Self { stdin: child.stdin.take(), stdout: child.stdout.take(), stderr: child.stderr.take(), child, group }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }

    /// Kills it now. Another thread that reads its output sees the end of it.
    pub fn kill(&self) {
        self.group.kill();
    }

    /// Runs `work`, and kills the program if that takes longer than `limit`. `None` means that it did.
    pub fn within<T>(&self, limit: Duration, work: impl FnOnce() -> T) -> Option<T> {
        self.group.within(limit, work)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.group.kill();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
