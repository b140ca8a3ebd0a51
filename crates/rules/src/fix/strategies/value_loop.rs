//! One payment that every iteration counts.

use itertools::Itertools;
use salve_solidity::model::{BinaryOp, Callee, Env, Expr, Function, LowLevel, Span, Stmt, StmtKind, Type};

use crate::{
    detect::Facts,
    fix::{
        case::Case,
        change::code,
        draft::Draft,
        refusal::{Complaint, Condition},
        syntax::{self, Check, Find},
    },
};

const UNDERPAID: Complaint =
    Complaint { message: "wrong payment", error: "WrongPayment", akin: &["payment", "underpaid", "value", "price"] };
const REUSED: Complaint = Complaint { message: "value in a batch", error: "ValueInBatch", akin: &[] };

fn is_value(expr: &Expr) -> bool {
    syntax::is_env(expr, Env::MsgValue)
}

/// The loop, and the check that takes all of `msg.value` for one item's price.
struct Purchase<'a> {
    function: &'a Function,
    whole_loop: &'a Stmt,
    check: Check<'a>,
    op: BinaryOp,
    price: &'a Expr,
}

fn whole_loop<'a>(case: &Case<'a>) -> Option<(&'a Function, &'a Stmt)> {
    let &Facts::MsgValueLoop { whole_loop, .. } = case.facts() else { return None };
    let function = case.model.function_at(whole_loop.file, whole_loop.start)?;
    Some((function, syntax::path(function, whole_loop).pop()?))
}

fn purchase<'a>(case: &Case<'a>) -> Option<Purchase<'a>> {
    let (function, whole_loop) = whole_loop(case)?;
    let check = syntax::as_check(case.stmt()?)?;
    let [(part, wanted)] = check.demands()[..] else { return None };
    let is_paid = |side: &Expr| {
        let side = syntax::resolved(case.function(), side);
        is_value(side)
            || side.as_variable().is_some() && case.seen_from(function, side.span).is_some_and(|it| it == "msg.value")
    };
    let (_, op, price) = syntax::comparison_of(part, wanted, is_paid)?;
    matches!(op, BinaryOp::Eq | BinaryOp::Ge).then_some(Purchase { function, whole_loop, check, op, price })
}

/// Declares the running total before the loop, and gives its name.
fn start_total(draft: &mut Draft<'_>, purchase: &Purchase<'_>) -> String {
    let name = draft.case.local_name(purchase.function, "totalDue", purchase.whole_loop.span);
    draft.before(purchase.whole_loop.span, format!("{} {name} = 0;", draft.case.type_name(&Type::UINT256)));
    name
}

/// Sums the prices, and makes the loop's own check once, on the sum.
pub(super) fn total<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let purchase = purchase(case)
        .filter(|it| it.whole_loop.span.contains(it.check.stmt.span) && !syntax::can_leave(it.whole_loop))?;
    let mut draft = case.draft(format!("compare the payment with the sum of the prices in {}", purchase.function.name));
    let total = start_total(&mut draft, &purchase);
    draft.replace_stmt(purchase.check.stmt.span, code![&total, " += ", purchase.price.span, ";"]);
    let paid = Condition::compare("msg.value", if purchase.op == BinaryOp::Eq { "==" } else { ">=" }, &total);
    let check = draft.check_like(purchase.function, purchase.check, paid, &UNDERPAID);
    draft.after(purchase.whole_loop.span, check);
    book_prices(&mut draft, &purchase)?;
    Some(draft)
}

/// Keeps the check of each item, and refuses an item once the prices so far exceed the payment.
pub(super) fn budget<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let purchase = purchase(case)?;
    let function = purchase.function;
    let step = case.outwards().find(|site| purchase.whole_loop.span.contains(site.span))?;
    let price = case.seen_from(function, purchase.price.span)?;
    let mut draft = case.draft(format!("stop {} once the prices exceed the payment", function.name));
    let total = start_total(&mut draft, &purchase);
    let check = draft.check_like(function, purchase.check, Condition::compare("msg.value", ">=", &total), &UNDERPAID);
    draft.before(step.statement, code![format!("{total} += {price};\n"), check]);
    book_prices(&mut draft, &purchase)?;
    Some(draft)
}

/// Where the item's check demands the exact price, its other uses of `msg.value` meant that price. Where it allows
/// more, they could mean the change too, and nothing shows how that is shared.
fn book_prices(draft: &mut Draft<'_>, purchase: &Purchase<'_>) -> Option<()> {
    let (case, check) = (draft.case, purchase.check.stmt.span);
    let in_loop = purchase.whole_loop.span.contains(check);
    let scope = if in_loop { purchase.whole_loop.exprs() } else { case.function().exprs() };
    let others = scope.into_iter().filter(|it| is_value(it) && !check.contains(it.span)).collect_vec();
    match purchase.op {
        BinaryOp::Eq if in_loop => {
            others.iter().for_each(|it| draft.replace(it.unconverted().span, case.operand(purchase.price)))
        }
        BinaryOp::Eq => {}
        _ => others.is_empty().then_some(())?,
    }
    Some(())
}

/// Accepts ether only with a batch of one.
pub(super) fn single_use<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let (function, stmt) = whole_loop(case)?;
    let StmtKind::Loop(repeated) = &stmt.kind else { return None };
    let counts = |side: &Expr| {
        side.as_variable()
            .is_some_and(|id| repeated.init.as_ref().is_some_and(|it| it.span.contains(case.model[id].span)))
    };
    let (_, BinaryOp::Lt, count) = syntax::comparison_of(repeated.condition.as_ref()?, true, counts)? else {
        return None;
    };
    let mut draft = case.draft(format!("accept ether in {} only with a batch of one", function.name));
    let once = Condition::compare("msg.value", "==", "0").or(Condition::compare(&case.operand(count), "<=", "1"));
    let check = draft.check(function, once, &REUSED);
    draft.before(stmt.span, check);
    if !delegates(case, stmt.span) {
        draft.changes_honest_use(
            "a paid batch of several is refused, since nothing shows each item's part of the payment",
        );
    }
    Some(draft)
}

fn delegates(case: &Case<'_>, whole_loop: Span) -> bool {
    let is_delegate = |it: &Expr| {
        it.as_call().is_some_and(|it| matches!(it.callee, Callee::LowLevel { kind: LowLevel::DelegateCall, .. }))
    };
    let last = case.detection.route.last().and_then(|&site| case.expr_at(site));
    last.or(case.expr()).is_some_and(is_delegate) && case.outwards().any(|site| whole_loop.contains(site.span))
}
