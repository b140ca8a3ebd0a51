//! The commands that run a server or a worker, and the demo.

mod demo;
mod deploy;
mod dev;
mod doctor;
mod integrations;
mod on_chain;
mod serve;
mod setup;

pub(crate) use on_chain::{OnChain, heal_on_chain};
use salve_pipeline::analysis;

use crate::{exit::Exit, settings::Settings};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Watch a vault get drained, healed and upgraded, on a private chain
    Demo,
    /// Run the server and its dashboard on a local chain, with no credentials
    Dev(dev::Args),
    /// Run the production server
    Serve(serve::ServeArgs),
    /// Search for patches on behalf of a server, through REDIS_URL. Holds no key
    Worker(serve::WorkerArgs),
    /// Say what is installed and configured
    Doctor(doctor::Args),
    #[command(name = analysis::CHILD_COMMAND, hide = true)]
    Child {
        #[arg(long)]
        yielding: bool,
    },
}

pub(crate) fn run(command: Command, settings: &Settings) -> anyhow::Result<Exit> {
    match command {
        Command::Demo => setup::block_on(demo::run()),
        Command::Dev(args) => setup::block_on(dev::run(args, settings)),
        Command::Serve(args) => setup::block_on(serve::serve(args, settings)),
        Command::Worker(args) => setup::block_on(serve::work(args, settings)),
        Command::Doctor(args) => setup::block_on(doctor::run(args, settings)),
        Command::Child { yielding } => Ok(analysis::serve_parent(yielding).map(|()| Exit::Fine)?),
    }
}
