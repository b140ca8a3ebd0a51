//! Confines a program to the folders that it is given, with no network.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use crate::ExecError;

/// What a program may touch, beyond reading the system's own programs and libraries.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Nothing,
    OwnLoopback,
    Network,
}

impl Sandbox {
    /// Lets the confined program start this one.
    #[must_use]
    pub fn with_program(mut self, program: &Path) -> Self {
        self.read.extend(installation(program));
        self
    }

    /// Starts `command` from a confined thread: the child inherits the confinement, and the rest of salve is untouched.
    #[cfg(target_os = "linux")]
    pub(crate) fn spawn(&self, command: &mut Command, reach: Reach) -> Result<io::Result<Child>, ExecError> {
        if reach == Reach::OwnLoopback {
            linux::private_network(command);
        }
        let confined = || -> Result<io::Result<Child>, Box<dyn std::error::Error + Send + Sync>> {
            linux::restrict_files(self)?;
            linux::restrict_system_calls(reach != Reach::Nothing)?;
            Ok(command.spawn())
        };
        std::thread::scope(|scope| scope.spawn(confined).join())
            .unwrap_or_else(|_| Err("the confining thread panicked".into()))
            .map_err(|cause| ExecError::NoSandbox(cause.to_string()))
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn spawn(&self, _: &mut Command, _: Reach) -> Result<io::Result<Child>, ExecError> {
        Err(ExecError::NoSandbox(format!("this is {}", std::env::consts::OS)))
    }
}

/// A program and, if it is in a `bin` folder (of a virtual environment, say), the libraries beside that.
fn installation(program: &Path) -> Vec<PathBuf> {
    let program = fs::canonicalize(program).unwrap_or_else(|_| program.to_owned());
    let prefix = program.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
    let beside = prefix.into_iter().flat_map(|prefix| ["bin", "lib", "pyvenv.cfg"].map(|name| prefix.join(name)));
    beside.chain([program.clone()]).collect()
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        env,
        error::Error,
        io,
        os::unix::process::CommandExt,
        path::{Path, PathBuf},
        process::Command,
    };

    use landlock::{
        ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope, path_beneath_rules,
    };
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    };

    use super::{Sandbox, installation};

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
        "/etc/pki/tls/certs",
        "/etc/resolv.conf",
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

    pub(super) fn restrict_files(sandbox: &Sandbox) -> Outcome {
        let mut read: Vec<PathBuf> = SYSTEM.iter().map(PathBuf::from).chain(sandbox.read.iter().cloned()).collect();
        read.extend(env::home_dir().iter().flat_map(|home| TOOLCHAINS.iter().map(|folder| home.join(folder))));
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

    /// Never a Unix socket, which reaches daemons; socket pairs still work.
    pub(super) fn restrict_system_calls(internet_sockets: bool) -> Outcome {
        let other_than =
            |family: i32| SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family as u64);
        let mut sockets = Vec::new();
        if internet_sockets {
            let families = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(other_than);
            sockets.push(SeccompRule::new(families.into_iter().collect::<Result<_, _>>()?)?);
        }
        let always = [libc::SYS_io_uring_setup, libc::SYS_ptrace, libc::SYS_process_vm_readv];
        let filter = SeccompFilter::new(
            always.into_iter().map(|call| (call, Vec::new())).chain([(libc::SYS_socket, sockets)]).collect(),
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EACCES as u32),
            env::consts::ARCH.try_into()?,
        )?;
        Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
    }

    /// Gives the child a network of its own, with nothing in it but a loopback interface.
    #[expect(unsafe_code, reason = "only a single-threaded process can enter a user namespace: a child, before exec")]
    pub(super) fn private_network(command: &mut Command) {
        let checked = |result: libc::c_int| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
        // SAFETY: the hook makes system calls on its own stack values, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(move || {
                checked(libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNET))?;
                let socket = checked(libc::socket(libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0))?;
                let mut request: libc::ifreq = std::mem::zeroed();
                request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
                request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
                checked(libc::ioctl(socket, libc::SIOCSIFFLAGS as _, &request)).map(drop)
            });
        }
    }
}
