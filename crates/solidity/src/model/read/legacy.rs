//! Rewrites the tokens of Solidity 0.4 to 0.7 into ones that solar's 0.8 grammar takes. Each keeps its span.
//!
//! A word that solar reserves becomes a plain name, and the reader, which takes names from the text, sees the word.

use solar_parse::{
    interface::{Span, Symbol, kw, sym},
    token::{
        BinOpToken,
        Delimiter::{Brace, Parenthesis},
        Token,
        TokenKind::{self, CloseDelim, Colon, Comma, Dot, Ident, Literal, OpenDelim, Semi},
        TokenLitKind,
    },
};

/// The new tokens, and the newest minor version that has all the old syntax met.
pub(super) fn modernize(tokens: &[Token], old_names: bool) -> (Vec<Token>, u64) {
    let mut pass = Pass {
        rest: tokens,
        out: Vec::with_capacity(tokens.len() + 8),
        plain: Ident(Symbol::intern("name")),
        units: [(Symbol::intern("szabo"), 12), (Symbol::intern("finney"), 15)],
        old_names,
        braces: 0,
        header: None,
        newest_minor: 8,
    };
    while let Some(token) = pass.take() {
        pass.solidity(token);
    }
    (pass.out, pass.newest_minor)
}

struct Pass<'a> {
    rest: &'a [Token],
    out: Vec<Token>,
    plain: TokenKind,
    /// Each with its power of ten.
    units: [(Symbol, i32); 2],
    old_names: bool,
    braces: u32,
    /// Where in `out` the header of the function being declared starts.
    header: Option<usize>,
    newest_minor: u64,
}

