//! Claims, balances and comparisons that one function gets wrong by itself.

use itertools::Itertools;
use salve_solidity::model::{BinaryOp, Env, Expr, ExprKind, Type};

use crate::{
    detect::Facts,
    fix::{
        case::Case,
        change::code,
        draft::Draft,
        effects::in_storage,
        syntax::{self, Find},
    },
};

/// A claim that is paid and stays open: raises the flag that is tested, or clears the entry that is paid in full.
pub(super) fn close_claim<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    (case.is_rule("repeatable-claim") && matches!(case.facts(), Facts::None)).then_some(())?;
    let (function, stmt) = (case.function(), case.stmt()?);
    let mut draft = case.draft(format!("close the claim that {} pays", function.name));
    let never_written = |place: &Expr| {
        let is_write = |it: &Expr| syntax::assigned(it).and_then(syntax::container) == syntax::container(place);
        !case.own_functions().any(|it| it.has(is_write))
    };
    let demands = syntax::checks(function).flat_map(|check| check.demands());
    let flags =
        demands.filter(|&(part, wanted)| !wanted && part.ty == Type::Bool && in_storage(part) && never_written(part));
    if let Ok((flag, _)) = flags.exactly_one() {
        draft.before(stmt.span, format!("{} = true;", case.quote(flag.span)));
        return Some(draft);
    }
    let call = case.expr()?.as_call()?;
    let paid = call.value.as_ref().or_else(|| call.args.iter().filter(|arg| arg.ty.is_integer()).exactly_one().ok())?;
    let owed =
        Some(syntax::resolved(function, paid)).filter(|owed| in_storage(owed) && owed.as_variable().is_none())?;
    let place = case.quote(owed.span);
    if owed.span == paid.span {
        let name = case.local_name(function, "amount", paid.span);
        draft.before(stmt.span, format!("{} {name} = {place};\n{place} = 0;", case.type_name(&paid.ty)));
        draft.replace(paid.span, name);
    } else {
        draft.before(stmt.span, format!("{place} = 0;"));
    }
    Some(draft)
}

/// `amount >= balance` where `amount <= balance` was meant.
pub(super) fn reverse_comparison<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    case.is_rule("inverted-check").then_some(())?;
    let function = case.function();
    let is_stored = |side: &Expr| syntax::resolved(function, side).has(in_storage);
    let parts = syntax::as_check(case.stmt()?)?.demands().into_iter();
    let mut reversed =
        parts.filter_map(|(part, wanted)| Some((part, wanted, syntax::comparison_of(part, wanted, is_stored)?)));
    let (part, wanted, (balance, ..)) = reversed.find(|(.., (_, op, _))| matches!(op, BinaryOp::Le | BinaryOp::Lt))?;
    let balance_first = balance.span.end <= syntax::operator(part)?.start;
    let operator = match (wanted, balance_first) {
        (true, true) => " >= ",
        (true, false) => " <= ",
        (false, true) => " < ",
        (false, false) => " > ",
    };
    let mut draft = case.draft(format!("turn the comparison with the balance round in {}", function.name));
    draft.replace(syntax::operator(part)?, operator);
    Some(draft)
}

/// `balances[to] = cached + amount` reads the balance again, after the debit.
pub(super) fn credit_in_place<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    case.is_rule("self-transfer").then_some(())?;
    let function = case.function();
    let (target, value) = syntax::assignment(syntax::as_expr(case.stmt()?)?)?;
    let is_cached = |it: &&Expr| {
        it.as_variable().is_some() && syntax::same_text(case.model, syntax::resolved(function, it).span, target.span)
    };
    let mut draft = case.draft(format!("credit the balance as it is after the debit in {}", function.name));
    match value.exprs().into_iter().find(is_cached) {
        Some(cached) => draft.replace(cached.span, case.quote(target.span)),
        None => {
            let sum = syntax::resolved(function, value);
            let ExprKind::Binary { op: BinaryOp::Add, left, right, .. } = &sum.kind else { return None };
            syntax::same_text(case.model, syntax::resolved(function, left).span, target.span).then_some(())?;
            draft.replace(value.span, code![case.quote(target.span), " + ", case.operand(right)]);
        }
    }
    Some(draft)
}

/// A balance or a time that must be exactly some value need only have reached it.
pub(super) fn at_least<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let is_time = case.is_rule("exact-timestamp");
    (is_time || case.is_rule("exact-balance")).then_some(())?;
    let function = case.function();
    let moves = |side: &'a Expr| {
        let side = syntax::resolved(function, side);
        if is_time { syntax::is_env(side, Env::Timestamp) } else { case.effects_of(side).looks_out }
    };
    let (whole, op, left) = case.stmt()?.find(|expr| match &expr.kind {
        ExprKind::Binary { op: op @ (BinaryOp::Eq | BinaryOp::Ne), left, right, .. } if moves(left) != moves(right) => {
            Some((expr, *op, moves(left)))
        }
        _ => None,
    })?;
    let operator = match (op, left) {
        (BinaryOp::Eq, true) => " >= ",
        (BinaryOp::Eq, false) => " <= ",
        (_, true) => " < ",
        (_, false) => " > ",
    };
    let mut draft = case.draft(format!("accept more than the exact value in {}", function.name));
    draft.replace(syntax::operator(whole)?, operator);
    if is_time {
        draft.changes_honest_use("what could happen at one second only can now happen from then on");
    }
    Some(draft)
}
