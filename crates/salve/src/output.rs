//! Results go to stdout, and progress to stderr.

use std::io::{self, ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use salve_core::{Events, Phase};
use serde::Serialize;

pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const WARN: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const DIM: Style = Style::new().dimmed();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// Prints a result. Colours are dropped where stdout is no terminal, and a reader that left early is no error.
pub(crate) fn text(result: &str) -> io::Result<()> {
    match anstream::stdout().lock().write_all(result.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

pub(crate) fn json(report: &impl Serialize) -> io::Result<()> {
    text(&(serde_json::to_string_pretty(report)? + "\n"))
}

pub(crate) fn error(error: &anyhow::Error) {
    anstream::eprintln!("{BAD}error{BAD:#}: {error:#}");
}

/// Narrates each stage's events on stderr.
pub(crate) fn progress() -> Events {
    Events::new(|event| {
        let style = match event.phase {
            Phase::Failed => BAD,
            Phase::Alert => WARN,
            Phase::Finished => GOOD,
            Phase::Started | Phase::Progress => DIM,
        };
        anstream::eprintln!("{style}{:>9}{style:#} {}", event.stage, event.message);
    })
}
