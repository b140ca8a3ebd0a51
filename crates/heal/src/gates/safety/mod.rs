//! Code that does not work, or is not safe, behind a proxy.

mod initializers;
mod opcodes;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

pub(crate) use initializers::has_initializer;
use itertools::Itertools;
pub(crate) use opcodes::dangerous_opcode;
use salve_solidity::model::{
    Callee, Contract, ContractId, Env, ExprKind, Function, FunctionId, FunctionKind, Model, Span, Stmt, StmtKind,
    StructId, Type, VariableId, VariableKind,
};

use super::{
    Problem,
    names::{place, qualified},
    storage::{self, erc7201},
    tags,
    tokens::normalised,
};

pub struct Hazard {
    pub problem: Problem,
    /// Equal for the same hazard in two versions of the code.
    pub key: String,
}

/// The kind that OpenZeppelin's tools only warn of.
pub const WARNING: &str = "incorrect-initializer-order";

/// The hazards of `contract` as an implementation. `honoured` says whether the waivers in a comment count.
pub fn hazards(model: &Model, contract: ContractId, links: &[String], honoured: &dyn Fn(Span) -> bool) -> Vec<Hazard> {
    let mut audit = Audit { model, contract, honoured, found: Vec::new() };
    for base in model.lineage(contract) {
        audit.constructor(base);
        audit.variables(base);
    }
    audit.namespaces();
    audit.opcodes();
    audit.initializers();
    if !model.lineage(contract).any(|base| audit.waived("external-library-linking", &[base.docs])) {
        for library in links {
            let message = format!("library `{library}` is linked, and an upgrade does not check its code");
            let problem = Problem::new("external-library-linking", message).help("make its functions internal");
            audit.report(problem, model[contract].name_span, library);
        }
    }
    audit.found
}

struct Audit<'a> {
    model: &'a Model,
    contract: ContractId,
    honoured: &'a dyn Fn(Span) -> bool,
    found: Vec<Hazard>,
}

