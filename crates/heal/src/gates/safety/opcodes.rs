//! `delegatecall` and `selfdestruct`, either of which can destroy an implementation.

use std::collections::HashSet;

use salve_solidity::model::{Builtin, Callee, Dispatch, Expr, ExprKind, Function, FunctionId, LowLevel};

use super::{Audit, functions};
use crate::gates::{Problem, names::function_key, tags};

pub(crate) fn dangerous_opcode(expr: &Expr) -> Option<&'static str> {
    match expr.as_call()?.callee {
        Callee::LowLevel { kind: LowLevel::DelegateCall | LowLevel::CallCode, .. }
        | Callee::Opcode("delegatecall" | "callcode") => Some("delegatecall"),
        Callee::Builtin(Builtin::SelfDestruct) => Some("selfdestruct"),
        _ => None,
    }
}

impl Audit<'_> {
    pub(super) fn opcodes(&mut self) {
        let model = self.model;
        let own = &model[self.contract];
        for kind in ["delegatecall", "selfdestruct"] {
            if self.tagged(tags::ALLOW_REACHABLE, kind, &[own.docs]) {
                continue;
            }
            // A base's internal functions count only where they are called.
            let roots = functions(model, own).chain(model.entries(own.id)).chain(model.constructors(own.id));
            let mut seen = HashSet::new();
            for root in roots.filter(|root| !self.is_shielded(root, kind)).collect::<Vec<_>>() {
                self.follow(root, kind, &mut seen);
            }
        }
    }

    /// Whether a base between the contract and the function waives all that it reaches.
    fn is_shielded(&self, function: &Function, kind: &str) -> bool {
        let inherits = |base| function.contract.is_some_and(|owner| self.model.inherits(base, owner));
        let mut between = self.model.lineage(self.contract).filter(|base| inherits(base.id));
        between.any(|base| self.tagged(tags::ALLOW_REACHABLE, kind, &[base.docs]))
    }

    fn follow(&mut self, function: &Function, kind: &'static str, seen: &mut HashSet<FunctionId>) {
        let (model, contract) = (self.model, self.contract);
        let docs = [function.docs, function.contract.and_then(|owner| model[owner].docs)];
        if !seen.insert(function.id) || self.tagged(tags::ALLOW_REACHABLE, kind, &docs) {
            return;
        }
        let mut next: Vec<_> = model.modifiers(contract, function.id).map(|(_, modifier)| modifier.id).collect();
        let mut uses = Vec::new();
        function.walk_exprs(&mut |expr| {
            uses.extend((dangerous_opcode(expr) == Some(kind)).then_some(expr.span));
            match &expr.kind {
                ExprKind::Call(call) => next.extend(model.target(contract, call)),
                ExprKind::Function { receiver: None, function } => {
                    next.push(model.dispatch(contract, *function, Dispatch::Virtual));
                }
                _ => {}
            }
        });
        function.walk_stmts(&mut |stmt| {
            if !uses.is_empty() && self.waived(kind, &[tags::above(model, stmt.span)]) {
                uses.retain(|&span| !stmt.span.contains(span));
            }
        });
        if !self.waived(kind, &docs) {
            for (count, span) in uses.into_iter().enumerate() {
                let message = format!("`{}` uses `{kind}`, which can destroy the implementation", function.name);
                self.report(Problem::new(kind, message), span, &format!("{} {count}", function_key(model, function)));
            }
        }
        for callee in next {
            self.follow(&model[callee], kind, seen);
        }
    }
}
