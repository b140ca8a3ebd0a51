//! The NatSpec tags with which an author waives an upgrade check.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use salve_solidity::model::{File, Model, Span};

use super::{files::changed_files, tokens::tokens, trial::Code};

pub(crate) const ALLOW: &str = "oz-upgrades-unsafe-allow";
pub(crate) const ALLOW_REACHABLE: &str = "oz-upgrades-unsafe-allow-reachable";
pub(crate) const RENAMED_FROM: &str = "oz-renamed-from";
pub(crate) const RETYPED_FROM: &str = "oz-retyped-from";
const WAIVERS: [&str; 4] = [ALLOW, ALLOW_REACHABLE, RENAMED_FROM, RETYPED_FROM];

static TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"@custom:([\w-]+)([^@]*)").expect("the pattern is fixed"));

/// Each `@custom:` tag in a comment, with the words after it.
pub(crate) fn parse(comment: &str) -> impl Iterator<Item = (&str, Vec<&str>)> {
    TAG.captures_iter(comment).map(|captures| {
        let (_, [name, rest]) = captures.extract();
        let words = rest.split_whitespace().map(|word| word.trim_matches(['/', '*']));
        (name, words.filter(|word| !word.is_empty()).collect())
    })
}

/// The words after a tag in a declaration's NatSpec, if it has the tag.
pub(crate) fn arguments<'a>(model: &'a Model, docs: Option<Span>, tag: &str) -> Option<Vec<&'a str>> {
    parse(model.text(docs?)).filter(|(name, _)| *name == tag).map(|(_, words)| words).reduce(|mut all, more| {
        all.extend(more);
        all
    })
}

/// The waivers that a patch brings, each with its comment in the new code. Those of a dependency that it leaves as it
/// is are that library's own.
pub(super) fn granted(old: &Code, new: &Code) -> Vec<(String, Span)> {
    let changed = changed_files(&old.project, &new.project);
    let of = |code: &Code| -> Vec<_> {
        changed.iter().filter_map(|file| code.model.file(file)).flat_map(|file| waivers(&code.model, file)).collect()
    };
    let (had, mut has) = (of(old), of(new));
    for (name, _) in had {
        has.iter().position(|(other, _)| *other == name).map(|kept| has.remove(kept));
    }
    has
}

/// The comments of `file` that hold a waiver, each under a name that says what it waives and for which declaration.
fn waivers(model: &Model, file: &File) -> Vec<(String, Span)> {
    let mut found = Vec::new();
    for run in file.comments.chunk_by(|a, b| file.text[a.end as usize..b.start as usize].trim().is_empty()) {
        let span = run[0].to(run[run.len() - 1]);
        let ends_header = |token: &&str| matches!(*token, "(" | "{" | ";" | "=" | "is");
        for (tag, words) in parse(model.text(span)).filter(|(tag, _)| WAIVERS.contains(tag)) {
            let subject = tokens(&file.text[span.end as usize..]).take_while(|token| !ends_header(token)).join(" ");
            found.extend(words.iter().map(|word| (format!("`@custom:{tag} {word}` on `{subject}`"), span)));
        }
    }
    found
}

/// The comment directly above a statement.
pub(crate) fn above(model: &Model, span: Span) -> Option<Span> {
    let file = &model[span.file];
    let comment = *file.comments[..file.comments.partition_point(|comment| comment.end <= span.start)].last()?;
    file.text[comment.end as usize..span.start as usize].trim().is_empty().then_some(comment)
}
