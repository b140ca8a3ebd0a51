//! Roles that the old code names without ever enforcing them.

use alloy_primitives::B256;
use itertools::Itertools;
use salve_harness::world::written;
use salve_solidity::model::{
    BinaryOp, Callee, Env, Expr, ExprKind, Function, FunctionId, Model, Node, Span, StmtKind, Type, VariableId,
    VariableKind,
};

use super::target::Target;
use crate::analysis::Guard;

/// The letters that a role's name and its function's must share: `UPGRADER_ROLE`, `_authorizeUpgrade`.
const STEM: usize = 4;

/// The constant in a call that takes a role and an account.
fn role_in(target: &Target<'_>, expr: &Expr) -> Option<(VariableId, FunctionId)> {
    let call = expr.as_call()?;
    let (Callee::Internal { function, .. }, [role, account]) = (&call.callee, &call.args[..]) else { return None };
    let role = role.as_variable().filter(|&id| target.model[id].kind == VariableKind::Constant)?;
    (target.model[role].ty == Type::FixedBytes(32) && account.ty.is_account()).then_some((role, *function))
}

fn value(target: &Target<'_>, role: VariableId) -> Option<B256> {
    Some(target.model.constant(target.model[role].initializer.as_ref()?)?.into())
}

/// The roles that the faulty function looks up, with no effect.
pub(super) fn looked_up(target: &Target<'_>) -> Vec<B256> {
    let mut roles = Vec::new();
    target.model[target.detection.site.function].walk_exprs(&mut |expr| {
        let asked = role_in(target, expr).filter(|(_, function)| target.model[*function].is_read_only());
        roles.extend(asked.and_then(|(role, _)| value(target, role)));
    });
    roles
}

/// The roles that are at most granted, unless a guarded sibling does the same work as the faulty function.
pub(super) fn idle(target: &Target<'_>, intended: &[Guard]) -> Vec<B256> {
    let (model, contract) = (target.model, target.contract);
    let ours = written(model, contract, &model[target.detection.entry]);
    let shares_work = |guard: &Guard| written(model, contract, &model[guard.entry]).iter().any(|id| ours.contains(id));
    if intended.iter().any(shares_work) || target.world.subject.artifact().abi.function("hasRole").is_none() {
        return Vec::new();
    }
    let (mut mentioned, mut granted) = (Vec::new(), Vec::new());
    for &function in model.lineage(contract).flat_map(|base| &base.functions) {
        model[function].walk_exprs(&mut |expr| {
            mentioned.extend(expr.as_variable());
            granted.extend(
                role_in(target, expr).filter(|(_, callee)| !model[*callee].is_read_only()).map(|(role, _)| role),
            );
        });
    }
    let count = |all: &[VariableId], role: VariableId| all.iter().filter(|&&id| id == role).count();
    let constants = model.lineage(contract).flat_map(|base| &base.variables).copied();
    let mut roles = constants
        .filter(|&id| {
            let is_role =
                count(&granted, id) > 0 || model[id].ty == Type::FixedBytes(32) && model[id].name.ends_with("ROLE");
            is_role
                && count(&mentioned, id) == count(&granted, id)
                && value(target, id).is_some_and(|role| !role.is_zero())
        })
        .collect_vec();
    let function = model[target.detection.site.function].name.to_lowercase();
    let is_namesake =
        |&id: &VariableId| function.contains(&model[id].name.to_lowercase().chars().take(STEM).collect::<String>());
    if roles.iter().any(is_namesake) {
        roles.retain(is_namesake);
    }
    roles.into_iter().filter_map(|role| value(target, role)).collect()
}

/// The one account that the contract records, if it is the deployer.
pub(super) fn sole_account(target: &Target<'_>) -> Option<VariableId> {
    let model = target.model;
    let declared = model.lineage(target.contract).flat_map(|base| &base.variables).map(|&id| &model[id]);
    let account = declared.filter(|variable| variable.ty == Type::Address).exactly_one().ok()?;
    let is_caller = |value: &Expr| matches!(value.unconverted().kind, ExprKind::Env(Env::MsgSender));
    let mut is_deployer = account.initializer.as_ref().is_some_and(is_caller);
    for constructor in model.constructors(target.contract) {
        constructor.walk_exprs(&mut |expr| {
            if let ExprKind::Assign { target, value, .. } = &expr.kind {
                is_deployer |= target.as_variable() == Some(account.id) && is_caller(value);
            }
        });
    }
    is_deployer.then_some(account.id)
}

