//! `salve app`: repairs to the code around a contract.

mod heal;
mod proxy;

use std::path::PathBuf;

use anyhow::Context;
use salve_app::{
    proxy::{State, Transforms},
    spec::{Archive, Document},
};
use salve_kb::KbSettings;

use crate::{
    exit::Exit,
    output::{self, Format},
    settings::Settings,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Repair API drift, a production error or an agent's regression, and prove the patch. Changes nothing
    Heal(Box<heal::Args>),
    /// Say what changed between two OpenAPI documents or two contract ABIs
    Diff {
        /// A file or a URL
        old: String,
        new: String,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Sit between an app and a vendor, and bridge the vendor's changes until the code is fixed
    Proxy(Box<proxy::Args>),
    /// List the transforms that the proxy has derived
    Transforms,
    /// Have the proxy apply a transform to live traffic
    Approve { transform: String },
    /// Have the proxy stop applying a transform
    Retire { transform: String },
}

fn data_dir(settings: &Settings) -> anyhow::Result<PathBuf> {
    KbSettings::from_env(&|name| settings.env(name)).data_dir.context("there is no home folder; set SALVE_DATA_DIR")
}

fn archive(settings: &Settings) -> anyhow::Result<Archive> {
    Ok(Archive::new(data_dir(settings)?.join("vendors")))
}

fn transforms(settings: &Settings) -> anyhow::Result<Transforms> {
    Ok(Transforms::new(data_dir(settings)?.join("transforms")))
}

pub(crate) fn run(command: Command, settings: &Settings) -> anyhow::Result<Exit> {
    let set = |id: &str, state: State| -> anyhow::Result<()> {
        let transform = transforms(settings)?.set(id, state)?;
        Ok(output::text(&format!("The transform {id} of {} is {state}.\n", transform.operation))?)
    };
    match command {
        Command::Heal(args) => return heal::run(&args, settings),
        Command::Diff { old, new, format } => return diff(&old, &new, format),
        Command::Proxy(args) => proxy::run(*args, settings)?,
        Command::Approve { transform } => set(&transform, State::Active)?,
        Command::Retire { transform } => set(&transform, State::Retired)?,
        Command::Transforms => {
            for transform in transforms(settings)?.all() {
                let lines = transform.changes.iter().map(ToString::to_string).chain(transform.notes);
                let lines: String = lines.map(|line| format!("  {line}\n")).collect();
                output::text(&format!("{} {}\n{lines}", transform.id, transform.state))?;
            }
        }
    }
    Ok(Exit::Fine)
}

fn diff(old: &str, new: &str, format: Format) -> anyhow::Result<Exit> {
    let (old, new) = rayon::join(|| Document::load(old), || Document::load(new));
    let changes = old?.changes_to(&new?);
    match format {
        Format::Json => output::json(&changes)?,
        Format::Text if changes.is_empty() => output::text("Nothing changed that can break a caller.\n")?,
        Format::Text => output::text(&changes.iter().map(|change| format!("{change}\n")).collect::<String>())?,
    }
    Ok(if changes.is_empty() { Exit::Fine } else { Exit::Attention })
}
