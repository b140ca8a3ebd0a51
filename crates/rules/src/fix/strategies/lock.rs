//! Reentrancy: refuse calls that come back in.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use salve_solidity::model::{
    BinaryOp, Contract, Expr, ExprKind, Function, FunctionId, Stmt, StmtKind, Type, VariableId, VariableKind,
};

use crate::{
    analysis::Protection,
    detect::{Detection, Facts},
    fix::{
        case::Case,
        change::{Code, code},
        draft::{Draft, braced},
        effects::in_storage,
        refusal::{Complaint, Condition},
        syntax::{self, Find},
    },
};

const REENTERED: Complaint = Complaint { message: "reentrant call", error: "ReentrantCall", akin: &["reentr"] };

/// Takes the lock that the contract already has, wherever it is missing.
pub(super) fn own<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let Facts::Reentrancy { lock: Some(lock), broken_lock: None, .. } = case.facts() else { return None };
    let Protection::Modifier(invocation) = lock.protection else { return None };
    let name = case.text(invocation);
    let mut draft = case.draft(format!("take {name} wherever the same state is used"));
    lock_entries(&mut draft, name)?;
    Some(draft)
}

/// Makes the contract's own lock check, set and clear its flag, in that order.
pub(super) fn repair<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let &Facts::Reentrancy { broken_lock: Some(modifier), .. } = case.facts() else { return None };
    let modifier = &case.model[modifier];
    let body = syntax::top_level(modifier);
    let middle = body.iter().position(|stmt| matches!(stmt.kind, StmtKind::Placeholder))?;
    let flag = modifier.find(|expr| (in_storage(expr) && !expr.ty.is_reference()).then_some(expr))?;
    let id = syntax::names(flag)?;
    let sets = |stmt: &'a Stmt| syntax::assignment(syntax::as_expr(stmt)?).filter(|(target, _)| target.uses(id));
    let check = body[..middle].iter().filter_map(syntax::as_check).find(|check| check.condition.uses(id));
    let values = body.iter().filter_map(sets).map(|(_, value)| case.quote(value.span)).collect_vec();
    let (busy, idle) = flag_values(case, id, check, &values)?;

    let mut draft = case.draft(format!("make {} hold its lock during the call", modifier.name));
    let place = case.quote(flag.span);
    let is_set_to = |stmt: &'a Stmt, wanted: &str| sets(stmt).is_some_and(|(_, value)| case.text(value.span) == wanted);
    let kept_set = body[..middle].iter().rfind(|stmt| is_set_to(stmt, &busy));
    let kept_reset = body[middle..].iter().rfind(|stmt| is_set_to(stmt, &idle));
    let is_kept = |stmt: &Stmt| [kept_set, kept_reset].into_iter().flatten().any(|kept| kept.span == stmt.span);
    for stray in body.iter().filter(|&stmt| sets(stmt).is_some() && !is_kept(stmt)) {
        draft.take(stray);
    }
    if check.is_none() {
        let free =
            if flag.ty == Type::Bool { Condition::is_true(&place) } else { Condition::compare(&place, "==", &busy) };
        let check = draft.check(modifier, if busy == "false" { free } else { free.negated() }, &REENTERED);
        draft.before(kept_set.unwrap_or(&body[middle]).span, check);
    }
    if kept_set.is_none() {
        draft.before(body[middle].span, format!("{place} = {busy};"));
    }
    if kept_reset.is_none() {
        draft.after(body[middle].span, format!("{place} = {idle};"));
    }
    lock_entries(&mut draft, &modifier.name)?;
    Some(draft)
}

