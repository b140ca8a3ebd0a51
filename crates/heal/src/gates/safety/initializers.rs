//! Each base's initializer must run exactly once. Initializers are known by OpenZeppelin's conventions.

use std::collections::HashSet;

use itertools::Itertools;
use salve_solidity::model::{
    Callee, Contract, ContractId, ContractKind, Function, FunctionId, FunctionKind, Invoked, Model, Span, StmtKind,
    Visibility,
};

use super::{Audit, Hazard, WARNING, functions, is_stateless_guard, statements};
use crate::gates::{Problem, names::place, tags};

pub(super) fn is_marked(model: &Model, function: &Function) -> bool {
    let guarded = function.invocations.iter().any(|invocation| {
        matches!(invocation.target, Invoked::Modifier(id) if matches!(model[id].name.as_str(), "initializer" | "onlyInitializing"))
    });
    let marked = guarded
        || matches!(function.name.as_str(), "initialize" | "initializer")
        || tags::arguments(model, function.docs, "oz-upgrades-validate-as-initializer").is_some();
    marked
        && function.body.is_some()
        && function.visibility != Visibility::Private
        && function.kind == FunctionKind::Function
}

/// The initializers of a contract and of its bases.
pub(super) fn declared(model: &Model, contract: ContractId) -> impl Iterator<Item = &Function> {
    model.lineage(contract).flat_map(|base| functions(model, base)).filter(|function| is_marked(model, function))
}

pub(crate) fn has_initializer(model: &Model, contract: ContractId) -> bool {
    declared(model, contract).any(Function::is_entry)
}

struct Parent<'a> {
    contract: &'a Contract,
    initializers: Vec<&'a Function>,
}

impl Parent<'_> {
    fn owns(&self, function: FunctionId) -> bool {
        self.initializers.iter().any(|initializer| initializer.id == function)
    }
}

impl Audit<'_> {
    pub(super) fn initializers(&mut self) {
        let model = self.model;
        let own = &model[self.contract];
        if own.kind != ContractKind::Contract {
            return;
        }
        let callable = |function: &&Function| {
            is_marked(model, function)
                && function.visibility != Visibility::External
                && !statements(function).is_empty()
        };
        let parents: Vec<_> = (model.lineage(own.id).rev().filter(|base| base.id != own.id))
            .map(|contract| Parent { contract, initializers: functions(model, contract).filter(callable).collect() })
            .filter(|parent| !parent.initializers.is_empty())
            .collect();

        let started_by_another = |parent: &Parent| {
            let others = parents.iter().filter(|other| other.contract.id != parent.contract.id);
            let mut called = others.flat_map(|other| &other.initializers).flat_map(|function| direct_calls(function));
            called.any(|(function, _)| parent.owns(function))
        };
        let needed: Vec<_> = parents
            .iter()
            .filter(|parent| !started_by_another(parent) && !is_stateless_guard(model, parent.contract))
            .collect();

        let initializers: Vec<_> = functions(model, own).filter(|function| is_marked(model, function)).collect();
        let has_public_start =
            matches!(needed[..], [only] if only.initializers.iter().any(|function| function.is_entry()));
        if initializers.is_empty() && !has_public_start && !self.waived("missing-initializer", &[own.docs]) {
            for parent in &needed {
                self.uninitialised("missing-initializer", &own.name, parent, own.name_span);
            }
        }
        for initializer in initializers {
            self.calls_of(initializer, &parents, &needed);
        }
    }

    fn calls_of(&mut self, initializer: &Function, parents: &[Parent], needed: &[&Parent]) {
        let model = self.model;
        let docs = [model[self.contract].docs, initializer.docs];
        let (mut called, mut order) = (HashSet::new(), Vec::new());
        for (callee, statement) in direct_calls(initializer) {
            let mut finished = Vec::new();
            in_order_of_return(model, callee, &mut HashSet::new(), &mut finished);
            for function in finished {
                let Some(parent) = parents.iter().position(|parent| parent.owns(function)) else { continue };
                order.push(parent);
                let kind = "duplicate-initializer-call";
                if !called.insert(function) && !self.waived(kind, &[docs[0], docs[1], tags::above(model, statement)]) {
                    let name = format!("{}.{}", parents[parent].contract.name, model[function].name);
                    let problem = Problem::new(kind, format!("`{}` runs `{name}` twice", initializer.name));
                    self.report(problem.help("call it once"), statement, &name);
                }
            }
        }

        let order: Vec<_> = order.into_iter().unique().collect();
        if !order.is_sorted() && !self.waived(WARNING, &docs) {
            let names = order.iter().sorted().map(|&parent| &parents[parent].contract.name).join(", ");
            let message = format!("`{}` does not initialise its bases in their order, {names}", initializer.name);
            self.report(Problem::new(WARNING, message), initializer.header.name, &initializer.name);
        }
        if !initializer.name.ends_with("_unchained") && !self.waived("missing-initializer-call", &docs) {
            for parent in needed.iter().filter(|parent| !called.iter().any(|&function| parent.owns(function))) {
                self.uninitialised("missing-initializer-call", &initializer.name, parent, initializer.header.name);
            }
        }
    }

    /// Both kinds share a key: a base that nothing initialised before is not the patch's fault.
    fn uninitialised(&mut self, kind: &'static str, culprit: &str, parent: &Parent, span: Span) {
        let base = &parent.contract.name;
        let problem = Problem::new(kind, format!("`{culprit}` leaves `{base}` uninitialised"))
            .at(&place(self.model, span))
            .help(format!("call `{}` from an initializer", parent.initializers[0].name));
        self.found.push(Hazard { problem, key: format!("uninitialised {base}") });
    }
}

/// The internal calls that a function always makes, each with its statement.
fn direct_calls(function: &Function) -> impl Iterator<Item = (FunctionId, Span)> {
    statements(function).iter().filter_map(|stmt| match &stmt.kind {
        StmtKind::Expr(expr) => match expr.as_call()?.callee {
            Callee::Internal { function, .. } => Some((function, stmt.span)),
            _ => None,
        },
        _ => None,
    })
}

fn in_order_of_return(model: &Model, function: FunctionId, seen: &mut HashSet<FunctionId>, into: &mut Vec<FunctionId>) {
    if seen.insert(function) {
        for (callee, _) in direct_calls(&model[function]) {
            in_order_of_return(model, callee, seen, into);
        }
        into.push(function);
    }
}
