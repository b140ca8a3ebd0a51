//! The command line.

mod app;
mod exit;
mod knowledge;
mod onchain;
mod output;
mod pull_request;
mod repair;
mod scan;
mod service;
mod settings;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{exit::Exit, settings::Settings};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Self-healing smart contracts: find a bug, reproduce it, patch it, prove the patch, upgrade, and watch.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The settings file [default: the nearest salve.toml at or above the working directory]
    #[arg(long, global = true, value_name = "FILE", env = "SALVE_CONFIG")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Scan(scan::Command),
    #[command(flatten)]
    Repair(repair::Command),
    #[command(flatten)]
    Onchain(onchain::Command),
    #[command(flatten)]
    Service(service::Command),
    #[command(flatten)]
    Knowledge(knowledge::Command),
    /// Repair the app around a contract
    #[command(subcommand)]
    App(app::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    match run() {
        Ok(exit) => exit.into(),
        Err(error) => {
            output::error(&error);
            Exit::CouldNotRun.into()
        }
    }
}

fn run() -> anyhow::Result<Exit> {
    let cli = Cli::parse();
    let settings = Settings::load(cli.config.as_deref())?;
    // Two providers are linked in, so rustls cannot pick one by itself.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    match cli.command {
        Command::Scan(command) => scan::run(command, &settings),
        Command::Repair(command) => repair::run(command, &settings),
        Command::Onchain(command) => onchain::run(command, &settings),
        Command::Service(command) => service::run(command, &settings),
        Command::Knowledge(command) => knowledge::run(command, &settings),
        Command::App(command) => app::run(command, &settings),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "salve", &mut script);
            output::text(&String::from_utf8(script)?)?;
            Ok(Exit::Fine)
        }
    }
}