/// The values that mean busy and idle, from the lock's check and the values that it assigns.
fn flag_values(
    case: &Case<'_>,
    flag: VariableId,
    check: Option<syntax::Check<'_>>,
    assigned: &[String],
) -> Option<(String, String)> {
    let initial = case.model[flag].initializer.as_ref().map(|value| case.quote(value.span));
    let demand = check.and_then(|check| check.demands().into_iter().find(|(part, _)| part.uses(flag)));
    if case.model[flag].ty == Type::Bool {
        let passing = |(part, wanted): (&Expr, bool)| match syntax::comparison_of(part, wanted, |it| it.uses(flag)) {
            Some((_, op, Expr { kind: ExprKind::Bool(value), .. })) => *value == (op == BinaryOp::Eq),
            _ => wanted,
        };
        let idle = demand.map_or(initial.as_deref() == Some("true"), passing);
        return Some(((!idle).to_string(), idle.to_string()));
    }
    let other_than = |known: &str| assigned.iter().chain(&initial).find(|value| *value != known).cloned();
    let tested = demand.and_then(|(part, wanted)| syntax::comparison_of(part, wanted, |it| it.uses(flag)));
    match tested.map(|(_, op, value)| (op, case.quote(value.span), value)) {
        Some((BinaryOp::Ne, busy, _)) => Some((busy.clone(), other_than(&busy)?)),
        Some((BinaryOp::Eq, idle, value)) => {
            let next =
                || Some(next_constant(case, value).unwrap_or(format!("{idle} + 1"))).filter(|_| value.ty.is_integer());
            Some((other_than(&idle).or_else(next)?, idle))
        }
        Some(_) => None,
        None => Some((assigned.first()?.clone(), other_than(assigned.first()?)?)),
    }
}

/// A constant declared beside `value` that is one greater, as in `IDLE = 1` and `BUSY = 2`.
fn next_constant(case: &Case<'_>, value: &Expr) -> Option<String> {
    let model = case.model;
    let wanted = model.constant(value)?.checked_add(alloy_primitives::U256::ONE)?;
    let beside = model[model[value.as_variable()?].contract?].variables.iter().map(|&id| &model[id]);
    let mut constants = beside.filter(|it| it.kind == VariableKind::Constant && it.ty == value.ty);
    Some(constants.find(|it| it.initializer.as_ref().and_then(|it| model.constant(it)) == Some(wanted))?.name.clone())
}

/// Adds a lock, and takes it on every entry point that uses the same state.
pub(super) fn new<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let Facts::Reentrancy { lock, .. } = case.facts() else { return None };
    if lock.is_some_and(|it| matches!(it.protection, Protection::Modifier(_))) {
        return None;
    }
    let home = lock_home(case)?;
    let name = case.member_name(home, "nonReentrant");
    let mut draft = case.draft(format!("add a lock, {name}, to the functions that use the same state"));
    let (flag, check) = add_flag(&mut draft, home)?;
    add_modifier(&mut draft, home, &name, code![check, format!("\n{flag} = 2;\n_;\n{flag} = 1;")]);
    lock_entries(&mut draft, &name)?;
    Some(draft)
}

/// Holds a flag for the call alone. The entry points only read it, so they may call each other, and may be views.
pub(super) fn during_call<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let Facts::Reentrancy { .. } = case.facts() else { return None };
    let (home, stmt) = (lock_home(case)?, case.stmt()?);
    let is_plain =
        matches!(stmt.kind, StmtKind::Expr(_) | StmtKind::Declare { .. }) || syntax::as_check(stmt).is_some();
    let function = case.function();
    if !is_plain || syntax::in_assembly(function, stmt.span) || !case.model.inherits(function.contract?, home.id) {
        return None;
    }
    let name = case.member_name(home, "notDuringCall");
    let mut draft = case.draft(format!("refuse calls that arrive during the call in {}", function.name));
    let (flag, check) = add_flag(&mut draft, home)?;
    add_modifier(&mut draft, home, &name, code![check, "\n_;"]);
    draft.surround(stmt.span, |whole| code![format!("{flag} = 2;\n"), whole, format!("\n{flag} = 1;")]);
    for entry in involved(case, case.detection).map(|id| &case.model[id]) {
        draft.add_modifier(entry, &name);
    }
    Some(draft)
}

