//! What a piece of code touches, to tell whether two pieces can change places.

use rustc_hash::FxHashSet;
use salve_solidity::model::{
    Builtin, Call, Callee, Env, Expr, ExprKind, Function, FunctionId, Location, LowLevel, Mutability, Node, Property,
    Stmt, StmtKind, Type, VariableId,
};

use super::{case::Case, syntax};

/// Storage is told apart by variable and by struct field, and not by key.
#[derive(Clone, Default)]
pub(super) struct Effects {
    pub(super) reads: FxHashSet<VariableId>,
    pub(super) writes: FxHashSet<VariableId>,
    pub(super) writes_storage: bool,
    /// It makes a call that can change state, or touches storage that cannot be named.
    pub(super) calls_out: bool,
    /// It reads a balance or another contract, which a call may change.
    pub(super) looks_out: bool,
    pub(super) emits: bool,
}

impl Effects {
    /// Whether evaluating it once more, or earlier, changes nothing.
    pub(super) fn is_read_only(&self) -> bool {
        self.writes.is_empty() && !self.calls_out && !self.emits
    }

    pub(super) fn reads_any(&self, variables: &FxHashSet<VariableId>) -> bool {
        !self.reads.is_disjoint(variables)
    }
}

impl<'a> Case<'a> {
    pub(super) fn effects_of(&self, expr: &'a Expr) -> Effects {
        self.gather(|gatherer| gatherer.expr(expr))
    }

    pub(super) fn effects_of_stmt(&self, stmt: &'a Stmt) -> Effects {
        self.gather(|gatherer| gatherer.stmt(stmt))
    }

    /// Without the function's own locals.
    pub(super) fn effects_of_function(&self, function: &'a Function) -> Effects {
        self.gather(|gatherer| gatherer.function(function))
    }

    fn gather(&self, start: impl FnOnce(&mut Gatherer<'a>)) -> Effects {
        let mut gatherer =
            Gatherer { case: *self, effects: Effects::default(), seen: Default::default(), nested: false };
        start(&mut gatherer);
        gatherer.effects
    }
}

struct Gatherer<'a> {
    case: Case<'a>,
    effects: Effects,
    seen: FxHashSet<FunctionId>,
    /// Inside a called function, whose locals are its own affair.
    nested: bool,
}

impl<'a> Gatherer<'a> {
    fn function(&mut self, function: &'a Function) {
        if self.nested || self.seen.contains(&function.id) {
            return;
        }
        self.nested = true;
        for reached in self.case.reach(function) {
            if self.seen.insert(reached.id) {
                syntax::top_level(reached).iter().for_each(|stmt| self.stmt(stmt));
            }
        }
        self.nested = false;
    }

    fn stmt(&mut self, stmt: &'a Stmt) {
        match &stmt.kind {
            StmtKind::Declare { variables, .. } if !self.nested => {
                self.effects.writes.extend(variables.iter().flatten())
            }
            StmtKind::Emit { .. } => self.effects.emits = true,
            _ => {}
        }
        stmt.for_each_child(|child| match child {
            Node::Stmt(stmt) => self.stmt(stmt),
            Node::Expr(expr) => self.expr(expr),
        });
    }

    fn expr(&mut self, expr: &'a Expr) {
        if let Some(target) = syntax::assigned(expr) {
            self.write(target);
        }
        match &expr.kind {
            ExprKind::Variable(id) | ExprKind::Field { field: id, .. } => {
                let model = self.case.model;
                let of_memory = matches!(expr.kind, ExprKind::Field { .. }) && !in_storage(expr);
                if !(of_memory || self.nested && syntax::is_local(model, *id)) {
                    self.effects.reads.insert(*id);
                }
                if let Some(target) = self.pointee(expr) {
                    self.expr(target);
                }
            }
            ExprKind::Property { property: Property::Balance, .. } | ExprKind::Env(Env::GasLeft) => {
                self.effects.looks_out = true;
            }
            ExprKind::Call(call) => self.call(call),
            _ => {}
        }
        expr.for_each_child(|child| self.expr(child));
    }

    fn call(&mut self, call: &'a Call) {
        let model = self.case.model;
        match &call.callee {
            Callee::Internal { .. } => {
                let Some(callee) = model.target(self.case.contract(), call).map(|id| &model[id]) else { return };
                if !callee.is_read_only() {
                    call.args
                        .iter()
                        .filter(|arg| in_storage(arg) && arg.ty.is_reference())
                        .for_each(|arg| self.write(arg));
                }
                self.function(callee);
            }
            Callee::Push(array) | Callee::Pop(array) => self.write(array),
            Callee::External { function, .. } if model[*function].mutability <= Mutability::View => {
                self.effects.looks_out = true;
            }
            Callee::Getter { .. }
            | Callee::LowLevel { kind: LowLevel::StaticCall, .. }
            | Callee::Opcode("staticcall" | "balance" | "selfbalance" | "sload" | "tload") => {
                self.effects.looks_out = true
            }
            Callee::External { .. }
            | Callee::LowLevel { .. }
            | Callee::New(_)
            | Callee::Pointer(_)
            | Callee::Unknown { .. }
            | Callee::Builtin(Builtin::SelfDestruct)
            | Callee::Opcode("call" | "callcode" | "delegatecall" | "create" | "create2" | "sstore" | "tstore") => {
                self.effects.calls_out = true;
            }
            _ => {}
        }
    }

    fn write(&mut self, target: &'a Expr) {
        if let ExprKind::Tuple(items) = &target.kind {
            return items.iter().flatten().for_each(|item| self.write(item));
        }
        let is_pointer = target.as_variable().is_some_and(|id| self.case.model[id].is_storage_pointer());
        if in_storage(target) || in_storage(target.root()) {
            let place = match &target.kind {
                ExprKind::Property { base, .. } => base,
                _ => target,
            };
            self.effects.writes_storage |= !is_pointer || !matches!(target.ty, Type::Struct(_));
            self.effects
                .writes
                .extend(syntax::container(place).filter(|&id| !self.nested || !syntax::is_local(self.case.model, id)));
            self.write_fields(&place.ty);
            let holder = self.pointee(target.root()).and_then(syntax::container);
            self.effects.writes.extend(holder);
        } else if !self.nested {
            self.effects.writes.extend(target.root().as_variable());
        }
    }

    fn write_fields(&mut self, ty: &Type) {
        match ty {
            Type::Array(element, _) => self.write_fields(element),
            Type::Struct(id) => {
                for &field in &self.case.model[*id].fields {
                    if self.effects.writes.insert(field) {
                        self.write_fields(&self.case.model[field].ty);
                    }
                }
            }
            _ => {}
        }
    }

    /// What a local pointer to an array or mapping was aimed at. Structs need none, since their fields are tracked.
    fn pointee(&self, expr: &Expr) -> Option<&'a Expr> {
        let variable = &self.case.model[expr.as_variable()?];
        let followed = variable.is_storage_pointer() && !matches!(variable.ty, Type::Struct(_));
        let target = followed.then(|| syntax::definition(&self.case.model[variable.function?], variable.id))??;
        (target.span.end <= expr.span.start).then_some(target)
    }
}

pub(super) fn in_storage(expr: &Expr) -> bool {
    matches!(expr.location, Some(Location::Storage | Location::Transient))
}
