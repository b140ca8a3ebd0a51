//! The features of a function: what its expressions are made of, and the order of what it does.

use salve_solidity::model::{
    Builtin, Callee, Env, Expr, ExprKind, Function, FunctionId, Invoked, Location, LowLevel, Model, Mutability, Node,
    Stmt, StmtKind, VariableKind,
};

use super::{Embedding, Feature};

impl Embedding {
    /// A function with its modifiers. Calls of other functions are not followed.
    pub fn of_function(model: &Model, function: FunctionId) -> Self {
        let function = &model[function];
        let mut reader = Reader { model, embedding: Self::default(), done: Vec::new() };
        let is_payable = function.mutability == Mutability::Payable;
        reader.act(match (function.is_entry(), is_payable, function.is_read_only()) {
            (false, ..) => "internal",
            (_, true, _) => "payable",
            (.., true) => "view",
            _ => "entry",
        });
        for invocation in &function.invocations {
            reader.act("modifier");
            if let Invoked::Modifier(modifier) = invocation.target {
                reader.body(&model[modifier]);
            }
        }
        reader.body(function);
        reader.embedding
    }
}

struct Reader<'a> {
    model: &'a Model,
    embedding: Embedding,
    /// The kinds of action so far.
    done: Vec<Feature>,
}

impl Reader<'_> {
    /// Records an action, and that it follows each kind before it: a write after a call is not a call after a write.
    fn act(&mut self, action: &str) {
        let action = Feature::of(action);
        self.embedding.set(action);
        for earlier in &self.done {
            self.embedding.set(earlier.then(action));
        }
        if !self.done.contains(&action) {
            self.done.push(action);
        }
    }

    fn body(&mut self, function: &Function) {
        function.body.iter().flat_map(|body| &body.stmts).for_each(|stmt| self.stmt(stmt));
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Loop(_) => self.act("loop"),
            StmtKind::Unchecked(_) => self.act("unchecked"),
            StmtKind::Assembly(_) => self.act("assembly"),
            StmtKind::Revert { .. } => return self.act("check"),
            StmtKind::Emit { .. } => return,
            _ => {}
        }
        stmt.for_each_child(|child| match child {
            Node::Stmt(stmt) => self.stmt(stmt),
            Node::Expr(expr) => _ = self.expr(expr),
        });
    }

    /// Gives the expression's own kind, which its parent is described by.
    fn expr(&mut self, expr: &Expr) -> Feature {
        let expr = expr.unconverted();
        if let Some(call) =
            expr.as_call().filter(|call| matches!(call.callee, Callee::Builtin(Builtin::Require | Builtin::Assert)))
        {
            call.args.iter().take(1).for_each(|condition| _ = self.expr(condition));
            self.act("check");
            return Feature::of("check");
        }
        let (kind, is_action) = self.kind(expr);
        let own = match &expr.kind {
            ExprKind::Binary { op, .. } | ExprKind::Assign { op: Some(op), .. } if !op.is_comparison() => {
                Feature::of(kind).then(Feature(*op as u64))
            }
            _ => Feature::of(kind),
        };
        let mut shape = own;
        expr.for_each_child(|child| shape = shape.then(self.expr(child)));
        self.embedding.set(shape);
        if is_action {
            self.act(kind);
        }
        own
    }

    /// A word for an expression, and whether its place in the order matters.
    fn kind(&self, expr: &Expr) -> (&'static str, bool) {
        let is_stored = |it: &Expr| it.location == Some(Location::Storage);
        match &expr.kind {
            ExprKind::Assign { target, .. } | ExprKind::Delete(target) if is_stored(target) => ("write", true),
            ExprKind::Unary { op, operand, .. } if op.writes() && is_stored(operand) => ("write", true),
            ExprKind::Call(call) => match &call.callee {
                Callee::LowLevel { kind: LowLevel::DelegateCall | LowLevel::CallCode, .. } => ("delegate", true),
                Callee::LowLevel { kind: LowLevel::Send | LowLevel::Transfer, .. } => ("pay", true),
                Callee::LowLevel { .. } => ("call", true),
                Callee::External { function, .. } if !self.model[*function].is_read_only() => ("message", true),
                Callee::External { .. } | Callee::Getter { .. } => ("ask", true),
                Callee::Push(_) | Callee::Pop(_) => ("grow", true),
                Callee::Builtin(Builtin::Ecrecover) => ("recover", true),
                Callee::Builtin(Builtin::SelfDestruct) => ("destroy", true),
                Callee::Builtin(Builtin::BlockHash) => ("block hash", true),
                Callee::Builtin(Builtin::Keccak256) => ("hash", false),
                Callee::Opcode(name) => (name, false),
                Callee::Internal { .. } => ("inner", true),
                _ => ("other call", false),
            },
            ExprKind::Env(Env::TxOrigin) => ("origin", true),
            ExprKind::Env(Env::Timestamp | Env::BlockNumber) => ("time", true),
            ExprKind::Env(Env::MsgValue) => ("value", true),
            ExprKind::Env(Env::MsgSender) => ("sender", false),
            ExprKind::Env(_) => ("environment", false),
            ExprKind::Variable(id) => match self.model[*id].kind {
                VariableKind::State | VariableKind::Immutable if expr.ty.is_account() => ("stored account", false),
                VariableKind::State | VariableKind::Immutable => ("state", false),
                VariableKind::Constant => ("constant", false),
                VariableKind::Parameter if expr.ty.is_account() => ("given account", false),
                VariableKind::Parameter => ("parameter", false),
                _ => ("local", false),
            },
            ExprKind::Number(_) | ExprKind::Bool(_) | ExprKind::Bytes(_) => ("constant", false),
            ExprKind::Index { .. } | ExprKind::Field { .. } if is_stored(expr) => ("record", false),
            ExprKind::Binary { op, .. } if op.is_comparison() => ("compare", false),
            ExprKind::Binary { checked: false, .. } => ("wrapping", false),
            ExprKind::Binary { .. } => ("math", false),
            ExprKind::Property { .. } => ("property", false),
            _ => ("other", false),
        }
    }
}
