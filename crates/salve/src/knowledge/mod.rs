//! The `kb` commands.

use std::{
    fmt::Write,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use salve_core::{Class, unified_diff};
use salve_kb::{Embedding, Entry, Export, Health, Kb, KbSettings, Partition};
use salve_solidity::{
    model::{Function, Model},
    project::{MAX_FILE_BYTES, Project},
};

use crate::{
    exit::Exit,
    output::{self, Format},
    settings::Settings,
};

const MAX_EXPORT_BYTES: usize = 64 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Manage the knowledge base of bugs and fixes
    Kb {
        /// Where it is kept [default: salve's folder in the user's data directory]
        #[arg(long, global = true, value_name = "DIR", env = "SALVE_DATA_DIR")]
        data_dir: Option<PathBuf>,
        #[command(subcommand)]
        action: Action,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Add a function as a known bug, or the edit between two files as a good or bad fix
    Add(AddArgs),
    /// Take in a file that `export` wrote
    Import { file: PathBuf },
    /// Print all that was added or learned, as JSON
    Export,
    /// Show the sizes of the partitions, stale entries and conflicts
    Health {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub(crate) struct AddArgs {
    /// The file with the bug
    file: PathBuf,
    /// The function with the bug, as NAME, CONTRACT.NAME or a line in it
    #[arg(long, group = "what")]
    function: Option<String>,
    /// The file after a fix that is right
    #[arg(long, group = "what", value_name = "NEW")]
    fix: Option<PathBuf>,
    /// The file after a fix that is wrong
    #[arg(long, group = "what", value_name = "NEW")]
    bad_fix: Option<PathBuf>,
    /// The class of the bug, such as reentrancy
    #[arg(long, value_parser = |name: &str| name.parse::<Class>().map_err(|_| "not a class; `salve explain` lists them"))]
    class: Class,
    /// One line that reports will show
    #[arg(long)]
    title: String,
}

pub(crate) fn run(Command::Kb { data_dir, action }: Command, settings: &Settings) -> anyhow::Result<Exit> {
    let mut place = KbSettings::from_env(&|name| settings.env(name));
    place.data_dir = Some(data_dir.or(place.data_dir).context("there is no home folder; set SALVE_DATA_DIR")?);
    let kb = Kb::open(&place)?;
    match action {
        Action::Add(args) => {
            let entry = entry(&args)?;
            kb.add(entry.clone())?;
            output::text(&format!("Added {} to {}.\n", entry.id, entry.partition))?;
        }
        Action::Import { file } => {
            let export: Export = serde_json::from_str(&read(&file, MAX_EXPORT_BYTES)?).with_context(|| {
                format!("{} is not what `salve kb export` writes; nothing was added", file.display())
            })?;
            kb.import(&export)?;
            output::text(&format!(
                "Imported {} entries and {} rewards.\n",
                export.entries.len(),
                export.rewards.len()
            ))?;
        }
        Action::Export => output::text(&(serde_json::to_string(&kb.export()?)? + "\n"))?,
        Action::Health { format: Format::Json } => output::json(&kb.health()?)?,
        Action::Health { format: Format::Text } => output::text(&health_text(&kb.health()?)?)?,
    }
    Ok(Exit::Fine)
}

fn entry(args: &AddArgs) -> anyhow::Result<Entry> {
    let edit_to = |new: &Path| -> anyhow::Result<Embedding> {
        let (old, new) = (read(&args.file, MAX_FILE_BYTES)?, read(new, MAX_FILE_BYTES)?);
        let embedding = Embedding::of_edit(&unified_diff("file", &old.replace('\r', ""), &new.replace('\r', "")));
        ensure!(!embedding.is_empty(), "the two files have the same code; give the file before the fix and after it");
        Ok(embedding)
    };
    let (partition, embedding) = match (&args.fix, &args.bad_fix) {
        (Some(new), _) => (Partition::KnownFixes, edit_to(new)?),
        (_, Some(new)) => (Partition::BadFixes, edit_to(new)?),
        _ => (Partition::Bugs, function(&args.file, args.function.as_deref().unwrap_or_default())?),
    };
    Ok(Entry::new(partition, args.class, &args.title, embedding))
}

fn function(file: &Path, wanted: &str) -> anyhow::Result<Embedding> {
    let model = Model::read(&Project::open(file)?);
    if let Some(skipped) = model.skipped.first() {
        bail!("cannot read {}: {}", skipped.file, skipped.reason);
    }
    let full_name = |it: &Function| it.contract.map_or(it.name.clone(), |id| format!("{}.{}", model[id].name, it.name));
    let holds_line = |it: &Function| {
        wanted.parse().is_ok_and(|line| (model.line(it.span)..=model.end_line(it.span)).contains(&line))
    };
    let own = model.functions().iter().filter(|it| model[it.span.file].reported && it.body.is_some());
    let named: Vec<&Function> =
        own.filter(|it| it.name == wanted || full_name(it) == wanted || holds_line(it)).collect();
    match named[..] {
        [only] => Ok(Embedding::of_function(&model, only.id)),
        [] => bail!("{} has no function `{wanted}` with a body; give its name or a line in it", file.display()),
        _ => {
            let places: Vec<_> =
                named.iter().map(|it| format!("{} (line {})", full_name(it), model.line(it.span))).collect();
            bail!("`{wanted}` could be {}; give its line", places.join(" or "))
        }
    }
}

fn read(file: &Path, limit: usize) -> anyhow::Result<String> {
    let mut text = String::new();
    File::open(file)
        .and_then(|opened| opened.take(limit as u64 + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(text.len() <= limit, "{} is larger than the limit of {} MiB", file.display(), limit >> 20);
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn health_text(health: &Health) -> anyhow::Result<String> {
    let mut text = String::new();
    for (partition, size) in &health.partitions {
        writeln!(text, "{size:>6} {partition}")?;
    }
    writeln!(text, "\nVectors are served by {}.", health.vectors)?;
    writeln!(text, "Stale entries: {}", health.stale.len())?;
    for stale in &health.stale {
        writeln!(text, "  {} ({}), unused for {} days", stale.title, stale.id, stale.days_unused)?;
    }
    writeln!(text, "Conflicts: {}", health.conflicts.len())?;
    for conflict in &health.conflicts {
        writeln!(text, "  {} is {:.0}% like {}", conflict.good, conflict.similarity * 100.0, conflict.bad)?;
    }
    Ok(text)
}
