//! A disposable clone, in which a branch is made without touching anyone's checkout.

use std::{
    env, fs,
    path::{Component, Path},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use salve_core::redact;
use salve_exec::Program;
use secrecy::{ExposeSecret, SecretString};
use tempfile::TempDir;

use super::{Proposal, Repository};
use crate::Failure;

/// What git needs to reach a host from behind a company's proxy.
const NETWORK: [&str; 5] = ["https_proxy", "HTTPS_PROXY", "no_proxy", "GIT_SSL_CAINFO", "SSL_CERT_FILE"];

/// Deleted when dropped.
#[derive(Debug)]
pub struct Checkout {
    folder: TempDir,
    host: String,
    token: Option<SecretString>,
}

impl Checkout {
    pub(super) fn clone(
        host: &str,
        repository: &Repository,
        branch: Option<&str>,
        token: Option<SecretString>,
    ) -> Result<Self, Failure> {
        let folder = tempfile::tempdir().map_err(|error| Failure::Transient(error.to_string()))?;
        let checkout = Self { folder, host: host.trim_end_matches('/').to_owned(), token };
        let clone = checkout.remote().args(["clone", "--quiet", "--depth=1"]);
        let clone = clone.args(branch.map(|branch| format!("--branch={branch}")));
        let url = format!("{}/{repository}.git", checkout.host);
        run(clone.args(["--", &url, "."]))
            .map_err(|said| remote_failure(format!("cannot clone {repository}: {said}")))?;
        Ok(checkout)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Fetches submodules, where Foundry keeps libraries. Blocks.
    pub fn fetch_submodules(&self) -> Result<(), Failure> {
        let update = self.remote().args(["submodule", "update", "--quiet", "--init", "--recursive", "--depth=1"]);
        run(update).map(drop).map_err(|said| remote_failure(format!("cannot fetch the submodules: {said}")))
    }

    /// Commits the change, and returns the paths that it touches.
    pub(super) fn commit(&self, proposal: &Proposal) -> Result<Vec<String>, Failure> {
        let directory = (!proposal.folder.is_empty()).then(|| format!("--directory={}", proposal.folder));
        let apply = self.git().args(["apply", "--index", "--whitespace=nowarn"]).args(directory);
        run(apply.stdin(proposal.diff.as_str())).map_err(|said| {
            Failure::Permanent(format!("the fix does not apply to the repository as it is now; heal again: {said}"))
        })?;

        for (name, text) in &proposal.files {
            let relative = Path::new(&proposal.folder).join(name);
            let plain = relative.components().all(|part| matches!(part, Component::Normal(name) if name != ".git"));
            let through_link = relative.ancestors().any(|part| self.path().join(part).is_symlink());
            if !plain || through_link || self.path().join(&relative).exists() {
                return Err(Failure::Permanent(format!("{} cannot be added as a new file", relative.display())));
            }
            let path = self.path().join(&relative);
            let written = fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, text));
            written.map_err(|error| Failure::Transient(error.to_string()))?;
            run(self.git().args(["add", "--force", "--"]).arg(relative)).map_err(Failure::Permanent)?;
        }

        let changed = self.git().args(["diff", "--cached", "--name-only", "--no-renames", "-z"]);
        let paths = run(changed).map_err(Failure::Permanent)?.split_terminator('\0').map(str::to_owned).collect();
        let commit = self.git().args(["-c", "user.name=salve", "-c", "user.email=salve@localhost"]);
        let message = super::quiet(&proposal.title);
        run(commit.args(["commit", "--quiet", "--file=-"]).stdin(message)).map_err(Failure::Permanent)?;
        Ok(paths)
    }

    /// A branch that an interrupted attempt left holds this same change, and perhaps a person's work, so it stays.
    pub(super) fn push(&self, branch: &str) -> Result<(), Failure> {
        let failed = |said: String| remote_failure(format!("cannot push {branch}: {said}"));
        let name = format!("refs/heads/{branch}");
        if run(self.remote().args(["ls-remote", "origin", &name])).map_err(failed)?.is_empty() {
            run(self.remote().args(["push", "--quiet", "origin", &format!("HEAD:{name}")])).map_err(failed)?;
        }
        Ok(())
    }

    /// git with nobody's configuration, and so no hooks, filters or credential helpers.
    fn git(&self) -> Program {
        Program::new("git").cwd(self.path()).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1")
    }

    /// The token goes to its own host alone, and neither onto the command line nor into the clone's config.
    fn remote(&self) -> Program {
        let git = self.git().env("GIT_TERMINAL_PROMPT", "0").timeout(Duration::from_secs(600));
        let git = NETWORK
            .iter()
            .filter_map(|name| Some((name, env::var_os(name)?)))
            .fold(git, |git, (name, value)| git.env(name, value));
        let Some(token) = &self.token else { return git };
        let credentials = BASE64_STANDARD.encode(format!("x-access-token:{}", token.expose_secret()));
        git.env("GIT_CONFIG_COUNT", "1")
            .env("GIT_CONFIG_KEY_0", format!("http.{}/.extraHeader", self.host))
            .env("GIT_CONFIG_VALUE_0", format!("Authorization: Basic {credentials}"))
    }
}

/// For a folder in a user's checkout: the repository that its `origin` names, and the folder's path in it.
pub fn locate(folder: &Path) -> Result<(Repository, String), String> {
    let git = |args: &[&str]| run(Program::new("git").cwd(folder).args(args));
    let url = git(&["remote", "get-url", "origin"])
        .map_err(|_| format!("{} is not in a git checkout with a remote named origin", folder.display()))?;
    let url = url.trim().trim_end_matches('/');
    let mut parts = url.strip_suffix(".git").unwrap_or(url).rsplit(['/', ':']);
    let (name, owner) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let inside = git(&["rev-parse", "--show-prefix"])?.trim_end_matches(['\n', '/']).to_owned();
    Ok((format!("{owner}/{name}").try_into()?, inside))
}

fn run(git: Program) -> Result<String, String> {
    let output = git.run().map_err(|error| error.to_string())?;
    if output.status.success() { Ok(output.stdout_text()) } else { Err(redact(output.stderr_text().trim())) }
}

/// git has one exit code for every failure, so only its words tell a refusal from an outage.
fn remote_failure(reason: String) -> Failure {
    const REFUSALS: [&str; 6] =
        ["not found", "Authentication failed", "could not read Username", "denied", "error: 403", "rejected"];
    if REFUSALS.iter().any(|words| reason.contains(words)) {
        Failure::Permanent(reason)
    } else {
        Failure::Transient(reason)
    }
}
