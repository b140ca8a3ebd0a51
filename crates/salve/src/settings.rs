//! Settings: flags first, then the environment or `.env`, then `salve.toml`.

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;

/// A misspelt section would otherwise be ignored in silence.
const SECTIONS: &[&str] = &[
    "app",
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
}

/// Loads `.env` from the working directory, under what the environment already holds.
pub(crate) fn load_dotenv() -> anyhow::Result<()> {
    let text = match fs::read_to_string(".env") {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other.context("cannot read .env")?,
    };
    // The parser's own message quotes the line, which may hold a key.
    if dotenvy::from_read(text.as_bytes()).is_err() {
        bail!("cannot parse .env: each line must be NAME=value, with quotes around a value that holds spaces");
    }
    Ok(())
}

impl Settings {
    pub(crate) fn load(named: Option<&Path>) -> anyhow::Result<Self> {
        let here = env::current_dir().context("cannot read the working directory")?;
        let nearest = || here.ancestors().map(|folder| folder.join("salve.toml")).find(|file| file.is_file());
        let Some(file) = named.map(Path::to_owned).or_else(nearest) else {
            return Ok(Self { file: None, table: toml::Table::new() });
        };
        let text = fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let table: toml::Table = text.parse().with_context(|| format!("cannot parse {}", file.display()))?;
        if let Some(unknown) = table.keys().find(|name| !SECTIONS.contains(&name.as_str())) {
            bail!("{}: unknown section `{unknown}`; the sections are {}", file.display(), SECTIONS.join(", "));
        }
        Ok(Self { file: Some(file), table })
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
        env::var(name).ok().filter(|value| !value.is_empty())
    }
}
