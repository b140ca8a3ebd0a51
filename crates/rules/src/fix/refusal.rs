//! Checks and reverts, written the way the contract writes its own.

use itertools::Itertools;
use salve_solidity::model::{Callee, Expr, ExprKind, Function, SignalKind, Span, StmtKind};

use super::{
    case::Case,
    change::{Code, code},
    draft::Draft,
    syntax::{self, Check},
};

/// What a new check says when it fails.
pub(super) struct Complaint {
    pub(super) message: &'static str,
    /// The custom error to declare.
    pub(super) error: &'static str,
    /// An error of the contract's own is used instead if its name holds one of these, in lower case.
    pub(super) akin: &'static [&'static str],
}

pub(super) const UNAUTHORIZED: Complaint =
    Complaint { message: "not authorized", error: "Unauthorized", akin: &["authori", "forbidden", "notallowed"] };

/// A condition that must hold, in both its forms.
pub(super) struct Condition {
    holds: Code,
    fails: Code,
}

impl Condition {
    pub(super) fn new(holds: impl Into<Code>, fails: impl Into<Code>) -> Self {
        Self { holds: holds.into(), fails: fails.into() }
    }

    /// `value` must bind as tightly as a call does.
    pub(super) fn is_true(value: impl Into<Code>) -> Self {
        let value = value.into();
        Self::new(value.clone(), code!["!", value])
    }

    pub(super) fn compare(left: &str, op: &str, right: &str) -> Self {
        let opposite = match op {
            "==" => "!=",
            "!=" => "==",
            "<" => ">=",
            ">=" => "<",
            ">" => "<=",
            _ => ">",
        };
        Self::new(format!("{left} {op} {right}"), format!("{left} {opposite} {right}"))
    }

    pub(super) fn negated(self) -> Self {
        Self { holds: self.fails, fails: self.holds }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self::new(code![self.holds, " && ", other.holds], code![self.fails, " || ", other.fails])
    }

    pub(super) fn or(self, other: Self) -> Self {
        self.negated().and(other.negated()).negated()
    }

    pub(super) fn grouped(self) -> Self {
        Self::new(code!["(", self.holds, ")"], code!["(", self.fails, ")"])
    }

