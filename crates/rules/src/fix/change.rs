//! Changes that nest, so that fixes of one statement can be merged.
//!
//! A change replaces a span with new text and with pieces of the old source. Other changes inside such a piece still
//! apply to it: a write that one fix moves keeps the overflow check that another gave it.

use std::cmp::Reverse;

use itertools::Itertools;
use salve_solidity::model::Span;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Piece {
    Text(String),
    Source(Span),
}

/// New source. In its text, `\n` starts a line at the indentation of the place where it goes, and each `\t` after that
/// indents one step further.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Code(pub(super) Vec<Piece>);

/// Joins strings, spans and other code.
macro_rules! code {
    ($($part:expr),* $(,)?) => {
        $crate::fix::change::Code([$($crate::fix::change::Code::from($part).0),*].concat())
    };
}
pub(super) use code;

impl From<String> for Code {
    fn from(text: String) -> Self {
        Self(vec![Piece::Text(text)])
    }
}

impl From<&String> for Code {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<&str> for Code {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Span> for Code {
    fn from(span: Span) -> Self {
        Self(vec![Piece::Source(span)])
    }
}

impl Code {
    pub(super) fn lines(lines: impl IntoIterator<Item = Code>) -> Self {
        Self(Itertools::intersperse(lines.into_iter(), "\n".into()).flat_map(|line| line.0).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Change {
    pub(super) span: Span,
    /// Laid out already: its text goes in as it is.
    pub(super) code: Code,
}

impl Change {
    /// Whether it only adds around what it replaces.
    fn wraps(&self) -> bool {
        self.code.0.contains(&Piece::Source(self.span))
    }

    /// An insertion at the edge of a span belongs to what surrounds the span, as does the removal of the span itself.
    fn is_inside(&self, span: Span) -> bool {
        let at_edge = self.span.start == self.span.end && (self.span.start == span.start || self.span.end == span.end);
        let moves_it = self.span == span && self.code.0.is_empty();
        span.contains(self.span) && !at_edge && !moves_it
    }
}

/// The new text of each outermost changed span of one file. `None` if changes overlap, or one would undo another.
pub(super) fn compose<'a>(text: &str, changes: impl Iterator<Item = &'a Change>) -> Option<Vec<(Span, String)>> {
    let mut changes: Vec<&Change> = changes.unique().collect();
    changes.sort_by_key(|it| (it.span.start, it.span.start != it.span.end, Reverse(it.span.end), !it.wraps()));
    let mut composer = Composer { text, applied: vec![false; changes.len()], open: Vec::new(), changes };
    let replaced = composer.outermost(0..composer.changes.len())?;
    composer.applied.iter().all(|&applied| applied).then_some(replaced)
}

struct Composer<'a> {
    text: &'a str,
    /// By position, the outer before the inner.
    changes: Vec<&'a Change>,
    applied: Vec<bool>,
    /// The changes that are being written out.
    open: Vec<usize>,
}

impl Composer<'_> {
    fn outermost(&mut self, indexes: impl IntoIterator<Item = usize>) -> Option<Vec<(Span, String)>> {
        let mut replaced: Vec<(Span, String)> = Vec::new();
        for index in indexes {
            let change = self.changes[index];
            match replaced.last() {
                Some((last, _)) if change.span.start < last.end && last.contains(change.span) => continue,
                Some((last, _)) if change.span.start < last.end => return None,
                _ => {}
            }
            self.applied[index] = true;
            self.open.push(index);
            let mut new = String::new();
            for piece in &change.code.0 {
                match piece {
                    Piece::Text(text) => new += text,
                    Piece::Source(span) => new += &self.source(*span)?,
                }
            }
            self.open.pop();
            replaced.push((change.span, new));
        }
        Some(replaced)
    }

    fn source(&mut self, span: Span) -> Option<String> {
        let first = self.changes.partition_point(|change| change.span.start < span.start);
        let inside: Vec<usize> = (first..self.changes.len())
            .take_while(|&index| self.changes[index].span.start < span.end)
            .filter(|index| self.changes[*index].is_inside(span) && !self.open.contains(index))
            .collect();
        let (mut written, mut copied) = (String::new(), span.start as usize);
        for (replaced, new) in self.outermost(inside)? {
            written += self.text.get(copied..replaced.start as usize)?;
            written += &new;
            copied = replaced.end as usize;
        }
        Some(written + self.text.get(copied..span.end as usize)?)
    }
}
