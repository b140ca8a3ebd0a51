//! The `heal` and `verify` commands.

use crate::{exit::Exit, settings::Settings};

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

pub(crate) fn run(command: Command, _settings: &Settings) -> anyhow::Result<Exit> {
    match command {}
}