/// The parameter that names whose record the faulty function changes, if it is an account and not an id.
pub(super) fn named_holder(target: &Target<'_>, intended: &[Guard]) -> Option<VariableId> {
    let model = target.model;
    let accounts =
        |function: FunctionId| model[function].parameters.iter().copied().filter(|&id| model[id].ty == Type::Address);
    let asks_about_account =
        |guard: &Guard| accounts(guard.entry).any(|id| mentions(model, guard.protection.span(), id));
    let theirs = intended
        .iter()
        .flat_map(|guard| accounts(guard.entry).filter(|&id| mentions(model, guard.protection.span(), id)));
    let namesakes = theirs.map(|id| &model[id].name).collect_vec();
    let step = target.detection.route.iter().find(|site| site.function == target.detection.entry);
    let rank = |&id: &VariableId| {
        (!namesakes.contains(&&model[id].name), !step.is_some_and(|site| mentions(model, site.statement, id)))
    };
    // A sibling that lets the named account act for itself shows whose consent counts, whatever roles there are.
    let mut sibling_asks = false;
    for sibling in model.entries(target.contract).into_iter().filter(|it| it.id != target.detection.entry) {
        sibling.walk_exprs(&mut |expr| {
            if let ExprKind::Binary { op: BinaryOp::Eq | BinaryOp::Ne, left, right, .. } = &expr.kind {
                let is_pair = |caller: &Expr, named: &Expr| {
                    matches!(caller.kind, ExprKind::Env(Env::MsgSender))
                        && accounts(sibling.id).any(|id| {
                            named.as_variable() == Some(id)
                                && accounts(target.detection.entry).any(|ours| model[ours].name == model[id].name)
                        })
                };
                sibling_asks |= is_pair(left, right) || is_pair(right, left);
            }
        });
    }
    accounts(target.detection.entry)
        .min_by_key(rank)
        .filter(|_| sibling_asks || intended.iter().all(asks_about_account))
}

/// A modifier of the faulty function that looks at the caller and cannot stop anyone.
pub(super) fn toothless(target: &Target<'_>) -> Option<FunctionId> {
    let mut modifiers = target.model.modifiers(target.contract, target.detection.entry).map(|(_, modifier)| modifier);
    let is_toothless = |modifier: &&Function| {
        let (mut looks, mut acts) = (false, false);
        modifier.walk(&mut |node| match node {
            Node::Stmt(stmt) => acts |= matches!(stmt.kind, StmtKind::Revert { .. }),
            Node::Expr(expr) => {
                looks |= matches!(expr.kind, ExprKind::Env(Env::MsgSender));
                acts |= matches!(expr.kind, ExprKind::Assign { .. })
                    || expr.as_call().is_some_and(|call| !call.args.is_empty());
            }
        });
        looks && !acts
    };
    modifiers.find(is_toothless).map(|modifier| modifier.id)
}

/// Whether the source under a span names this parameter.
pub(super) fn mentions(model: &Model, span: Span, parameter: VariableId) -> bool {
    let mut words = model.text(span).split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.any(|word| !word.is_empty() && word == model[parameter].name)
}

/// The nominee of a hand-over in two steps: an account that another function names, and that the faulty function
/// looks at or clears while it gives a role to its caller, or accepts it for the nominee.
pub(super) fn nominee(target: &Target<'_>) -> Option<VariableId> {
    let (model, entry) = (target.model, &target.model[target.detection.entry]);
    let is_account = |id: &VariableId| model[*id].kind == VariableKind::State && model[*id].ty == Type::Address;
    let (mut seen, mut takes_role) = (Vec::new(), ["accept", "claim"].iter().any(|verb| entry.name.starts_with(verb)));
    entry.walk_exprs(&mut |expr| {
        seen.extend(expr.as_variable().filter(is_account));
        if let ExprKind::Assign { target, value, .. } = &expr.kind {
            let is_caller = matches!(value.unconverted().kind, ExprKind::Env(Env::MsgSender));
            takes_role |= is_caller && target.as_variable().is_some_and(|id| is_account(&id));
        }
    });
    let others = model.entries(target.contract).into_iter().filter(|other| other.id != entry.id);
    let named = others.filter(|other| other.parameters.iter().any(|&id| model[id].ty == Type::Address));
    let named = named.flat_map(|other| written(model, target.contract, other)).collect_vec();
    let nominees = seen.into_iter().unique().filter(|id| named.contains(id));
    nominees.exactly_one().ok().filter(|_| takes_role && entry.parameters.is_empty() && writes_two_accounts(target))
}

fn writes_two_accounts(target: &Target<'_>) -> bool {
    let mut accounts = Vec::new();
    for id in target.model.reach(target.contract, target.detection.entry) {
        target.model[id].walk_exprs(&mut |expr| {
            if let ExprKind::Assign { target: place, .. } | ExprKind::Delete(place) = &expr.kind {
                accounts.extend(
                    (place.ty == Type::Address && place.location.is_some()).then(|| target.model.text(place.span)),
                );
            }
        });
    }
    accounts.into_iter().unique().count() >= 2
}