impl Audit<'_> {
    fn report(&mut self, problem: Problem, span: Span, subject: &str) {
        let key = format!("{} {subject}", problem.kind);
        self.found.push(Hazard { problem: problem.at(&place(self.model, span)), key });
    }

    fn tagged(&self, tag: &str, kind: &str, docs: &[Option<Span>]) -> bool {
        let mut honoured = docs.iter().flatten().filter(|&&docs| (self.honoured)(docs));
        honoured.any(|&docs| tags::arguments(self.model, Some(docs), tag).is_some_and(|kinds| kinds.contains(&kind)))
    }

    fn waived(&self, kind: &str, docs: &[Option<Span>]) -> bool {
        self.tagged(tags::ALLOW, kind, docs)
    }

    fn constructor(&mut self, base: &Contract) {
        let model = self.model;
        let Some(constructor) = functions(model, base).find(|function| function.kind == FunctionKind::Constructor)
        else {
            return;
        };
        let is_run_once = |modifier: FunctionId| {
            let mut guards =
                initializers::declared(model, self.contract).flat_map(|it| model.modifiers(self.contract, it.id));
            guards.any(|(_, guard)| guard.id == modifier)
        };
        let modifiers =
            model.modifiers(self.contract, constructor.id).filter(|(_, modifier)| !is_run_once(modifier.id));
        let code = statements(constructor).iter().filter(|stmt| !self.locks_implementation(stmt)).map(|stmt| stmt.span);
        let effects =
            modifiers.map(|(used, _)| used.span).chain(code).map(|span| normalised(model.text(span))).join(" ");
        let is_borrowed_guard = base.id != self.contract && is_stateless_guard(model, base);
        if !effects.is_empty() && !is_borrowed_guard && !self.waived("constructor", &[base.docs, constructor.docs]) {
            let message = format!("what the constructor of `{}` stores never reaches the proxy", base.name);
            let problem = Problem::new("constructor", message).help("move it to an initializer or a migration");
            self.report(problem, constructor.span, &format!("{} {effects}", base.name));
        }
    }

    /// Whether a constructor's statement is meant for the implementation itself: it uses up the run-once guard.
    fn locks_implementation(&self, stmt: &Stmt) -> bool {
        let model = self.model;
        let StmtKind::Expr(expr) = &stmt.kind else { return false };
        let initializers = || initializers::declared(model, self.contract);
        match &expr.kind {
            ExprKind::Call(call) => {
                let Callee::Internal { function, .. } = call.callee else { return false };
                let guards = initializers().flat_map(|initializer| model.modifiers(self.contract, initializer.id));
                let mut homes = guards.filter_map(|(_, modifier)| modifier.contract);
                call.args.is_empty()
                    && homes.any(|home| Some(home) == model[function].contract && !has_entries(model, &model[home]))
            }
            ExprKind::Assign { target, value, op: None, .. } => {
                let is_fixed = matches!(value.unconverted().kind, ExprKind::Bool(true) | ExprKind::Env(Env::This))
                    || (value.ty.is_account() && model.constant(value).is_some());
                is_fixed && target.as_variable().is_some_and(|variable| self.is_latch(variable))
            }
            _ => false,
        }
    }

    /// Whether some entry both reads the variable and sets it, as a function that may run only once does.
    fn is_latch(&self, variable: VariableId) -> bool {
        self.model.entries(self.contract).into_iter().any(|entry| {
            let (mut uses, mut writes) = (0, 0);
            for function in self.model.reach(self.contract, entry.id) {
                self.model[function].walk_exprs(&mut |expr| match &expr.kind {
                    ExprKind::Variable(used) if *used == variable => uses += 1,
                    ExprKind::Assign { target, .. } if target.as_variable() == Some(variable) => writes += 1,
                    _ => {}
                });
            }
            writes > 0 && uses > writes
        })
    }

    fn variables(&mut self, base: &Contract) {
        let model = self.model;
        for variable in base.variables.iter().map(|&id| &model[id]) {
            let name = qualified(model, variable.contract, &variable.name);
            let (kind, message, help) = match variable.kind {
                VariableKind::Immutable => (
                    "state-variable-immutable",
                    format!("immutable `{name}` lives in the implementation, so each upgrade sets it anew"),
                    "use a constant, or state that an initializer sets",
                ),
                VariableKind::State if variable.initializer.is_some() => (
                    "state-variable-assignment",
                    format!("the first value of `{name}` never reaches the proxy"),
                    "make it a constant, or set it in an initializer or a migration",
                ),
                _ => continue,
            };
            if !self.waived(kind, &[base.docs, variable.docs]) {
                let value = variable.initializer.as_ref().map(|value| normalised(model.text(value.span)));
                self.report(Problem::new(kind, message).help(help), variable.span, &format!("{name} {value:?}"));
            }
        }

        let namespaced = base.structs.iter().map(|&id| &model[id]).filter(|it| storage::location(model, it).is_some());
        for variable in base.variables.iter().chain(namespaced.flat_map(|it| &it.fields)).map(|&id| &model[id]) {
            if variable.kind != VariableKind::Constant && holds_code_pointer(model, &variable.ty, &mut HashSet::new()) {
                let message =
                    format!("`{}` stores an internal function, whose address changes with the code", variable.name);
                let problem =
                    Problem::new("internal-function-storage", message).help("store an enum, and branch on it");
                self.report(problem, variable.span, &qualified(model, Some(base.id), &variable.name));
            }
        }
    }

    fn namespaces(&mut self) {
        let model = self.model;
        let base = model[self.contract].layout.as_ref().and_then(|base| model.constant(base));
        let mut seen = HashSet::new();
        for (location, declared) in storage::namespaces(model, self.contract) {
            let message = if base.is_some() && location.strip_prefix("erc7201:").map(erc7201) == base {
                format!("namespace `{location}` starts at the slot that `layout at` names")
            } else if !seen.insert(location.clone()) {
                format!("namespace `{location}` is declared twice")
            } else {
                continue;
            };
            self.report(
                Problem::new("namespace-conflict", message).help("give it an id of its own"),
                declared.span,
                &location,
            );
        }
    }
}

fn functions<'a>(model: &'a Model, contract: &'a Contract) -> impl Iterator<Item = &'a Function> {
    contract.functions.iter().map(|&id| &model[id])
}

fn statements(function: &Function) -> &[Stmt] {
    function.body.as_ref().map_or(&[], |body| &body.stmts)
}

fn has_entries(model: &Model, contract: &Contract) -> bool {
    functions(model, contract).any(Function::is_entry)
}

/// A base that only lends a modifier, keeps its state outside the ordinary layout, and is told nothing at the start.
/// Gates 1 and 5 run it on state that it never initialised, which shows whether it needs to be.
fn is_stateless_guard(model: &Model, base: &Contract) -> bool {
    let starts =
        |function: &&Function| function.kind == FunctionKind::Constructor || initializers::is_marked(model, function);
    base.variables.iter().all(|&id| model[id].kind == VariableKind::Constant)
        && !has_entries(model, base)
        && functions(model, base).any(|function| function.kind == FunctionKind::Modifier)
        && functions(model, base).filter(starts).all(|function| function.parameters.is_empty())
}

fn holds_code_pointer(model: &Model, ty: &Type, seen: &mut HashSet<StructId>) -> bool {
    match ty {
        Type::Function(function) => !function.is_external,
        Type::Array(inner, _) | Type::Mapping(_, inner) => holds_code_pointer(model, inner, seen),
        Type::Struct(id) => {
            seen.insert(*id) && model[*id].fields.iter().any(|&field| holds_code_pointer(model, &model[field].ty, seen))
        }
        _ => false,
    }
}