impl Pass<'_> {
    fn take(&mut self) -> Option<Token> {
        self.rest.split_off_first().copied()
    }

    fn next(&self) -> Token {
        self.rest.first().copied().unwrap_or(Token::EOF)
    }

    fn previous(&self) -> Token {
        self.out.last().copied().unwrap_or(Token::new(Semi, Span::DUMMY))
    }

    fn push(&mut self, kind: TokenKind, span: Span) {
        self.out.push(Token::new(kind, span));
    }

    /// Pushes a token for syntax that `0.minor` was the last to have.
    fn push_old(&mut self, minor: u64, kind: TokenKind, span: Span) {
        self.newest_minor = self.newest_minor.min(minor);
        self.push(kind, span);
    }

    fn solidity(&mut self, token: Token) {
        match token.kind {
            Ident(word) if self.previous().kind == Dot && word != kw::Address => self.push(self.plain, token.span),
            Ident(word) => self.word(word, token.span),
            Literal(TokenLitKind::Integer | TokenLitKind::Rational, digits) => self.number(digits, token),
            Literal(TokenLitKind::Str, text) if !text.as_str().is_ascii() && self.braces > 0 => {
                self.push_old(6, Literal(TokenLitKind::UnicodeStr, text), token.span);
            }
            TokenKind::BinOp(BinOpToken::Plus) if !ends_operand(self.previous()) => self.newest_minor = 4,
            kind => {
                match kind {
                    OpenDelim(Brace) => (self.braces, self.header) = (self.braces + 1, None),
                    CloseDelim(Brace) => self.braces = self.braces.saturating_sub(1),
                    Semi => self.header = None,
                    _ => {}
                }
                self.out.push(token);
            }
        }
    }

    fn word(&mut self, word: Symbol, span: Span) {
        let (previous, next) = (self.previous(), self.next());
        let starts_member = self.braces == 1 && matches!(previous.kind, Semi | OpenDelim(Brace) | CloseDelim(Brace));
        let is_called = next.is_open_delim(Parenthesis);
        match word {
            kw::Assembly => self.assembly(span),
            kw::Function if starts_member && (!is_called || self.is_old_fallback()) => {
                self.header = Some(self.out.len());
                self.push(Ident(word), span);
                if is_called {
                    self.push_old(5, self.plain, span.shrink_to_hi());
                }
            }
            kw::Constant if self.header.is_some() => {
                self.newest_minor = 4;
                self.attribute(kw::View, span);
            }
            kw::View | kw::Public => self.attribute(word, span),
            kw::Var if is_called => self.var_tuple(span),
            kw::Var | kw::Throw => self.push_old(4, self.plain, span),
            kw::Byte => self.push_old(7, Ident(kw::Bytes1), span),
            kw::Constructor | kw::Fallback | kw::Receive if !(starts_member && is_called) => {
                self.push(self.plain, span);
            }
            kw::Emit if !next.is_ident() => self.push(self.plain, span),
            kw::Unchecked if !next.is_open_delim(Brace) => self.push(self.plain, span),
            kw::Gwei if !previous.is_numeric_lit() => self.push(self.plain, span),
            kw::Override | kw::Virtual | kw::Immutable if self.old_names => self.push_old(5, self.plain, span),
            kw::Calldata if self.old_names && matches!(previous.kind, Ident(_) | CloseDelim(_)) && next.is_ident() => {
                self.push(Ident(word), span);
            }
            kw::Calldata if self.old_names => self.push_old(4, self.plain, span),
            kw::Unicode => self.push(self.plain, span),
            sym::underscore if next.is_close_delim(Brace) && self.braces > 1 && !is_in_list(previous) => {
                self.push(Ident(word), span);
                self.push_old(4, Semi, span.shrink_to_hi());
            }
            _ if word.is_unused_keyword() => self.push(self.plain, span),
            _ => self.push(Ident(word), span),
        }
    }

    /// Old compilers let a header say the same thing twice.
    fn attribute(&mut self, word: Symbol, span: Span) {
        let said = self.header.map_or(&[][..], |start| &self.out[start..]);
        if !said.iter().rev().take_while(|token| token.is_ident()).any(|token| token.is_keyword(word)) {
            self.push(Ident(word), span);
        }
    }

    /// Whether `function (` starts a fallback function, and not a variable of function type.
    fn is_old_fallback(&self) -> bool {
        let end = self.rest.iter().position(|token| matches!(token.kind, Semi | OpenDelim(Brace)));
        end.is_some_and(|end| self.rest[end].kind != Semi || !self.rest[end - 1].is_non_reserved_ident(false))
    }

    /// `var (a, , b)` becomes `(var a, , var b)`.
    fn var_tuple(&mut self, var: Span) {
        self.take();
        self.push_old(4, OpenDelim(Parenthesis), var);
        while self.next().is_ident() || self.next().kind == Comma {
            let Some(token) = self.take() else { break };
            if token.kind == Comma {
                self.out.push(token);
            } else {
                self.push(self.plain, var);
                self.push(self.plain, token.span);
            }
        }
    }

    /// `2 finney` becomes `2e15`.
    fn number(&mut self, digits: Symbol, token: Token) {
        let unit = self.next();
        let power = self.units.iter().find(|(name, _)| unit.is_keyword(*name)).map(|&(_, power)| power);
        let scaled = power.and_then(|power| {
            let (mantissa, exponent) = digits.as_str().split_once(['e', 'E']).unwrap_or((digits.as_str(), "0"));
            let exponent = exponent.parse::<i32>().ok()?.checked_add(power)?;
            (!mantissa.starts_with("0x")).then(|| Symbol::intern(&format!("{mantissa}e{exponent}")))
        });
        match scaled {
            Some(scaled) => {
                self.take();
                self.push_old(6, Literal(TokenLitKind::Rational, scaled), token.span.to(unit.span));
            }
            None => self.out.push(token),
        }
    }

    fn assembly(&mut self, keyword: Span) {
        self.push(Ident(kw::Assembly), keyword);
        let (mut braces, mut parentheses) = (0u32, 0u32);
        while let Some(token) = self.take() {
            match token.kind {
                OpenDelim(Brace) => braces += 1,
                CloseDelim(Brace) if braces <= 1 => return self.out.push(token),
                CloseDelim(Brace) => braces -= 1,
                OpenDelim(Parenthesis) => parentheses += 1,
                CloseDelim(Parenthesis) => parentheses = parentheses.saturating_sub(1),
                _ if braces > 0 => {
                    self.yul(token, parentheses == 0);
                    continue;
                }
                _ => {}
            }
            self.out.push(token);
        }
    }

    /// Before 0.5, assembly had labels, bare instructions and `=: x`; and builtins that came later were free names.
    fn yul(&mut self, token: Token, outside_call: bool) {
        let (previous, next) = (self.previous(), self.next());
        let is_operand = matches!(previous.kind, TokenKind::Walrus | TokenKind::Arrow | Comma | Dot)
            || previous.is_keyword_any(&[kw::Let, kw::If, kw::Switch, kw::Case, kw::Function]);
        let is_bare =
            outside_call && !is_operand && !matches!(next.kind, OpenDelim(_) | TokenKind::Walrus | Comma | Dot);
        match token.kind {
            Ident(_) if next.kind == Colon => {
                self.take();
                self.newest_minor = 4;
            }
            TokenKind::Eq if next.kind == Colon => {
                self.take();
                let target = self.take().unwrap_or(token);
                self.push(self.plain, target.span);
                self.push(TokenKind::Walrus, target.span.shrink_to_hi());
                self.push_old(4, self.plain, target.span.shrink_to_hi());
            }
            Literal(..) if is_bare => self.newest_minor = 4,
            Ident(word) if word.is_yul_keyword() => self.out.push(token),
            Ident(_) if is_bare => {
                self.out.push(token);
                self.push(OpenDelim(Parenthesis), token.span.shrink_to_hi());
                self.push_old(4, CloseDelim(Parenthesis), token.span.shrink_to_hi());
            }
            Ident(_) => self.push(self.plain, token.span),
            _ => self.out.push(token),
        }
    }
}

fn ends_operand(token: Token) -> bool {
    match token.kind {
        Ident(word) => word != kw::Return,
        kind => matches!(kind, Literal(..) | CloseDelim(_) | TokenKind::PlusPlus | TokenKind::MinusMinus),
    }
}

/// Whether what follows this token is an item of `{a: _}` or `{a, _}`.
fn is_in_list(token: Token) -> bool {
    matches!(token.kind, Colon | Comma)
}
