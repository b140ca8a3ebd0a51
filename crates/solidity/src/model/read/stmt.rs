//! The last pass: function bodies, and the arguments of modifiers and bases.

use solar_parse::ast::{self, StmtKind as Source};

use super::{Reader, declare::Pending, names::Symbol};
use crate::model::*;

impl<'a> Reader<'a> {
    pub(super) fn lower_bodies(&mut self, pending: &Pending<'a>) {
        for (index, source) in pending.contracts.iter().enumerate() {
            let contract = &self.model.contracts[index];
            self.enter(contract.span.file, Some(contract.id), None);
            self.model.contracts[index].bases = source.bases.iter().map(|base| self.invocation(base)).collect();
            self.model.contracts[index].layout = source.layout.as_ref().map(|layout| self.expr(layout.slot));
        }
        for (index, source) in pending.functions.iter().enumerate() {
            let function = &self.model.functions[index];
            self.enter(function.span.file, function.contract, Some(function.id));
            let function = &self.model.functions[index];
            for &id in function.parameters.iter().chain(&function.returns) {
                let name = pending.variables[id.index()].name.map_or("", |name| self.name(name));
                self.locals.declare(name, Symbol::Variable(id));
            }
            let invocations = source.header.modifiers.iter().map(|modifier| self.invocation(modifier)).collect();
            let body = source.body.as_ref().map(|body| self.block(body));
            let function = &mut self.model.functions[index];
            (function.invocations, function.body) = (invocations, body);
        }
    }

    fn invocation(&mut self, source: &ast::Modifier<'_>) -> Invocation {
        let target = match self.lookup_path(&source.name).first() {
            Some(&Symbol::Function(id)) => Invoked::Modifier(id),
            _ => match self.lookup_type(&source.name) {
                Some(Type::Contract(id)) => Invoked::Base(id),
                _ => Invoked::Unknown,
            },
        };
        Invocation { target, args: self.arguments(&source.arguments).values, span: self.span(source.span()) }
    }

    /// Before 0.5 a local lived until the end of its function.
    fn scoped<T>(&mut self, lower: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.locals.mark();
        let lowered = lower(self);
        if !self.before(5) {
            self.locals.restore(mark);
        }
        lowered
    }

    fn block(&mut self, source: &ast::Block<'_>) -> Block {
        let stmts = self.scoped(|this| source.stmts.iter().map(|stmt| this.stmt(stmt)).collect());
        Block { stmts, span: self.span(source.span) }
    }

    fn stmt(&mut self, source: &ast::Stmt<'_>) -> Stmt {
        let span = self.span(source.span);
        let kind = self.nested(source.span, |this| this.stmt_kind(source));
        Stmt { kind: kind.unwrap_or(StmtKind::Block(Block { stmts: Vec::new(), span })), span }
    }

    fn stmt_kind(&mut self, source: &ast::Stmt<'_>) -> StmtKind {
        match &source.kind {
            Source::Block(block) => StmtKind::Block(self.block(block)),
            Source::UncheckedBlock(block) => {
                let outer = std::mem::replace(&mut self.checked, false);
                let block = self.block(block);
                self.checked = outer;
                StmtKind::Unchecked(block)
            }
            Source::Assembly(assembly) => StmtKind::Assembly(self.yul_block(&assembly.block)),
            Source::DeclSingle(variable) => self.declaration(&[Some(variable)], variable.initializer.as_deref()),
            Source::DeclMulti(variables, value) => {
                let variables: Vec<_> = variables.iter().map(|variable| variable.as_ref().unspan()).collect();
                self.declaration(&variables, Some(value))
            }
            Source::Expr(expr) => self.expr_stmt(expr),
            Source::If(condition, then, otherwise) => StmtKind::If {
                condition: self.expr(condition),
                then: Box::new(self.stmt(then)),
                otherwise: otherwise.as_ref().map(|otherwise| Box::new(self.stmt(otherwise))),
            },
            Source::For { init, cond, next, body } => self.scoped(|this| {
                StmtKind::Loop(Box::new(Loop {
                    init: init.as_ref().map(|init| this.stmt(init)),
                    condition: cond.as_ref().map(|condition| this.expr(condition)),
                    step: next.as_ref().map(|step| Stmt { kind: this.expr_stmt(step), span: this.span(step.span) }),
                    body: this.stmt(body),
                    body_first: false,
                }))
            }),
            Source::While(condition, body) | Source::DoWhile(body, condition) => StmtKind::Loop(Box::new(Loop {
                init: None,
                condition: Some(self.expr(condition)),
                step: None,
                body: self.stmt(body),
                body_first: matches!(source.kind, Source::DoWhile(..)),
            })),
            Source::Try(attempt) => StmtKind::Try {
                call: self.expr(attempt.expr),
                clauses: attempt.clauses.iter().map(|clause| self.scoped(|this| this.clause(clause))).collect(),
            },
            Source::Return(value) => StmtKind::Return(value.as_ref().map(|value| self.expr(value))),
            Source::Emit(path, args) => {
                let (event, args) = self.raised(&self.lookup_path(path), args);
                StmtKind::Emit { event, args }
            }
            Source::Revert(path, args) => {
                let (error, args) = self.raised(&self.lookup_path(path), args);
                StmtKind::Revert { error, args }
            }
            Source::Break => StmtKind::Break,
            Source::Continue => StmtKind::Continue,
            Source::Placeholder => StmtKind::Placeholder,
        }
    }

