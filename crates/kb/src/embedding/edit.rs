//! The features of an edit: runs of the tokens that it adds and removes, and on which side of a call it adds them.

use super::{Embedding, Feature};

/// The words that keep their meaning. Every other name is alike.
const WORDS: &str = "abi address assembly assert balance block bool call catch coinbase constant delegatecall delete \
    ecrecover else emit external false for function gas if internal keccak256 length mapping memory modifier msg now \
    origin payable private public pure push require return revert selfdestruct send sender storage throw timestamp \
    transfer transferFrom true try tx unchecked value view while _";

impl Embedding {
    /// What a unified diff changes. Comments, spacing, names and the text of literals do not count.
    pub fn of_edit(diff: &str) -> Self {
        let mut embedding = Self::default();
        for hunk in diff.split("\n@@") {
            let lines = hunk.lines().filter(|line| !line.starts_with("+++ ") && !line.starts_with("--- "));
            let lines: Vec<(&str, Vec<&str>)> =
                lines.filter_map(|line| line.split_at_checked(1)).map(|(sign, code)| (sign, tokens(code))).collect();
            let is_call =
                |tokens: &[&str]| tokens.iter().any(|it| ["call", "send", "transfer", "transferFrom"].contains(it));
            let first_call = lines.iter().position(|(sign, tokens)| *sign == " " && is_call(tokens));
            for (index, (sign, tokens)) in lines.iter().enumerate().filter(|(_, (sign, _))| ["+", "-"].contains(sign)) {
                let side = first_call.map_or("", |call| if index < call { "before" } else { "after" });
                for run in tokens.windows(3).chain(tokens.chunks(usize::MAX)) {
                    let start = Feature::of(sign).then(Feature::of(side));
                    embedding.set(run.iter().fold(start, |hash, token| hash.then(Feature::of(token))));
                }
            }
        }
        embedding
    }
}

fn tokens(line: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = line.trim();
    if rest.starts_with("/*") || rest.starts_with('*') {
        return tokens;
    }
    while let Some(first) = rest.chars().next().filter(|_| !rest.starts_with("//")) {
        let in_word = |it: char| it.is_alphanumeric() || matches!(it, '_' | '$');
        let length = match first {
            '"' | '\'' => rest[1..].find(first).map_or(rest.len(), |end| end + 2),
            _ if in_word(first) => rest.find(|it| !in_word(it)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(match &rest[..length] {
            "0" => "0",
            _ if first.is_ascii_digit() => "number",
            _ if matches!(first, '"' | '\'') => "text",
            word if in_word(first) && !WORDS.split_whitespace().any(|known| known == word) => "name",
            token => token,
        });
        rest = rest[length..].trim_start();
    }
    tokens
}
