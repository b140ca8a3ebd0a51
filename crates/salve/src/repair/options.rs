//! The flags and settings that `heal` and `verify` share.

use std::{fs, path::PathBuf};

use anyhow::Context;
use salve_core::Finding;
use salve_exec::write_atomically;
use salve_heal::{HealOptions, VerifyOptions, evidence::Evidence};
use salve_kb::{Kb, KbSettings};
use salve_llm::Models;
use serde::Deserialize;

use crate::settings::Settings;

/// The `[heal]` section of `salve.toml`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct HealSettings {
    seed: Option<u64>,
    fuzz_calls: Option<u64>,
    external: Option<bool>,
    code_size_limit: Option<usize>,
}

pub(super) fn knowledge(settings: &Settings) -> anyhow::Result<Kb> {
    Ok(Kb::open(&KbSettings::from_env(&|name| settings.env(name)))?)
}

pub(super) fn verify_options(settings: &Settings, knowledge: Kb) -> anyhow::Result<VerifyOptions> {
    let section: HealSettings = settings.section("heal")?;
    let usual = VerifyOptions::default();
    Ok(VerifyOptions {
        seed: section.seed.unwrap_or(usual.seed),
        fuzz_calls: section.fuzz_calls,
        external: section.external.unwrap_or(usual.external),
        code_size_limit: section.code_size_limit.unwrap_or(usual.code_size_limit),
        setup: settings.section("setup")?,
        knowledge,
        ..usual
    })
}

/// The options that the settings alone give. `model` is `--model`.
pub(crate) fn heal_options(settings: &Settings, model: Option<&str>, knowledge: Kb) -> anyhow::Result<HealOptions> {
    let models = Models::configure(model, &settings.section("model")?, &|name| settings.env(name))?;
    Ok(HealOptions {
        verify: verify_options(settings, knowledge)?,
        scan: settings.section("scan")?,
        models,
        ..HealOptions::default()
    })
}

#[derive(clap::Args)]
#[command(next_help_heading = "Proof")]
pub(super) struct ProofArgs {
    /// The contract that will be deployed, as Name or file:Name. The patch must reach it
    #[arg(long, value_name = "NAME")]
    contract: Option<String>,
    /// A function whose change is intended, or a new one. It is listed as not compared
    #[arg(long, value_name = "FUNCTION")]
    allow_change: Vec<String>,
    /// A Foundry test that fails on the old code, for a bug that salve does not find
    #[arg(long, value_name = "TEST")]
    witness: Option<PathBuf>,
    /// The calldata of your patch's migration, if it takes arguments
    #[arg(long, value_name = "HEX")]
    migration: Option<alloy_primitives::Bytes>,
    /// The same seed gives the same result [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// State-changing calls to compare. Fewer than 10000 cannot prove a patch [default: 12000 to 36000, by route]
    #[arg(long, value_name = "N")]
    fuzz_calls: Option<u64>,
    /// Use no Slither, Mythril, Echidna, model or project tests
    #[arg(long)]
    no_external: bool,
}

impl ProofArgs {
    pub(super) fn apply(&self, options: &mut VerifyOptions) -> anyhow::Result<()> {
        options.contract.clone_from(&self.contract);
        options.allow_change.clone_from(&self.allow_change);
        options.migration.clone_from(&self.migration);
        options.seed = self.seed.unwrap_or(options.seed);
        options.fuzz_calls = self.fuzz_calls.or(options.fuzz_calls);
        options.external &= !self.no_external;
        if let Some(path) = &self.witness {
            options.witness_test =
                Some(fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Shown {
    #[default]
    Text,
    Json,
    /// The evidence report
    Markdown,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub(super) struct ReportArgs {
    /// What goes to stdout
    #[arg(long, value_enum, default_value_t)]
    pub(super) format: Shown,
    /// Write evidence.md, evidence.json and each witness's Foundry test to this directory
    #[arg(long, value_name = "DIR")]
    evidence: Option<PathBuf>,
}

impl ReportArgs {
    pub(super) fn save(&self, evidence: &Evidence, findings: &[Finding]) -> anyhow::Result<()> {
        let Some(folder) = &self.evidence else { return Ok(()) };
        let tests = findings.iter().enumerate().filter_map(|(index, finding)| {
            let name = format!("{}-{}-{}.t.sol", index + 1, finding.contract, finding.class);
            Some((name, finding.witness.as_ref()?.test.clone()?))
        });
        let json = serde_json::to_string_pretty(evidence)? + "\n";
        let reports = [("evidence.md".to_owned(), evidence.markdown()), ("evidence.json".to_owned(), json)];
        reports.into_iter().chain(tests).try_for_each(|(name, text)| {
            let path = folder.join(name);
            write_atomically(&path, text).with_context(|| format!("cannot write {}", path.display()))
        })
    }
}