/// The flag goes between 1 and 2, since setting a slot that is zero costs the most. Zero means idle too.
fn add_flag(draft: &mut Draft<'_>, home: &Contract) -> Option<(String, Code)> {
    let flag = draft.add_state(home, &draft.case.type_name(&Type::UINT256), "lock")?;
    let host = &draft.case.model[*home.functions.first()?];
    Some((flag.clone(), draft.check(host, Condition::compare(&flag, "!=", "2"), &REENTERED)))
}

fn add_modifier(draft: &mut Draft<'_>, home: &Contract, name: &str, body: Code) {
    draft.append(home, code![format!("modifier {name}() "), braced(body)]);
}

/// The entry points that lead to the call, those that gain from running during it, and those whose changes the late
/// writes would overwrite.
fn involved(case: &Case<'_>, detection: &Detection) -> impl Iterator<Item = FunctionId> + use<> {
    let mut all = [&[detection.entry], &detection.other_entries[..]].concat();
    if let Facts::Reentrancy { reentries, late_writes, .. } = &detection.facts {
        let late = late_writes.iter().filter_map(|&write| case.stmt_at(write));
        let is_set = |stmt: &&Stmt| {
            !matches!(syntax::as_expr(stmt).map(|it| &it.kind), Some(ExprKind::Assign { op: Some(_), .. }))
        };
        let overwritten: FxHashSet<_> =
            late.filter(is_set).flat_map(|stmt| case.effects_of_stmt(stmt).writes).collect();
        let own = case.model.entries(case.contract()).into_iter().filter(|it| case.may_edit(it.span.file));
        let writers = own.filter(|it| !case.effects_of_function(it).writes.is_disjoint(&overwritten));
        all.extend(reentries.iter().copied().chain(writers.map(|it| it.id)));
    }
    all.into_iter().unique()
}

/// Every function that some reentrancy finding in the same contract involves. They all share one lock.
fn all_involved<'a>(case: &Case<'a>) -> Vec<&'a Function> {
    let related =
        case.all.iter().filter(|it| it.contract == case.contract() && matches!(it.facts, Facts::Reentrancy { .. }));
    related.flat_map(|it| involved(case, it)).unique().map(|id| &case.model[id]).collect()
}

/// The most derived contract that the homes of all those functions inherit from.
fn lock_home<'a>(case: &Case<'a>) -> Option<&'a Contract> {
    let homes = all_involved(case).into_iter().filter_map(|function| function.contract).collect_vec();
    case.model.lineage(case.contract()).find(|base| homes.iter().all(|&home| case.model.inherits(home, base.id)))
}

/// Of two functions where one calls the other, only the inner takes the lock: else the outer could never finish.
fn lock_entries(draft: &mut Draft<'_>, modifier: &str) -> Option<()> {
    let case = draft.case;
    let has_it = |function: &Function| {
        function
            .invocations
            .iter()
            .any(|it| case.text(it.span).trim_end_matches("()") == modifier.trim_end_matches("()"))
    };
    let wanted = all_involved(&case).into_iter().filter(|function| !function.is_read_only()).collect_vec();
    let will_lock = |function: &Function| has_it(function) || wanted.iter().any(|it| it.id == function.id);
    let Facts::Reentrancy { reentries, .. } = case.facts() else { return None };
    // A view cannot take a lock.
    if !reentries.is_empty() && reentries.iter().all(|&id| case.model[id].is_read_only()) {
        return None;
    }
    for function in
        involved(&case, case.detection).map(|id| &case.model[id]).filter(|it| !it.is_read_only() && !has_it(it))
    {
        let calls_a_locked_one = case.reach(function).skip(1).any(will_lock);
        if calls_a_locked_one && function.id == case.site().function {
            return None;
        }
        let mut locked = case.model.entries(case.contract()).into_iter().filter(|entry| has_it(entry));
        if locked.any(|entry| case.reach(entry).any(|it| it.id == function.id)) {
            return None;
        }
        if !calls_a_locked_one {
            draft.add_modifier(function, modifier);
        }
    }
    Some(())
}
