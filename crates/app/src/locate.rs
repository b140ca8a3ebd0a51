//! From a log to the files and functions that it is about.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::{
    Location,
    code::{Codebase, Syntax},
};

const MOST: usize = 8;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("valid")
}

/// By the stack trace, innermost frame first; then by the endpoints, tables and fields that the log names.
pub(crate) fn locate(code: &Codebase, log: &str) -> Vec<Location> {
    let mut found: Vec<Location> = Vec::new();
    for location in frames(code, log).into_iter().chain(mentions(code, log)) {
        if !found.iter().any(|known| known.file == location.file && known.function == location.function) {
            found.push(location);
        }
    }
    found.truncate(MOST);
    found
}

fn location(at: Syntax<'_>, reason: String) -> Location {
    let function = at.ancestors().filter(|node| node.is_function()).find_map(Syntax::function_name);
    Location { file: at.file.name.clone(), line: at.line(), function: function.map(str::to_owned), reason }
}

/// The file whose path ends most like one from another machine.
pub(crate) fn nearest<'a>(files: impl Iterator<Item = &'a str>, deployed: &str) -> Option<&'a str> {
    let deployed = deployed.replace('\\', "/");
    if ["node_modules/", "site-packages/", "/lib/python"].iter().any(|library| deployed.contains(library)) {
        return None;
    }
    // A built file has its source's name, with another ending.
    let stem = |path: &str| path.rsplit_once('.').map_or(path, |(stem, _)| stem).to_owned();
    let shared = |file: &str| {
        stem(file).rsplit('/').zip(stem(&deployed).rsplit('/')).take_while(|(one, other)| one == other).count()
    };
    files
        .map(|file| (shared(file), deployed.ends_with(file), file))
        .filter(|(count, ..)| *count > 0)
        .max()
        .map(|(.., file)| file)
}

fn frames(code: &Codebase, log: &str) -> Vec<Location> {
    static PYTHON: LazyLock<Regex> = LazyLock::new(|| pattern(r#"File \\?"([^"]+?)\\?", line ([0-9]+)"#));
    static OTHER: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([^\s("']+\.(?:py|[cm]?[jt]sx?)):([0-9]+)"#));
    // Python prints the innermost frame last.
    let python: Vec<[&str; 2]> = PYTHON.captures_iter(log).map(|frame| frame.extract().1).collect();
    let frames = python.into_iter().rev().chain(OTHER.captures_iter(log).map(|frame| frame.extract().1));
    let resolve = |[path, line]: [&str; 2]| {
        let file = code.file(nearest(code.files.iter().map(|file| file.name.as_str()), path)?)?;
        let line: usize = line.parse().ok()?;
        let at = file.root().descendants().filter(|node| node.line() <= line && line <= node.last_line()).last();
        Some(Location { line, ..location(at.unwrap_or(file.root()), "is in the stack trace".to_owned()) })
    };
    frames.take(200).filter_map(resolve).collect()
}

fn mentions(code: &Codebase, log: &str) -> Vec<Location> {
    static CLUES: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?:GET|POST|PUT|PATCH|DELETE|url:) +(?:https?://[^/\s]+)?(/[A-Za-z0-9_./-]{3,})",
            r#"|(?i-u:\b(?:from|join|update|into) +)"?(?:[a-z_]+"?\."?)?([a-z_]{3,})(?i-u:"? +(?:where|set|on|as|order|group|limit|[a-z] |\())"#,
            r#"|(?i-u:field|parameter|property|reading|KeyError|column):? +\\?['"`]([A-Za-z0-9_.]{2,})"#
        ))
    });
    let mut clues: Vec<&str> = CLUES
        .captures_iter(log)
        .filter_map(|found| found.iter().skip(1).flatten().next())
        .map(|clue| clue.as_str())
        .collect();
    clues.dedup();
    let holders = |clue| {
        let texts =
            code.near(clue).filter(|node| node.is(&["string_content", "string_fragment", "property_identifier"]));
        texts
            .filter(move |node| node.text().contains(clue))
            .map(move |node| location(node, format!("mentions `{clue}`")))
    };
    clues.into_iter().take(MOST).flat_map(holders).collect()
}

/// The JSON objects that a log quotes, and the objects in them: one may be the failing request.
pub(crate) fn quoted_objects(log: &str) -> Vec<Value> {
    let starts = log.match_indices("{\"").take(200);
    starts.filter_map(|(start, _)| serde_json::Deserializer::from_str(&log[start..]).into_iter().next()?.ok()).collect()
}

/// The line that says what went wrong.
pub fn headline(log: &str) -> &str {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^[^\s].*?(?:Error|Exception|ERROR)(?-u:\b).*$"));
    let line =
        ERROR.find_iter(log).last().map(|found| found.as_str()).or(log.lines().find(|line| !line.trim().is_empty()));
    let line = line.unwrap_or_default().trim();
    &line[..line.floor_char_boundary(400)]
}
