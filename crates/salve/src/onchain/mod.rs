//! The commands that talk to a chain.

mod approve;
mod connect;
mod order;
mod previous;
mod report;
mod watch;

pub(crate) use self::{
    connect::{JOURNAL, config, connection},
    previous::ExplorerName,
};
use crate::{exit::Exit, settings::Settings};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Watch a proxy after any upgrade, and roll back or freeze on measured harm
    Watch(watch::Args),
    /// Stop a contract: its views answer, and everything else reverts
    Freeze(order::FreezeArgs),
    /// End a freeze
    Unfreeze(order::UnfreezeArgs),
    /// Read a request for approval, and sign it
    Approve(approve::Args),
}

pub(crate) fn run(command: Command, settings: &Settings) -> anyhow::Result<Exit> {
    tokio::runtime::Runtime::new()?.block_on(async {
        match command {
            Command::Watch(args) => watch::run(args, settings).await,
            Command::Freeze(args) => order::freeze(args, settings).await,
            Command::Unfreeze(args) => order::unfreeze(args, settings).await,
            Command::Approve(args) => approve::run(args, settings).await,
        }
    })
}
