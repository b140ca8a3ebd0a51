//! Sums that wrap, conversions that drop bits, and divisions that come too early.

use itertools::Itertools;
use salve_solidity::model::{BinaryOp, Block, Expr, ExprKind, Span, Stmt, StmtKind, Type, UnaryOp, VariableId};

use crate::{
    detect::{Facts, Wrap},
    fix::{
        case::Case,
        change::{Code, code},
        draft::{Draft, braced},
        refusal::{Complaint, Condition, capitalised},
        syntax::{self, Find},
    },
};

const OVERFLOW: Complaint = Complaint { message: "overflow", error: "Overflow", akin: &["overflow", "toolarge"] };
const UNDERFLOW: Complaint = Complaint { message: "underflow", error: "Underflow", akin: &["underflow"] };

/// `a + b`, `a += b` or `a++`, and their like.
struct Operation<'a> {
    whole: &'a Expr,
    op: BinaryOp,
    left: &'a Expr,
    /// `None` for an increment or a decrement.
    right: Option<&'a Expr>,
    assigns: bool,
}

fn operation<'a>(case: &Case<'a>) -> Option<Operation<'a>> {
    use BinaryOp::{Add, Mul, Sub};
    let Facts::Arithmetic(Wrap::Overflow | Wrap::Underflow) = case.facts() else { return None };
    let whole = case.expr().filter(|expr| !syntax::in_assembly(case.function(), expr.span))?;
    let (op, left, right, assigns) = match &whole.kind {
        ExprKind::Binary { op, left, right, .. } => (*op, left, Some(&**right), false),
        ExprKind::Assign { op: Some(op), target, value, .. } => (*op, target, Some(&**value), true),
        ExprKind::Unary { op: UnaryOp::PreInc | UnaryOp::PostInc, operand, .. } => (Add, operand, None, true),
        ExprKind::Unary { op: UnaryOp::PreDec | UnaryOp::PostDec, operand, .. } => (Sub, operand, None, true),
        _ => return None,
    };
    matches!(op, Add | Sub | Mul).then_some(Operation { whole, op, left, right, assigns })
}

/// A conversion, and what it converts.
fn conversion<'a>(case: &Case<'a>) -> Option<(&'a Expr, &'a Expr)> {
    let Facts::Arithmetic(Wrap::Truncation) = case.facts() else { return None };
    let whole = case.expr()?;
    let ExprKind::Convert(inner) = &whole.kind else { return None };
    Some((whole, inner))
}

/// Hands the operation back to the compiler's own checks.
pub(super) fn leave_unchecked<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let Facts::Arithmetic(Wrap::Overflow | Wrap::Underflow) = case.facts() else { return None };
    let (whole, block) =
        syntax::path(case.function(), case.site().span).into_iter().find_map(|stmt| match &stmt.kind {
            StmtKind::Unchecked(block) => Some((stmt, block)),
            _ => None,
        })?;
    let wraps = case.all.iter().filter(|it| matches!(it.facts, Facts::Arithmetic(Wrap::Overflow | Wrap::Underflow)));
    let is_faulty = |stmt: &&Stmt| wraps.clone().any(|it| stmt.span.contains(it.site.span));
    let is_simple = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Expr(_)) && !case.text(stmt.span).contains('\n');
    let mut draft = case.draft(format!("let the compiler check the arithmetic in {}", case.function().name));
    let uses_inner =
        |stmt: &Stmt| stmt.has(|expr| expr.as_variable().is_some_and(|id| block.span.contains(case.model[id].span)));
    match (&block.stmts[..], block.stmts.iter().filter(is_faulty).exactly_one()) {
        ([first, _, ..], Ok(faulty)) if first.span == faulty.span && is_simple(faulty) => {
            let moved = draft.take(faulty);
            draft.before(whole.span, moved);
        }
        ([_, .., last], Ok(faulty)) if last.span == faulty.span && is_simple(faulty) && !uses_inner(faulty) => {
            let moved = draft.take(faulty);
            draft.after(whole.span, moved);
        }
        _ if has_clashing_local(case, block) => {
            draft.replace(Span { end: block.span.start, ..whole.span }, "");
        }
        _ => draft.unwrap_block(whole.span, block.span),
    }
    Some(draft)
}

/// Whether a block declares a name that the rest of its function uses too, and so has to keep its braces.
fn has_clashing_local(case: &Case<'_>, block: &Block) -> bool {
    let whole = case.function().span;
    let outside = [Span { end: block.span.start, ..whole }, Span { start: block.span.end, ..whole }];
    let is_used =
        |id: &VariableId| outside.iter().any(|&span| syntax::mentions(case.model, span, &case.model[*id].name));
    block
        .stmts
        .iter()
        .any(|it| matches!(&it.kind, StmtKind::Declare { variables, .. } if variables.iter().flatten().any(is_used)))
}

