//! Settings: flags first, then the environment or `.env`, then `salve.toml`.

use std::{
    collections::HashMap,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;

use crate::output::WARN;

/// A misspelt section would otherwise be ignored in silence.
const SECTIONS: &[&str] = &[
    "approvals",
    "chain",
    "contracts",
    "github",
    "heal",
    "model",
    "monitor",
    "notify",
    "scan",
    "server",
    "services",
    "setup",
];

pub(crate) struct Settings {
    file: Option<PathBuf>,
    table: toml::Table,
    dotenv: HashMap<String, Option<String>>,
}

/// `.env` in the working directory: each value, or `None` where its line cannot be parsed.
///
/// It is kept out of the process's environment, so a repository that is being scanned cannot choose which programs
/// salve runs. The file often belongs to other tools too, so a bad line matters only if salve asks for its name.
fn read_dotenv() -> anyhow::Result<HashMap<String, Option<String>>> {
    let file = Path::new(".env");
    let bytes = if file.is_file() { fs::read(file).context("cannot read .env")? } else { Vec::new() };
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}');
    let names = text.lines().filter_map(|line| Some(line.split_once('=')?.0.trim().trim_start_matches("export ")));
    let unparsed = names.map(|name| (name.to_owned(), None));
    Ok(unparsed
        .chain(dotenvy::from_read_iter(text.as_bytes()).flatten().map(|(name, value)| (name, Some(value))))
        .collect())
}

impl Settings {
    pub(crate) fn load(named: Option<&Path>) -> anyhow::Result<Self> {
        let dotenv = read_dotenv()?;
        let here = env::current_dir().context("cannot read the working directory")?;
        let nearest = || here.ancestors().map(|folder| folder.join("salve.toml")).find(|file| file.is_file());
        let Some(file) = named.map(Path::to_owned).or_else(nearest) else {
            return Ok(Self { file: None, table: toml::Table::new(), dotenv });
        };
        let text = fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let table: toml::Table = text.parse().with_context(|| format!("cannot parse {}", file.display()))?;
        if let Some(unknown) = table.keys().find(|name| !SECTIONS.contains(&name.as_str())) {
            bail!("{}: unknown section `{unknown}`; the sections are {}", file.display(), SECTIONS.join(", "));
        }
        Ok(Self { file: Some(file), table, dotenv })
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// One section of `salve.toml`, or its defaults.
    pub(crate) fn section<T: DeserializeOwned + Default>(&self, name: &str) -> anyhow::Result<T> {
        let (Some(file), Some(section)) = (&self.file, self.table.get(name)) else {
            return Ok(T::default());
        };
        section.clone().try_into().with_context(|| format!("{}: in [{name}]", file.display()))
    }

    /// A variable from the environment or `.env`. An empty one counts as unset.
    pub(crate) fn env(&self, name: &str) -> Option<String> {
        let from_file = || {
            let value = self.dotenv.get(name)?.clone();
            if value.is_none() {
                anstream::eprintln!(
                    "{WARN}warning{WARN:#}: .env: cannot parse {name}; quote a value that holds spaces"
                );
            }
            value
        };
        env::var(name).ok().or_else(from_file).filter(|value| !value.is_empty())
    }
}