    fn expr_stmt(&mut self, source: &ast::Expr<'_>) -> StmtKind {
        if self.is_builtin(source, "throw") {
            return StmtKind::Revert { error: None, args: Vec::new() };
        }
        let expr = self.expr(source);
        let ExprKind::Call(call) = expr.kind else { return StmtKind::Expr(expr) };
        match call.callee {
            Callee::Builtin(Builtin::Revert) => StmtKind::Revert { error: None, args: call.args },
            Callee::Error(id) if self.model[id].kind == SignalKind::Event => {
                StmtKind::Emit { event: Some(id), args: call.args }
            }
            _ => StmtKind::Expr(Expr { kind: ExprKind::Call(call), ..expr }),
        }
    }

    fn raised(&mut self, symbols: &[Symbol], args: &ast::CallArgs<'_>) -> (Option<SignalId>, Vec<Expr>) {
        let mut args = self.arguments(args);
        let signals = symbols.iter().copied().filter(|symbol| matches!(symbol, Symbol::Signal(_)));
        match self.overload(signals, &mut args) {
            Some(Symbol::Signal(id)) => (Some(id), args.values),
            _ => (None, args.values),
        }
    }

    fn clause(&mut self, source: &ast::TryCatchClause<'_>) -> Clause {
        let variables = source.args.vars.iter().map(|variable| self.local(variable)).collect();
        Clause { variables, block: self.block(&source.block) }
    }

    fn declaration(
        &mut self,
        sources: &[Option<&ast::VariableDefinition<'_>>],
        value: Option<&ast::Expr<'_>>,
    ) -> StmtKind {
        let value = value.map(|value| self.expr(value));
        let variables: Vec<_> = sources.iter().map(|source| source.map(|source| self.local(source))).collect();
        for (position, &id) in variables.iter().enumerate() {
            if let (Some(id), Some(value)) = (id, &value)
                && self.model.text(self.model[id].type_span) == "var"
            {
                // `var (, x) = f()` takes the last value, however many there are.
                let from_end = variables[0].is_none().then(|| variables.len() - position);
                let (ty, location) = self.component(value, position, from_end);
                let variable = &mut self.model.variables[id.index()];
                (variable.location, variable.ty) = (location.filter(|_| ty.is_reference()), ty);
            }
        }
        StmtKind::Declare { variables, value }
    }

    /// What `var` infers from one of an expression's values.
    fn component(&self, value: &Expr, position: usize, from_end: Option<usize>) -> (Type, Option<Location>) {
        let Type::Tuple(types) = &value.ty else {
            return (self.settled_type(value), value.location.or(Some(Location::Memory)));
        };
        let position = from_end.map_or(position, |back| types.len().saturating_sub(back));
        let location = match &value.kind {
            ExprKind::Tuple(items) => {
                return items
                    .get(position)
                    .and_then(Option::as_ref)
                    .map_or_else(Default::default, |item| self.component(item, 0, None));
            }
            ExprKind::Call(call) => match call.callee {
                Callee::Internal { function, .. } => {
                    self.model[function].returns.get(position).and_then(|&id| self.model[id].location)
                }
                _ => None,
            },
            _ => None,
        };
        (types.get(position).cloned().unwrap_or_default(), location.or(Some(Location::Memory)))
    }

    fn local(&mut self, source: &ast::VariableDefinition<'_>) -> VariableId {
        let name = source.name.map_or("", |name| self.name(name));
        let end = source.name.map_or(source.span, |name| name.span).hi();
        let id = self.variable(name, VariableKind::Local, source.span.with_hi(end), source.ty.span);
        self.resolve_variable(id, source);
        self.locals.declare(name, Symbol::Variable(id));
        id
    }
}