/// Uses the checked function that the contract has attached to the type, as it does elsewhere.
pub(super) fn own_library<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let attached = |ty: &Type, name: &str| {
        let model = case.model;
        let inherited = if case.file().at_least(7, 0) { 1 } else { usize::MAX };
        let usings = model.lineage(case.function().contract?).take(inherited).flat_map(|base| &base.usings);
        let libraries = usings.filter(|it| it.ty.as_ref().is_none_or(|it| it == ty)).filter_map(|it| it.library);
        let functions = libraries.flat_map(|library| &model[library].functions).map(|&id| &model[id]);
        let mut fitting =
            functions.filter(|it| it.name == name && it.parameters.first().is_some_and(|&id| model[id].ty == *ty));
        fitting.any(|it| case.reach(it).any(|it| syntax::checks(it).next().is_some())).then_some(())
    };
    let mut draft = case.draft(format!("use the contract's checked arithmetic in {}", case.function().name));
    if let Some((whole, inner)) = conversion(case) {
        let name = format!("to{}", capitalised(&case.model.type_name(&whole.ty)));
        attached(&inner.ty, &name)?;
        draft.replace(whole.span, code![receiver(case, inner), format!(".{name}()")]);
        return Some(draft);
    }
    let operation = operation(case).filter(|it| !case.file().checked_arithmetic && it.left.ty == it.whole.ty)?;
    let name = verb(operation.op);
    attached(&operation.left.ty, name)?;
    rewrite(&mut draft, &operation, |_, right| code![receiver(case, operation.left), format!(".{name}("), right, ")"])?;
    Some(draft)
}

fn receiver(case: &Case<'_>, expr: &Expr) -> Code {
    if case.operand(expr) == case.quote(expr.span) { expr.span.into() } else { code!["(", expr.span, ")"] }
}

fn verb(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Add => "add",
        BinaryOp::Sub => "sub",
        _ => "mul",
    }
}

/// Replaces an operation with a call that computes it.
fn rewrite<'a>(draft: &mut Draft<'a>, operation: &Operation<'a>, call: impl FnOnce(Code, Code) -> Code) -> Option<()> {
    let (case, Operation { whole, left, right, .. }) = (draft.case, operation);
    let mut new = call(left.span.into(), right.map_or("1".into(), |right| right.span.into()));
    if operation.assigns {
        let is_statement = case.stmt().and_then(syntax::as_expr).is_some_and(|it| it.span == whole.span);
        (is_statement && case.effects_of(left).is_read_only()).then_some(())?;
        new = code![left.span, " = ", new];
    }
    draft.replace(whole.span, new);
    Some(())
}

/// Checks the operands on the line before.
pub(super) fn check_first<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let (condition, complaint, operands) = match (operation(case), conversion(case)) {
        (Some(it), _) => {
            let right = it.right.map_or("1".into(), |right| case.operand(right));
            let (condition, complaint) = stays_in_range(it.op, &it.whole.ty, &case.operand(it.left), &right)?;
            (condition, complaint, [Some(it.left), it.right])
        }
        (_, Some((whole, inner))) => {
            (fits(case, &case.operand(inner), &inner.ty, &whole.ty)?, &OVERFLOW, [Some(inner), None])
        }
        _ => return None,
    };
    let function = case.function();
    let stmt = syntax::always_evaluated_by(function, case.site().span)?;
    let is_cheap =
        |operand: &'a Expr| case.effects_of(operand).is_read_only() && !operand.has(|it| it.as_call().is_some());
    // A copy of an operand that wraps would be a new fault.
    let holds_fault = |operand: &Expr| case.all.iter().any(|other| operand.span.contains(other.site.span));
    operands.into_iter().flatten().all(|operand| is_cheap(operand) && !holds_fault(operand)).then_some(())?;
    let mut draft = case.draft(format!("check the operands in {}", function.name));
    let check = draft.check(function, condition, complaint);
    draft.before(stmt.span, check);
    Some(draft)
}

