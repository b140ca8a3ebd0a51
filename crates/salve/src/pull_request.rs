//! `--pr`, for a contract's patch and an app's.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use salve_connect::pulls::{self, Github, GithubSettings, Outcome, Proposal, Repository};

use crate::settings::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Pull request")]
pub(crate) struct PullRequestArgs {
    /// Open a pull request on the GitHub repository that is this checkout's origin. Takes GITHUB_TOKEN
    #[arg(long)]
    pub(crate) pr: bool,
    /// The branch to merge into [default: the repository's default branch]
    #[arg(long, value_name = "BRANCH", requires = "pr")]
    base: Option<String>,
    /// Make and check the branch, but push nothing
    #[arg(long, requires = "pr")]
    dry_run: bool,
}

impl PullRequestArgs {
    /// With `--pr`, opens what `propose` makes from the repository, the base branch and the folder in it.
    pub(crate) fn open(
        &self,
        project: &Path,
        settings: &Settings,
        propose: impl FnOnce(Repository, Option<String>, &str) -> Option<Proposal>,
    ) -> anyhow::Result<()> {
        if !self.pr {
            return Ok(());
        }
        let (repository, folder) = pulls::locate(project).map_err(|reason| anyhow!(reason))?;
        let Some(proposal) = propose(repository, self.base.clone(), &folder) else {
            anstream::eprintln!("There is no patch, so no pull request was opened.");
            return Ok(());
        };
        let section: GithubSettings = settings.section("github")?;
        let section = GithubSettings { dry_run: section.dry_run || self.dry_run, ..section };
        let github = Github::new(section, settings.env("GITHUB_TOKEN")).map_err(|reason| anyhow!(reason))?;
        match tokio::runtime::Runtime::new()?.block_on(github.open(&proposal)).context("no pull request was opened")? {
            Outcome::Opened(pull) => anstream::eprintln!("The pull request is {}", pull.url),
            Outcome::DryRun { branch, paths } => {
                anstream::eprintln!("Dry run: {branch} would change {}.", paths.join(", "))
            }
            Outcome::Withheld => bail!(
                "{} is public, and the patch shows its bug. Nothing was pushed. Once the upgrade is final, or if the \
                 contract is not deployed, add --publish",
                proposal.repository
            ),
        }
        Ok(())
    }
}
