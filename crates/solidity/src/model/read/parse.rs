//! One file's text to solar's syntax tree.

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use parking_lot::Mutex;
use solar_parse::{
    Cursor, Lexer,
    ast::{self, Arena},
    interface::{
        BytePos, Session,
        diagnostics::{Diag, DiagCtxt, Emitter},
        kw,
    },
    lexer::token::RawTokenKind,
    token::{Delimiter, Token, TokenKind},
};

use super::{MAX_DEPTH, legacy};
use crate::project::SourceFile;

/// A longer run of operators and brackets is refused before solar, which recurses on some without a limit, sees it.
const MAX_RUN: u32 = 5 * MAX_DEPTH;

pub(super) struct Parsed<'a> {
    pub(super) path: &'a str,
    pub(super) source: &'a SourceFile,
    pub(super) unit: ast::SourceUnit<'a>,
    pub(super) comments: Vec<Comment>,
    /// The newest minor version that has all the syntax used.
    pub(super) newest_minor: u64,
}

pub(super) struct Comment {
    pub(super) span: ast::Span,
    is_doc: bool,
}

impl<'a> Parsed<'a> {
    pub(super) fn text(&self, span: ast::Span) -> &'a str {
        self.source.text.get(span.lo().to_usize()..span.hi().to_usize()).unwrap_or_default()
    }

    /// The NatSpec among the comments that directly precede an item.
    pub(super) fn docs_before(&self, item: ast::Span) -> Option<ast::Span> {
        let earlier = &self.comments[..self.comments.partition_point(|comment| comment.span.hi() <= item.lo())];
        let mut next = item;
        earlier
            .iter()
            .rev()
            .take_while(|comment| {
                let gap = comment.span.between(std::mem::replace(&mut next, comment.span));
                self.text(gap).trim_start().is_empty()
            })
            .filter(|comment| comment.is_doc)
            .map(|comment| comment.span)
            .reduce(ast::Span::to)
    }
}

/// An error's offset and message.
type Fault = (usize, String);

/// Keeps the first error only: the rest mostly follow from it.
#[derive(Clone, Default)]
struct FirstError(Arc<Mutex<Option<Fault>>>);

impl Emitter for FirstError {
    fn emit_diagnostic(&mut self, diagnostic: &mut Diag) {
        if diagnostic.is_error() {
            let offset = diagnostic.span.primary_span().map_or(0, |span| span.lo().to_usize());
            let message = match diagnostic.label() {
                label if label == "recursion limit reached" => {
                    "code nests more than 128 levels deep; split it up".into()
                }
                label => label.into_owned(),
            };
            self.0.lock().get_or_insert((offset, message));
        }
    }
}

pub(super) struct Parser {
    session: Session,
    arena: Arena,
    error: FirstError,
}

impl Parser {
    pub(super) fn new() -> Self {
        let error = FirstError::default();
        // Files share offsets, so equal errors in two of them are two errors.
        let context = DiagCtxt::new(Box::new(error.clone())).with_flags(|flags| flags.deduplicate_diagnostics = false);
        let session = Session::builder().dcx(context).single_threaded().build();
        // Spans are offsets in each file's own text, but solar looks them up in its map while it words an error.
        session.source_map().new_source_file(String::new(), "").expect("an empty file fits in the map");
        Self { session, arena: Arena::new(), error }
    }

    pub(super) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        self.session.enter_sequential(work)
    }

    /// The tree, or why there is none.
    pub(super) fn parse<'a>(&'a self, path: &'a str, source: &'a SourceFile) -> Result<Parsed<'a>, String> {
        let attempt = |old_names| {
            catch_unwind(AssertUnwindSafe(|| self.attempt(path, source, old_names)))
                .unwrap_or_else(|_| Err(self.error.0.lock().take().unwrap_or((0, "the parser gave up".into()))))
        };
        // Only a file that fails as modern code is tried with `override` and its like as plain names.
        attempt(false)
            .or_else(|modern| attempt(true).map_err(|old| if old.0 > modern.0 { old } else { modern }))
            .map_err(|(offset, message)| {
                let line = source.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
                format!("line {line}: {message}")
            })
    }

    fn attempt<'a>(&'a self, path: &'a str, source: &'a SourceFile, old_names: bool) -> Result<Parsed<'a>, Fault> {
        let (tokens, comments) = self.lex(&source.parseable())?;
        let unclosed = check_nesting(&tokens)?;

        let (tokens, newest_minor) = legacy::modernize(&tokens, old_names);
        let unit = solar_parse::Parser::new(&self.session, &self.arena, tokens).parse_file().map_err(|e| e.emit());
        self.check()?;
        // At the end of a file, solar takes a missing bracket for granted.
        if let Some(bracket) = unclosed {
            return Err((bracket.lo().to_usize(), "this bracket is never closed".to_owned()));
        }
        let unit = unit.map_err(|_| (0, "it is not Solidity".to_owned()))?;
        Ok(Parsed { path, source, unit, comments, newest_minor })
    }

    /// Only the code between comments goes to the lexer, which would keep a copy of each, and would word an error
    /// for every stray character of a file that is not Solidity.
    fn lex(&self, text: &str) -> Result<(Vec<Token>, Vec<Comment>), Fault> {
        let mut tokens = Vec::with_capacity(text.len() / 8);
        let mut comments = Vec::new();
        let mut lex = |code: Range<usize>| {
            tokens.extend(Lexer::with_start_pos(&self.session, &text[code.clone()], BytePos::from_usize(code.start)));
        };
        let mut code_start = 0;
        for (start, token) in Cursor::new(text).with_position() {
            let is_doc = match token.kind {
                RawTokenKind::LineComment { is_doc } | RawTokenKind::BlockComment { is_doc, terminated: true } => {
                    is_doc
                }
                RawTokenKind::Unknown => {
                    let stray = text[start..].chars().next().unwrap_or_default();
                    return Err((start, format!("the character {stray:?} is allowed only in comments and strings")));
                }
                _ => continue,
            };
            lex(code_start..start);
            code_start = start + token.len as usize;
            let span = ast::Span::new(BytePos::from_usize(start), BytePos::from_usize(code_start));
            comments.push(Comment { span, is_doc });
        }
        lex(code_start..text.len());
        self.check()?;
        Ok((tokens, comments))
    }

    fn check(&self) -> Result<(), Fault> {
        self.error.0.lock().take().map_or(Ok(()), Err)
    }
}

/// Bounds the depth of any tree that the tokens can make, and gives the last bracket that is left open.
fn check_nesting(tokens: &[Token]) -> Result<Option<ast::Span>, Fault> {
    let mut opened = Vec::new();
    let (mut outer, mut run) = (0, 0);
    for token in tokens {
        match token.kind {
            TokenKind::OpenDelim(_) => {
                opened.push((token.span, outer, run));
                (outer, run) = (outer + run + 1, 0);
            }
            TokenKind::CloseDelim(delimiter) => {
                let (_, before, length) = opened.pop().unwrap_or_default();
                (outer, run) = (before, if delimiter == Delimiter::Brace { 0 } else { length });
            }
            TokenKind::Semi | TokenKind::Comma => run = 0,
            TokenKind::Dot => {}
            TokenKind::Ident(_) if !token.is_keyword(kw::Delete) => {}
            TokenKind::Literal(..) | TokenKind::Walrus => {}
            _ => run += 1,
        }
        if outer + run > MAX_RUN {
            let message = format!("code nests more than {MAX_DEPTH} levels deep; split it up");
            return Err((token.span.lo().to_usize(), message));
        }
    }
    Ok(opened.pop().map(|(span, ..)| span))
}