/// Computes the value in a small checked function, which fits anywhere and evaluates each operand once.
pub(super) fn helper<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let function = case.function();
    let mut draft = case.draft(format!("check the arithmetic in {} with a helper", function.name));
    if let Some((whole, inner)) = conversion(case) {
        let (from, to) = (case.type_name(&inner.ty), case.type_name(&whole.ty));
        let check = draft.check(function, fits(case, "value", &inner.ty, &whole.ty)?, &OVERFLOW);
        let wish = format!("_{from}To{}", capitalised(&to));
        let name = add_helper(
            &mut draft,
            &wish,
            &format!("{from} value"),
            &to,
            code![check, format!("\nreturn {to}(value);")],
        )?;
        draft.replace(whole.span, code![name, "(", inner.span, ")"]);
        return Some(draft);
    }
    let operation = operation(case)?;
    let (ty, sign) = (case.type_name(&operation.whole.ty), sign(operation.op));
    let mut body = Code::from(format!("return a {sign} b;"));
    if !case.file().checked_arithmetic {
        let (condition, complaint) = stays_in_range(operation.op, &operation.whole.ty, "a", "b")?;
        body = code![draft.check(function, condition, complaint), "\n", body];
    }
    let suffix = if operation.whole.ty == Type::UINT256 { String::new() } else { capitalised(&ty) };
    let wish = format!("_checked{}{suffix}", capitalised(verb(operation.op)));
    let name = add_helper(&mut draft, &wish, &format!("{ty} a, {ty} b"), &ty, body)?;
    rewrite(&mut draft, &operation, |left, right| code![name, "(", left, ", ", right, ")"])?;
    Some(draft)
}

fn add_helper(draft: &mut Draft<'_>, wish: &str, parameters: &str, returns: &str, body: Code) -> Option<String> {
    let case = draft.case;
    let home = case.home(case.function())?;
    let name = case.member_name(home, wish);
    let pure = if case.file().at_least(4, 17) { "pure" } else { "constant" };
    let header = format!("function {name}({parameters}) private {pure} returns ({returns}) ");
    draft.append(home, code![header, braced(body)]);
    Some(name)
}

fn sign(op: BinaryOp) -> char {
    match op {
        BinaryOp::Add => '+',
        BinaryOp::Sub => '-',
        _ => '*',
    }
}

/// For arithmetic that wraps.
fn stays_in_range(op: BinaryOp, ty: &Type, a: &str, b: &str) -> Option<(Condition, &'static Complaint)> {
    let result = format!("{a} {} {b}", sign(op));
    let undone = Condition::compare(a, "==", "0").or(Condition::compare(&format!("{result} / {a}"), "==", b));
    Some(match (op, ty) {
        (BinaryOp::Add, Type::Uint(_)) => (Condition::compare(&result, ">=", a), &OVERFLOW),
        (BinaryOp::Sub, Type::Uint(_)) => (Condition::compare(a, ">=", b), &UNDERFLOW),
        (BinaryOp::Mul, Type::Uint(_)) => (undone, &OVERFLOW),
        (BinaryOp::Add, Type::Int(_)) => {
            (Condition::compare(&format!("({result} >= {a})"), "==", &format!("({b} >= 0)")), &OVERFLOW)
        }
        (BinaryOp::Sub, Type::Int(_)) => {
            (Condition::compare(&format!("({result} <= {a})"), "==", &format!("({b} >= 0)")), &OVERFLOW)
        }
        _ => return None,
    })
}

/// That a value is the same after a conversion.
fn fits(case: &Case<'_>, value: &str, from: &Type, to: &Type) -> Option<Condition> {
    let name = case.type_name(to);
    Some(match (from, to) {
        (Type::Uint(_), Type::Uint(_)) if case.file().at_least(6, 8) => {
            Condition::compare(value, "<=", &format!("type({name}).max"))
        }
        (Type::Uint(_), Type::Uint(_)) | (Type::Int(_), Type::Int(_)) => {
            Condition::compare(&format!("{name}({value})"), "==", value)
        }
        (Type::Int(wide), Type::Uint(narrow)) if wide <= narrow => Condition::compare(value, ">=", "0"),
        (Type::Uint(wide), Type::Int(narrow)) if wide == narrow => {
            Condition::compare(&format!("{name}({value})"), ">=", "0")
        }
        _ => return None,
    })
}

/// `a / b * c` becomes `a * c / b`, also where a local holds the quotient.
pub(super) fn multiply_first<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let Facts::Arithmetic(Wrap::DivisionFirst) = case.facts() else { return None };
    let function = case.function();
    let site = case.site().span;
    let (product, dividend, divisor, factor) = function.find(|expr| {
        let ExprKind::Binary { op: BinaryOp::Mul, left, right, .. } = &expr.kind else { return None };
        [(left, right), (right, left)].into_iter().find_map(|(quotient, factor)| {
            let division = syntax::resolved(function, quotient);
            let ExprKind::Binary { op: BinaryOp::Div, left, right, .. } = &division.kind else { return None };
            (expr.span == site || division.span == site).then_some((expr, left, right, factor))
        })
    })?;
    let mut draft = case.draft(format!("multiply before dividing in {}", function.name));
    let [dividend, factor, divisor] = [dividend, factor, divisor].map(|expr| case.operand(expr));
    let new = format!("({dividend} * {factor}) / {divisor}");
    draft.replace(
        product.span,
        if syntax::is_parenthesised(case.text(product.span)) { format!("({new})") } else { new },
    );
    draft.changes_honest_use("amounts are no longer rounded down before the multiplication");
    Some(draft)
}
