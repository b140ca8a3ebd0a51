//! Walks over statements and expressions.

use super::{Block, Expr, ExprKind, Function, Stmt, StmtKind};

#[derive(Clone, Copy, Debug)]
pub enum Node<'a> {
    Stmt(&'a Stmt),
    Expr(&'a Expr),
}

impl Expr {
    /// Visits the direct operands, in the order in which they are evaluated.
    pub fn for_each_child<'a>(&'a self, mut visit: impl FnMut(&'a Expr)) {
        match &self.kind {
            ExprKind::Number(_)
            | ExprKind::Bool(_)
            | ExprKind::Bytes(_)
            | ExprKind::Variable(_)
            | ExprKind::Slot(_)
            | ExprKind::Env(_)
            | ExprKind::Signal(_)
            | ExprKind::Type => {}
            ExprKind::Field { base: only, .. }
            | ExprKind::Property { base: only, .. }
            | ExprKind::Unary { operand: only, .. }
            | ExprKind::Delete(only)
            | ExprKind::Convert(only) => visit(only),
            ExprKind::Function { receiver: base, .. } | ExprKind::Unknown { base } => {
                base.as_deref().into_iter().for_each(visit);
            }
            ExprKind::Index { base: first, index: second }
            | ExprKind::Binary { left: first, right: second, .. }
            | ExprKind::Assign { value: first, target: second, .. } => {
                visit(first);
                visit(second);
            }
            ExprKind::Slice { base, start, end } => {
                [Some(&**base), start.as_deref(), end.as_deref()].into_iter().flatten().for_each(visit);
            }
            ExprKind::Ternary { condition, then, otherwise } => {
                [&**condition, &**then, &**otherwise].into_iter().for_each(visit);
            }
            ExprKind::Tuple(items) => items.iter().flatten().for_each(visit),
            ExprKind::Array(items) => items.iter().for_each(visit),
            ExprKind::Call(call) => {
                let head = [call.callee.receiver(), call.value.as_ref(), call.gas.as_ref(), call.salt.as_ref()];
                head.into_iter().flatten().chain(&call.args).for_each(visit);
            }
        }
    }

    /// Visits this expression and all inside it, each before its operands.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.for_each_child(|child| child.walk(visit));
    }

    /// Whether this expression, or one inside it, passes the test.
    pub fn any(&self, mut test: impl FnMut(&Expr) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |expr| found = found || test(expr));
        found
    }
}

impl Stmt {
    /// Visits the statements and expressions directly inside this one, in the order in which they first run.
    pub fn for_each_child<'a>(&'a self, mut visit: impl FnMut(Node<'a>)) {
        let stmts = |block: &'a Block| block.stmts.iter().map(Node::Stmt);
        match &self.kind {
            StmtKind::Block(block) | StmtKind::Unchecked(block) | StmtKind::Assembly(block) => {
                stmts(block).for_each(visit);
            }
            StmtKind::Declare { value, .. } | StmtKind::Return(value) => value.iter().map(Node::Expr).for_each(visit),
            StmtKind::Expr(expr) => visit(Node::Expr(expr)),
            StmtKind::If { condition, then, otherwise } => {
                visit(Node::Expr(condition));
                visit(Node::Stmt(then));
                otherwise.as_deref().into_iter().map(Node::Stmt).for_each(visit);
            }
            StmtKind::Loop(it) => {
                let (condition, body) = (it.condition.as_ref().map(Node::Expr), Some(Node::Stmt(&it.body)));
                let (first, second) = if it.body_first { (body, condition) } else { (condition, body) };
                let parts = [it.init.as_ref().map(Node::Stmt), first, second, it.step.as_ref().map(Node::Stmt)];
                parts.into_iter().flatten().for_each(visit);
            }
            StmtKind::Switch { value, cases } => {
                visit(Node::Expr(value));
                cases.iter().flat_map(|(_, block)| stmts(block)).for_each(visit);
            }
            StmtKind::Try { call, clauses } => {
                visit(Node::Expr(call));
                clauses.iter().flat_map(|clause| stmts(&clause.block)).for_each(visit);
            }
            StmtKind::Emit { args, .. } | StmtKind::Revert { args, .. } => args.iter().map(Node::Expr).for_each(visit),
            StmtKind::Break | StmtKind::Continue | StmtKind::Placeholder => {}
        }
    }

    /// Visits this statement and every statement and expression inside it, each before its parts.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(Node<'a>)) {
        visit(Node::Stmt(self));
        self.for_each_child(|child| match child {
            Node::Stmt(stmt) => stmt.walk(visit),
            Node::Expr(expr) => expr.walk(&mut |expr| visit(Node::Expr(expr))),
        });
    }

    pub fn walk_exprs<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        self.walk(&mut exprs_only(visit));
    }
}

impl Function {
    /// Visits the arguments of its modifiers, then all of its body. It does not follow calls.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(Node<'a>)) {
        for arg in self.invocations.iter().flat_map(|invocation| &invocation.args) {
            arg.walk(&mut |expr| visit(Node::Expr(expr)));
        }
        for stmt in self.body.iter().flat_map(|body| &body.stmts) {
            stmt.walk(visit);
        }
    }

    pub fn walk_exprs<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        self.walk(&mut exprs_only(visit));
    }

    pub fn walk_stmts<'a>(&'a self, visit: &mut impl FnMut(&'a Stmt)) {
        self.walk(&mut |node| {
            if let Node::Stmt(stmt) = node {
                visit(stmt);
            }
        });
    }
}

fn exprs_only<'a>(mut visit: impl FnMut(&'a Expr)) -> impl FnMut(Node<'a>) {
    move |node| {
        if let Node::Expr(expr) = node {
            visit(expr);
        }
    }
}
