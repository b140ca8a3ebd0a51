//! The branches and statements that a patch changed, and where each lies in the new bytecode.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use itertools::Itertools;
use rustc_hash::FxHashSet;
use salve_evm::opcode;
use salve_solidity::compile::{Build, Code};

use super::{Instruction, flow::Flow, instructions};

const BRANCHING_WORDS: [&str; 9] = ["if", "require", "assert", "for", "while", "do", "try", "switch", "case"];

/// What a patch added or changed in one file.
#[derive(Clone, Debug)]
pub struct ChangedText {
    pub file: String,
    /// The new text.
    pub text: Arc<str>,
    /// Bytes of it.
    pub ranges: Vec<Range<usize>>,
}

/// A changed expression or statement, or one way out of a changed condition.
#[derive(Debug)]
pub(in crate::fuzz) struct Site {
    pub(in crate::fuzz) file: String,
    pub(in crate::fuzz) line: usize,
    pub(in crate::fuzz) code: String,
    pub(in crate::fuzz) is_branch: bool,
    /// It has run if a run visited any of these: a modifier's code is copied into each function that uses it.
    pub(in crate::fuzz) visits: Vec<u32>,
    /// False if every way on from it reverts.
    pub(in crate::fuzz) may_succeed: bool,
}

#[derive(Default)]
pub(in crate::fuzz) struct ChangedCode {
    pub(in crate::fuzz) sites: Vec<Site>,
    /// The instructions on changed lines.
    pub(in crate::fuzz) pcs: FxHashSet<u32>,
}

/// A file among the changed ones, a range's start and end, and for a condition whether it jumps.
type Key = (usize, usize, usize, Option<bool>);

impl ChangedCode {
    pub(in crate::fuzz) fn find(build: &Build, code: &Code, changes: &[ChangedText]) -> Self {
        let code = instructions(code);
        let lines: Vec<Vec<Range<usize>>> = changes.iter().map(ChangedText::whole_lines).collect();
        let change_of: Vec<Option<usize>> =
            build.sources.iter().map(|name| changes.iter().position(|change| change.file == *name)).collect();

        let mut places: BTreeMap<Key, Vec<(usize, u32)>> = BTreeMap::new();
        let mut pcs = FxHashSet::default();
        let mut block = 0;
        for (index, instruction @ Instruction { range, .. }) in code.iter().enumerate() {
            if instruction.opcode == opcode::JUMPDEST || index > 0 && code[index - 1].opcode == opcode::JUMPI {
                block = index;
            }
            let Some(file) = instruction.source.and_then(|source| *change_of.get(source)?) else { continue };
            let pc = instruction.pc as u32;
            let mut add = |jumps, visit| {
                places.entry((file, range.start, range.end, jumps)).or_default().push((block, visit));
            };
            if block > 0 && lines[file].iter().any(|lines| lines.start <= range.start && range.end <= lines.end) {
                pcs.insert(pc);
                add(None, code[block].pc as u32);
            }
            if instruction.opcode == opcode::JUMPI && changes[file].changes_condition(range) {
                add(Some(true), pc);
                add(Some(false), pc + 1);
            }
        }
        if places.is_empty() {
            return Self::default();
        }

        let flow = Flow::new(&code, &places.values().flatten().map(|(block, _)| *block).collect());
        let sites = places.into_iter().map(|((file, start, end, jumps), mut copies)| {
            copies.dedup();
            let ChangedText { file, text, .. } = &changes[file];
            Site {
                file: file.clone(),
                line: 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count(),
                code: text.get(start..end).and_then(|code| code.lines().next()).unwrap_or_default().trim().to_owned(),
                is_branch: jumps.is_some(),
                may_succeed: copies.iter().any(|(block, _)| flow.may_succeed(*block, jumps)),
                visits: copies.into_iter().map(|(_, visit)| visit).collect(),
            }
        });
        Self { sites: sites.collect(), pcs }
    }

    /// The changed conditions with two ways that can both succeed.
    pub(in crate::fuzz) fn true_forks(&self) -> impl Iterator<Item = &Site> {
        let ways = self.sites.iter().filter(|site| site.is_branch);
        ways.tuples().filter(|(a, b): &(&Site, &Site)| a.may_succeed && b.may_succeed).map(|(way, _)| way)
    }
}

impl ChangedText {
    /// The changed ranges, grown to whole lines and joined where they meet.
    fn whole_lines(&self) -> Vec<Range<usize>> {
        let text = self.text.as_bytes();
        let mut ranges: Vec<_> =
            self.ranges.iter().filter(|range| !range.is_empty() && range.end <= text.len()).collect();
        ranges.sort_by_key(|range| range.start);
        let mut lines: Vec<Range<usize>> = Vec::new();
        for range in ranges {
            let start = text[..range.start].iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            let end =
                text[range.end - 1..].iter().position(|byte| *byte == b'\n').map_or(text.len(), |at| range.end + at);
            match lines.last_mut() {
                Some(last) if start <= last.end => last.end = last.end.max(end),
                _ => lines.push(start..end),
            }
        }
        lines
    }

    fn changes_condition(&self, range: &Range<usize>) -> bool {
        let overlaps = |end: usize| self.ranges.iter().any(|changed| changed.start < end && range.start < changed.end);
        overlaps(range.end)
            && self
                .text
                .get(range.clone())
                .and_then(condition_length)
                .is_some_and(|length| overlaps(range.start + length))
    }
}

/// How much of this code decides its branch. None if it has no branch of its own, so that a jump which the source
/// map puts there is the compiler's: a loop that copies, a check for returned data.
fn condition_length(code: &str) -> Option<usize> {
    let word = code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '$').next()?;
    let is_statement = BRANCHING_WORDS.contains(&word);
    let has_brackets = code[word.len()..].trim_start().starts_with('(');
    let (mut depth, mut quote, mut previous) = (0, None, ' ');
    for (at, c) in code.char_indices() {
        match c {
            _ if quote.is_some() => quote = quote.filter(|open| *open != c || previous == '\\'),
            '"' | '\'' => quote = Some(c),
            '{' if is_statement && depth == 0 && word != "do" => return Some(at),
            ')' if is_statement && has_brackets && depth == 1 => return Some(at),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            '?' if depth == 0 => return Some(code.len()),
            '&' | '|' if depth == 0 && previous == c => return Some(code.len()),
            _ => {}
        }
        previous = c;
    }
    is_statement.then_some(code.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_branches_that_the_author_wrote_have_a_condition() {
        let condition = |code: &'static str| condition_length(code).map(|length| &code[..length]);
        assert_eq!(condition("if (f(a) > \")\") { x = 1; }"), Some("if (f(a) > \")\""));
        assert_eq!(condition("if iszero(ok) { revert(0, 0) }"), Some("if iszero(ok) "));
        assert_eq!(condition("a > 1 ? b : c"), Some("a > 1 ? b : c"));
        assert_eq!(condition("a || b"), Some("a || b"));
        assert_eq!(condition("to.call{value: a ? b : c}(\"?\")"), None);
        assert_eq!(condition("iffy(a & b)"), None);
        assert_eq!(condition("function f() public { if (a && b) x = 1; }"), None);
    }
}
