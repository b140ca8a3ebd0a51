//! Who may call, where no sibling's guard can simply be copied.

use itertools::Itertools;
use salve_solidity::model::{Expr, Function, FunctionKind, Stmt, Type, Variable, VariableId, VariableKind};

use crate::{
    detect::Facts,
    fix::{
        case::Case,
        draft::Draft,
        refusal::{Condition, UNAUTHORIZED},
        syntax::{self, Find},
        transplant::Transplant,
    },
};

/// The roles that the contract defines for its table of roles, and that no function demands.
pub(super) fn idle_roles<'a>(case: &Case<'a>) -> Vec<&'a Variable> {
    let model = case.model;
    let own = model.lineage(case.contract()).filter(|base| case.may_edit(base.span.file));
    let constants = own.flat_map(|base| &base.variables).map(|&id| &model[id]);
    let roles = constants.filter(|it| it.kind == VariableKind::Constant && it.ty == Type::FixedBytes(32));
    let grants = |expr: &'a Expr, role: VariableId| {
        let is_grant = |args: &[Expr]| matches!(args, [first, account] if first.as_variable() == Some(role) && account.ty.is_account());
        expr.as_call().is_some_and(|call| is_grant(&call.args)) && case.effects_of(expr).writes_storage
    };
    let exprs = case.own_functions().flat_map(|it| it.exprs()).collect_vec();
    let is_idle = |role: &&Variable| {
        let uses = exprs.iter().filter(|it| it.as_variable() == Some(role.id)).count();
        let granted = exprs.iter().filter(|it| grants(it, role.id)).count();
        // A role may also be granted from outside, and then only its name tells it from a type hash.
        uses == granted && (granted > 0 || role.name.to_uppercase().ends_with("ROLE"))
    };
    roles.filter(is_idle).collect()
}

/// One function lacks a guard and one role lacks a function, so they belong together.
pub(super) fn idle_role<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let Facts::MissingGuard { .. } = case.facts() else { return None };
    let is_unguarded = |facts: &Facts| matches!(facts, Facts::MissingGuard { .. });
    case.all.iter().filter(|it| it.contract == case.contract() && is_unguarded(&it.facts)).exactly_one().ok()?;
    let role = idle_roles(case).into_iter().exactly_one().ok()?;
    let takes_role = |it: &&Function| {
        it.kind == FunctionKind::Modifier && matches!(it.parameters[..], [only] if case.model[only].ty == role.ty)
    };
    let target = case.function();
    let modifier = case.model.members(target.contract?).into_iter().filter(takes_role).exactly_one().ok()?;
    let mut draft = case.draft(format!("let only {} call {}", role.name, target.name));
    draft.add_modifier(target, &format!("{}({})", modifier.name, role.name));
    draft.allow_reads(target);
    Some(draft)
}

/// A function that spends the balance of an account that its caller names needs that account's consent: in the form
/// that a sibling asks for, or else by being that account.
pub(super) fn holder_consents<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let Facts::MissingGuard { intended, .. } = case.facts() else { return None };
    case.is_rule("foreign-record").then_some(())?;
    let entry = case.entry();
    let step = case.detection.route.iter().find(|site| site.function == entry.id)?;
    let spend = case.stmt_at(*step)?;
    let holder = account_parameter(case, entry, spend)?;
    let written = case.effects_of_stmt(spend).writes;
    let siblings =
        case.model.entries(case.contract()).into_iter().filter(|it| it.id != entry.id && case.may_edit(it.span.file));
    let consents = siblings.filter_map(|sibling| {
        let body = syntax::top_level(sibling);
        let spends = |it: &&'a Stmt| {
            case.effects_of_stmt(it).writes.intersection(&written).any(|&id| !syntax::is_local(case.model, id))
        };
        let their_spend = body.iter().find(spends)?;
        let theirs = account_parameter(case, sibling, their_spend)?;
        let asks = |it: &&Stmt| {
            it.span.end <= their_spend.span.start && it.uses(theirs) && it.has(|it| syntax::is_sender(case.model, it))
        };
        let mut transplant = Transplant::new(case, sibling, entry);
        transplant.give(theirs, &case.model[holder].name);
        transplant.carry(body.iter().find(asks)?.span)
    });
    let mut draft = case.draft(format!("ask for the consent of {} in {}", case.model[holder].name, entry.name));
    match consents.unique().at_most_one().ok()? {
        Some(consent) => draft.before(spend.span, consent),
        None => {
            intended.is_empty().then_some(())?;
            let check =
                draft.check(entry, Condition::compare(&case.model[holder].name, "==", case.sender()), &UNAUTHORIZED);
            draft.at_start(entry, check)?;
        }
    }
    Some(draft)
}

fn account_parameter(case: &Case<'_>, function: &Function, stmt: &Stmt) -> Option<VariableId> {
    let named = stmt.exprs().into_iter().sorted_by_key(|it| it.span).filter_map(Expr::as_variable);
    named.into_iter().find(|id| function.parameters.contains(id) && case.model[*id].ty == Type::Address)
}