    /// The form that is true when the condition's value is `value`.
    pub(super) fn when(self, value: bool) -> Code {
        if value { self.holds } else { self.fails }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Says {
    Nothing,
    Message,
    Error,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Style {
    requires: bool,
    says: Says,
}

impl Draft<'_> {
    /// A statement for `function` that reverts unless the condition holds.
    pub(super) fn check(&mut self, function: &Function, condition: Condition, complaint: &Complaint) -> Code {
        let style = self.case.style(function);
        if !style.requires {
            return code!["if (", condition.fails, ") ", self.revert(function, complaint)];
        }
        let reason = self.reason(function, style.says, complaint);
        code!["require(", condition.holds, reason.map_or(String::new(), |reason| format!(", {reason}")), ");"]
    }

    pub(super) fn revert(&mut self, function: &Function, complaint: &Complaint) -> String {
        let says = self.case.style(function).says;
        match (says, self.reason(function, says, complaint)) {
            (Says::Error, Some(error)) => format!("revert {error};"),
            (_, Some(message)) => format!("revert({message});"),
            _ if self.case.model[function.span.file].at_least(4, 10) => "revert();".into(),
            _ => "throw;".into(),
        }
    }

    /// A copy of one of the contract's checks with another condition, if what it says does not depend on its place.
    pub(super) fn check_like(
        &mut self,
        function: &Function,
        like: Check<'_>,
        condition: Condition,
        complaint: &Complaint,
    ) -> Code {
        let (model, whole, tested) = (self.case.model, like.stmt.span, like.condition.span);
        let is_local = |expr: &Expr| expr.as_variable().is_some_and(|id| syntax::is_local(model, id));
        if syntax::Find::has(like.stmt, |expr| !tested.contains(expr.span) && is_local(expr)) {
            return self.check(function, condition, complaint);
        }
        let tail = syntax::dedent(model, whole, model.text(Span { start: tested.end, ..whole }));
        code![self.case.quote(Span { end: tested.start, ..whole }), condition.when(like.passes_when), tail]
    }

    fn reason(&mut self, function: &Function, says: Says, complaint: &Complaint) -> Option<String> {
        match says {
            Says::Nothing => None,
            Says::Message => Some(self.case.message(complaint)),
            Says::Error => Some(self.error(function, complaint)? + "()"),
        }
    }

    fn error(&mut self, function: &Function, complaint: &Complaint) -> Option<String> {
        let (case, model) = (self.case, self.case.model);
        let home = case.home(function)?;
        let visible = model.signals().iter().filter(|signal| match signal.contract {
            Some(owner) => model.inherits(home.id, owner) && case.may_edit(signal.span.file),
            None => signal.span.file == home.span.file || syntax::mentions(model, home.span, &signal.name),
        });
        let plain = visible.filter(|it| it.kind == SignalKind::Error && it.parameters.is_empty()).collect_vec();
        let akin = complaint.akin.iter().find_map(|word| plain.iter().find(|it| it.name.to_lowercase().contains(word)));
        if let Some(error) = akin.or_else(|| plain.iter().find(|it| it.name == complaint.error)) {
            return Some(error.name.clone());
        }
        let name = case.member_name(home, complaint.error);
        let last = home.signals.iter().map(|&id| &model[id]).max_by_key(|it| (it.kind == SignalKind::Error, it.span));
        self.declare_after(home, last.map(|signal| signal.span), &format!("error {name}();"));
        Some(name)
    }
}

impl<'a> Case<'a> {
    /// The commonest form of check in the contract, those of `function` counting for more.
    fn style(&self, function: &Function) -> Style {
        let near = syntax::checks(function).flat_map(|check| [check; 3]);
        let seen = self.own_functions().flat_map(syntax::checks).chain(near).filter_map(style_of).counts();
        let file = &self.model[function.span.file];
        let usual = Style { requires: true, says: if file.at_least(5, 0) { Says::Message } else { Says::Nothing } };
        let style = seen.into_iter().max_by_key(|&(style, count)| (count, style)).map_or(usual, |(style, _)| style);
        // The pragma may allow compilers that are older than the code's own style.
        let says = if style.says == Says::Message && !file.at_least(4, 22) { Says::Nothing } else { style.says };
        let knows_require = file.at_least(4, 10) || file.text.contains("require(");
        Style { requires: style.requires && knows_require, says }
    }

    /// A message with the prefix, capitals and quotes of the contract's own.
    fn message(&self, complaint: &Complaint) -> String {
        let literals = self.own_functions().flat_map(syntax::checks).filter_map(|check| reason_of(check)?.1);
        let own = literals.map(|literal| self.text(literal.span)).filter(|text| text.starts_with(['"', '\'']));
        let habits = own.map(|text| {
            let body = text.find(": ").filter(|&at| !text[..at].contains(' ')).map_or(1, |at| at + 2);
            (&text[..body], text[body..].starts_with(char::is_uppercase), text[body..].contains(char::is_lowercase))
        });
        let commonest = habits.counts().into_iter().max_by_key(|&(habit, count)| (count, habit));
        let (prefix, capital, lower) = commonest.map_or(("\"", false, true), |(habit, _)| habit);
        let body = match (capital, lower) {
            (true, false) => complaint.message.to_uppercase().replace(' ', "_"),
            (true, true) => capitalised(complaint.message),
            _ => complaint.message.to_owned(),
        };
        format!("{prefix}{body}{}", &prefix[..1])
    }
}

fn style_of(check: Check<'_>) -> Option<Style> {
    Some(Style { requires: check.passes_when, says: reason_of(check)?.0 })
}

/// What a check says, with its literal if that is a message. An `assert` shows no style.
fn reason_of(check: Check<'_>) -> Option<(Says, Option<&Expr>)> {
    let reason = match &check.stmt.kind {
        StmtKind::If { then, .. } => match &syntax::contents(then).last()?.kind {
            StmtKind::Revert { error: Some(_), .. } => return Some((Says::Error, None)),
            StmtKind::Revert { args, .. } if args.len() < 2 => args.first(),
            _ => return None,
        },
        _ => {
            let call = syntax::as_expr(check.stmt)?.as_call()?;
            syntax::is_builtin(call, salve_solidity::model::Builtin::Require).then_some(call.args.get(1))?
        }
    };
    Some(match reason.map(|reason| &reason.kind) {
        None => (Says::Nothing, None),
        Some(ExprKind::Call(call)) if matches!(call.callee, Callee::Error(_)) => (Says::Error, None),
        Some(_) => (Says::Message, reason),
    })
}

pub(super) fn capitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
