//! What a patch changes in one contract. A function has changed if it reaches any changed code.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use salve_solidity::model::{
    Callee, ContractId, Expr, ExprKind, Function, FunctionId, Model, Type, Variable, VariableId, VariableKind,
};

use super::{
    names::{entry_name, function_key, qualified},
    tokens::normalised,
};

/// A contract in one version of the code.
#[derive(Clone, Copy)]
pub(crate) struct Located<'a> {
    pub(crate) model: &'a Model,
    pub(crate) id: ContractId,
}

/// The signatures of the entries of both versions that reach different code; or, with `all`, of every such entry.
pub(super) fn changed_entries(old: Located, new: Located, all: bool) -> Vec<String> {
    let entries = old.model.entries(old.id).into_iter();
    let before: BTreeMap<_, _> = entries.map(|entry| (entry_name(old.model, entry), entry.id)).collect();
    let after = new.model.entries(new.id).into_iter().map(|entry| (entry_name(new.model, entry), entry.id));
    let has_changed = |(name, entry): &(String, FunctionId)| {
        before.get(name).is_some_and(|&was| all || old.fingerprint(was) != new.fingerprint(*entry))
    };
    after.filter(has_changed).map(|(name, _)| name).collect()
}

impl Located<'_> {
    /// The text of all that decides what a function does: the code it reaches, and the declarations that code uses.
    /// Each call's target is part of it, since a new base or import can redirect a call whose text is the same.
    fn fingerprint(self, function: FunctionId) -> BTreeSet<String> {
        let model = self.model;
        let mut parts = BTreeSet::new();
        let mut seen = HashSet::new();
        for function in model.reach(self.id, function).into_iter().map(|id| &model[id]) {
            let mut targets = Vec::new();
            function.walk_exprs(&mut |expr| {
                let target = expr.as_call().and_then(|call| model.target(self.id, call));
                targets.extend(target.map(|id| function_key(model, &model[id])));
                match expr.as_call().map(|call| &call.callee) {
                    Some(Callee::External { function, .. }) => targets.push(model.signature(*function)),
                    Some(Callee::New(made)) => {
                        targets.extend(model.lineage(*made).map(|base| normalised(model.text(base.span))))
                    }
                    _ => {}
                }
                self.declare_type(&expr.ty, &mut parts);
                if let ExprKind::Variable(variable) | ExprKind::Slot(variable) = expr.kind {
                    self.declare(&model[variable], &mut seen, &mut parts);
                }
            });
            let checked = model[function.span.file].checked_arithmetic;
            let text = normalised(model.text(function.span));
            parts.insert(format!("{} {text} {checked} {}", function_key(model, function), targets.join(" ")));
        }
        // The next version of a contract often has another name.
        parts.into_iter().map(|part| part.replace(&format!("{}.", model[self.id].name), "")).collect()
    }

    fn declare(self, variable: &Variable, seen: &mut HashSet<VariableId>, parts: &mut BTreeSet<String>) {
        let model = self.model;
        let is_shared = matches!(variable.kind, VariableKind::State | VariableKind::Constant | VariableKind::Immutable);
        if !is_shared || !seen.insert(variable.id) {
            return;
        }
        parts.insert(qualified(model, variable.contract, &normalised(model.text(variable.span))));
        if let Some(value) = &variable.initializer {
            value.walk(&mut |expr| expr.as_variable().into_iter().for_each(|id| self.declare(&model[id], seen, parts)));
        }
    }

    fn declare_type(self, ty: &Type, parts: &mut BTreeSet<String>) {
        let span = match ty {
            Type::Struct(id) => self.model[*id].span,
            Type::Enum(id) => self.model[*id].span,
            Type::Value(id) => self.model[*id].span,
            _ => return,
        };
        parts.insert(normalised(self.model.text(span)));
    }
}

/// Every function and modifier that a contract's entries and constructors reach.
pub(crate) fn all_code(model: &Model, contract: ContractId) -> Vec<&Function> {
    let roots = model.entries(contract).into_iter().chain(model.constructors(contract));
    let reached = roots.flat_map(|root| model.reach(contract, root.id)).unique();
    reached.map(|id| &model[id]).collect()
}

/// The text of a contract's state variables and of its structs. A change to unused ones leaves the code as it was,
/// and still matters to an upgrade.
pub(super) fn declarations(Located { model, id }: Located) -> Vec<String> {
    let structs = model.lineage(id).flat_map(|base| &base.structs).map(|&declared| model[declared].span);
    model
        .state_variables(id)
        .map(|variable| variable.span)
        .chain(structs)
        .map(|span| normalised(model.text(span)))
        .collect()
}

/// Whether the code that runs only at deployment loses a step, or gains one that depends on an argument.
pub(super) fn reworks_constructor(old: Located, new: Located, is_own: &dyn Fn(&str) -> bool) -> bool {
    let steps = |Located { model, id }: Located| {
        let at_runtime: HashSet<_> = model.entries(id).into_iter().flat_map(|it| model.reach(id, it.id)).collect();
        let reached = model.constructors(id).flat_map(|it| model.reach(id, it.id)).unique();
        let only_here = reached.filter(|it| !at_runtime.contains(it)).map(|it| &model[it]);
        let mut steps = Vec::new();
        for function in only_here.filter(|it| is_own(&model[it.span.file].path)) {
            let is_argument = |expr: &Expr| expr.as_variable().is_some_and(|it| function.parameters.contains(&it));
            for used in &function.invocations {
                steps.push((normalised(model.text(used.span)), used.args.iter().any(|arg| arg.any(is_argument))));
            }
            for stmt in function.body.iter().flat_map(|body| &body.stmts) {
                let mut uses_argument = false;
                stmt.walk_exprs(&mut |expr| uses_argument |= is_argument(expr));
                steps.push((normalised(model.text(stmt.span)), uses_argument));
            }
        }
        steps
    };
    let mut kept = steps(old).into_iter().peekable();
    let gains = steps(new).into_iter().any(|step| kept.next_if_eq(&step).is_none() && step.1);
    gains || kept.peek().is_some()
}
