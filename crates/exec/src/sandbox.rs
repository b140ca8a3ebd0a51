//! Confines a program to the folders that it is given, with no network.

use std::path::{Path, PathBuf};

use crate::ExecError;

/// What a program may touch, beyond reading the system's own programs and libraries.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

impl Sandbox {
    /// Calls `spawn` on a confined thread: a child inherits the confinement, and the rest of salve is untouched.
    #[cfg(target_os = "linux")]
    pub(crate) fn enclose<T: Send>(&self, program: &Path, spawn: impl FnOnce() -> T + Send) -> Result<T, ExecError> {
        let confined = || -> Result<T, Box<dyn std::error::Error + Send + Sync>> {
            linux::restrict_files(self, program)?;
            linux::restrict_system_calls()?;
            Ok(spawn())
        };
        std::thread::scope(|scope| scope.spawn(confined).join())
            .unwrap_or_else(|_| Err("the confining thread panicked".into()))
            .map_err(|cause| ExecError::NoSandbox(cause.to_string()))
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn enclose<T: Send>(&self, _: &Path, _: impl FnOnce() -> T + Send) -> Result<T, ExecError> {
        Err(ExecError::NoSandbox(format!("this is {}", std::env::consts::OS)))
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        env,
        error::Error,
        fs,
        path::{Path, PathBuf},
    };

    use landlock::{
        ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope, path_beneath_rules,
    };
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    use super::Sandbox;

    type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

    /// Not all of `/etc` or `/proc`, which hold credentials and other processes' environments.
    const SYSTEM: &[&str] = &[
        "/bin",
        "/lib",
        "/lib64",
        "/sbin",
        "/usr",
        "/nix/store",
        "/dev/random",
        "/dev/urandom",
        "/etc/alternatives",
        "/etc/group",
        "/etc/hosts",
        "/etc/ld.so.cache",
        "/etc/localtime",
        "/etc/mime.types",
        "/etc/nsswitch.conf",
        "/etc/passwd",
        "/etc/ssl/certs",
        "/etc/ssl/openssl.cnf",
        "/proc/cpuinfo",
        "/proc/meminfo",
        "/proc/stat",
        "/sys/devices/system/cpu",
        "/sys/fs/cgroup",
    ];

    /// Where version managers keep interpreters, under the home folder.
    const TOOLCHAINS: &[&str] = &[
        ".asdf",
        ".fnm",
        ".foundry/bin",
        ".local/share/mise",
        ".local/share/pipx",
        ".local/share/uv/python",
        ".local/share/uv/tools",
        ".nvm/versions",
        ".pyenv",
        ".volta",
    ];

    pub(super) fn restrict_files(sandbox: &Sandbox, program: &Path) -> Outcome {
        let mut read: Vec<PathBuf> = SYSTEM.iter().map(PathBuf::from).chain(sandbox.read.iter().cloned()).collect();
        read.extend(env::home_dir().iter().flat_map(|home| TOOLCHAINS.iter().map(|folder| home.join(folder))));
        read.extend(installation(program));
        read.extend(which::which("node").iter().flat_map(|node| installation(node)));
        let write = sandbox.write.iter().map(PathBuf::as_path).chain(["/dev/null", "/dev/zero"].map(Path::new));

        let abi = ABI::V6;
        let status = Ruleset::default()
            .handle_access(AccessFs::from_all(abi))?
            .scope(Scope::from_all(abi))?
            .create()?
            .add_rules(path_beneath_rules(read, AccessFs::from_read(abi)))?
            .add_rules(path_beneath_rules(write, AccessFs::from_all(abi)))?
            .restrict_self()?;
        if status.ruleset == RulesetStatus::NotEnforced {
            return Err("Landlock is off".into());
        }
        Ok(())
    }

    /// A program and, if it is in a `bin` folder (of a virtual environment, say), the libraries beside that.
    fn installation(program: &Path) -> Vec<PathBuf> {
        let program = fs::canonicalize(program).unwrap_or_else(|_| program.to_owned());
        let prefix = program.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
        let beside = prefix.into_iter().flat_map(|prefix| ["bin", "lib", "pyvenv.cfg"].map(|name| prefix.join(name)));
        beside.chain([program.clone()]).collect()
    }

    /// No sockets of any family, since a Unix socket reaches daemons; socket pairs still work.
    pub(super) fn restrict_system_calls() -> Outcome {
        let refused = [libc::SYS_socket, libc::SYS_io_uring_setup, libc::SYS_ptrace, libc::SYS_process_vm_readv];
        let filter = SeccompFilter::new(
            refused.into_iter().map(|call| (call, Vec::new())).collect(),
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EACCES as u32),
            env::consts::ARCH.try_into()?,
        )?;
        Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
    }
}
