//! Inline assembly, into the same statements and expressions as Solidity.

use solar_parse::ast::{self, yul};

use super::{
    Reader,
    expr::{Typed, literal_value, on_stack, unknown},
    names::Symbol,
};
use crate::model::*;

/// The builtins without another form in the model, by their number of operands.
const OPCODES: [&str; 8] = [
    "stop invalid msize pc codesize calldatasize returndatasize selfbalance",
    "iszero not clz pop mload sload tload calldataload balance extcodesize extcodehash jump",
    "add sub mul div sdiv mod smod exp signextend lt gt slt sgt eq and or xor byte shl shr sar keccak256 \
     mstore mstore8 sstore tstore return revert log0 jumpi",
    "addmod mulmod calldatacopy codecopy returndatacopy mcopy create log1",
    "extcodecopy create2 log2",
    "log3",
    "delegatecall staticcall log4",
    "call callcode",
];

static ARITIES: std::sync::LazyLock<rustc_hash::FxHashMap<&str, usize>> = std::sync::LazyLock::new(|| {
    let names = |(operands, names): (usize, &&'static str)| names.split_whitespace().map(move |name| (name, operands));
    OPCODES.iter().enumerate().flat_map(names).collect()
});

impl Reader<'_> {
    pub(super) fn yul_block(&mut self, source: &yul::Block<'_>) -> Block {
        let mark = self.locals.mark();
        let block = self.open_block(source);
        self.locals.restore(mark);
        block
    }

    /// A block whose names stay in scope, as those of a `for` loop's first block do.
    fn open_block(&mut self, source: &yul::Block<'_>) -> Block {
        let definitions = source.stmts.iter().filter_map(|stmt| match &stmt.kind {
            yul::StmtKind::FunctionDef(function) => Some((function, stmt.span)),
            _ => None,
        });
        // A function is visible in its whole block, before its definition too.
        let declared: Vec<_> =
            definitions.map(|(function, span)| (self.declare_yul(function, span), function)).collect();
        for (id, function) in declared {
            self.nested(function.body.span, |this| this.define_yul(id, function));
        }
        let stmts = source.stmts.iter().filter_map(|stmt| {
            let kind = self.nested(stmt.span, |this| this.yul_stmt(stmt))??;
            Some(Stmt { kind, span: self.span(stmt.span) })
        });
        Block { stmts: stmts.collect(), span: self.span(source.span) }
    }

    fn declare_yul(&mut self, source: &yul::Function<'_>, whole: ast::Span) -> FunctionId {
        let (id, span, name) =
            (FunctionId(self.model.functions.len() as u32), self.span(whole), self.span(source.name.span));
        self.model.functions.push(Function {
            id,
            name: self.name(source.name).into(),
            kind: FunctionKind::Yul,
            contract: self.contract,
            visibility: Visibility::Private,
            mutability: self.function.map_or(Mutability::NonPayable, |outer| self.model[outer].mutability),
            is_virtual: false,
            parameters: Vec::new(),
            returns: Vec::new(),
            invocations: Vec::new(),
            body: None,
            span,
            header: Header {
                span: span.to(name),
                name,
                parameters: Span { start: name.end, ..name },
                visibility: None,
                mutability: None,
                attributes_end: name.end,
            },
            docs: None,
        });
        self.locals.declare(self.name(source.name), Symbol::Function(id));
        id
    }

    fn define_yul(&mut self, id: FunctionId, source: &yul::Function<'_>) {
        let (mark, outer) = (self.locals.mark(), self.function.replace(id));
        let parameters = source.parameters.iter().map(|&name| self.word(name, VariableKind::Parameter)).collect();
        let returns = source.returns.iter().map(|&name| self.word(name, VariableKind::Return)).collect();
        let body = self.yul_block(&source.body);
        let function = &mut self.model.functions[id.index()];
        (function.parameters, function.returns, function.body) = (parameters, returns, Some(body));
        self.locals.restore(mark);
        self.function = outer;
    }

    fn word(&mut self, name: ast::Ident, kind: VariableKind) -> VariableId {
        let id = self.variable(self.name(name), kind, name.span, name.span.shrink_to_lo());
        self.model.variables[id.index()].ty = Type::UINT256;
        self.locals.declare(self.name(name), Symbol::Variable(id));
        id
    }

    fn yul_stmt(&mut self, source: &yul::Stmt<'_>) -> Option<StmtKind> {
        let as_stmt = |block: Block| Stmt { span: block.span, kind: StmtKind::Block(block) };
        Some(match &source.kind {
            yul::StmtKind::FunctionDef(_) => return None,
            yul::StmtKind::Block(block) => StmtKind::Block(self.yul_block(block)),
            yul::StmtKind::VarDecl(names, value) => {
                let value = value.as_ref().map(|value| self.yul_expr(value));
                let variables = names.iter().map(|&name| Some(self.word(name, VariableKind::Local))).collect();
                StmtKind::Declare { variables, value }
            }
            yul::StmtKind::AssignSingle(path, value) => {
                self.yul_assignment(self.placed(self.yul_path(path), path.span()), value, source.span)
            }
            yul::StmtKind::AssignMulti(paths, value) => {
                let targets = paths.iter().map(|path| Some(self.placed(self.yul_path(path), path.span()))).collect();
                let ty = Type::of_all(vec![Type::UINT256; paths.len()]);
                let span = ast::Span::join_first_last(paths.iter().map(|path| path.span()));
                self.yul_assignment(self.placed(on_stack(ExprKind::Tuple(targets), ty), span), value, source.span)
            }
            yul::StmtKind::Expr(expr) => match self.yul_expr(expr) {
                Expr { kind: ExprKind::Call(call), .. }
                    if matches!(call.callee, Callee::Opcode("revert" | "invalid")) =>
                {
                    StmtKind::Revert { error: None, args: call.args }
                }
                expr => StmtKind::Expr(expr),
            },
            yul::StmtKind::If(condition, then) => StmtKind::If {
                condition: self.yul_expr(condition),
                then: Box::new(as_stmt(self.yul_block(then))),
                otherwise: None,
            },
            yul::StmtKind::For(it) => {
                let mark = self.locals.mark();
                let lowered = Loop {
                    init: Some(as_stmt(self.open_block(&it.init))),
                    condition: Some(self.yul_expr(&it.cond)),
                    step: Some(as_stmt(self.yul_block(&it.step))),
                    body: as_stmt(self.yul_block(&it.body)),
                    body_first: false,
                };
                self.locals.restore(mark);
                StmtKind::Loop(Box::new(lowered))
            }
            yul::StmtKind::Switch(switch) => StmtKind::Switch {
                value: self.yul_expr(&switch.selector),
                cases: (switch.cases.iter())
                    .map(|case| (case.constant.as_ref().map(literal_word), self.yul_block(&case.body)))
                    .collect(),
            },
            yul::StmtKind::Leave => StmtKind::Return(None),
            yul::StmtKind::Break => StmtKind::Break,
            yul::StmtKind::Continue => StmtKind::Continue,
        })
    }

    fn yul_assignment(&mut self, target: Expr, value: &yul::Expr<'_>, span: ast::Span) -> StmtKind {
        let (ty, value) = (target.ty.clone(), Box::new(self.yul_expr(value)));
        let assign = ExprKind::Assign { target: Box::new(target), op: None, value, checked: false };
        StmtKind::Expr(self.placed(on_stack(assign, ty), span))
    }

    fn yul_expr(&mut self, source: &yul::Expr<'_>) -> Expr {
        let typed = self.nested(source.span, |this| match &source.kind {
            yul::ExprKind::Lit(literal) => on_stack(ExprKind::Number(literal_word(literal)), Type::UINT256),
            yul::ExprKind::Path(path) => this.yul_path(path),
            yul::ExprKind::Call(call) => {
                let args = call.arguments.iter().map(|arg| this.yul_expr(arg)).collect();
                this.yul_call(call.name, args)
            }
        });
        self.placed(typed.unwrap_or_else(|| unknown(None)), source.span)
    }

    fn yul_path(&self, path: &ast::PathSlice) -> Typed {
        let variable = |name| match self.lookup(name).first() {
            Some(&Symbol::Variable(id)) => Some(id),
            _ => None,
        };
        let name = self.name(*path.first());
        let suffix = path.segments().get(1).map(|&suffix| self.name(suffix));
        // Before 0.7, `x.slot` was written `x_slot`.
        let old_style = || name.rsplit_once('_').and_then(|(name, suffix)| Some((variable(name)?, Some(suffix))));
        let Some((id, suffix)) = variable(name).map(|id| (id, suffix)).or_else(old_style) else {
            // Before 0.6, a builtin without operands needed no parentheses.
            return self.yul_call(*path.first(), Vec::new());
        };
        let property = match suffix {
            None => return self.symbol(Symbol::Variable(id)),
            Some("slot") => return on_stack(ExprKind::Slot(id), Type::UINT256),
            Some("length") => Property::Length,
            Some("selector") => Property::Selector,
            Some("address") => Property::Address,
            Some(_) => Property::Offset,
        };
        let base = Box::new(self.placed(self.symbol(Symbol::Variable(id)), path.first().span));
        on_stack(ExprKind::Property { base, property }, Type::UINT256)
    }

    fn yul_call(&self, ident: ast::Ident, args: Vec<Expr>) -> Typed {
        let name = self.name(ident);
        let callee = match (self.locals.get(name), name, args.len()) {
            (Some(Symbol::Function(function)), ..) => Callee::Internal { function, dispatch: Dispatch::Static },
            (_, _, 0) if let Some(env) = environment(name) => return on_stack(ExprKind::Env(env), Type::UINT256),
            (_, "blockhash", 1) => Callee::Builtin(Builtin::BlockHash),
            (_, "blobhash", 1) => Callee::Builtin(Builtin::BlobHash),
            (_, "selfdestruct" | "suicide", 1) => Callee::Builtin(Builtin::SelfDestruct),
            (_, "sha3", 2) => Callee::Opcode("keccak256"),
            (_, _, operands) => match ARITIES.get_key_value(name) {
                Some((&opcode, &arity)) if arity == operands => Callee::Opcode(opcode),
                _ => Callee::Unknown { receiver: None },
            },
        };
        on_stack(ExprKind::Call(Box::new(Call::plain(callee, args, self.span(ident.span)))), Type::UINT256)
    }
}

fn literal_word(literal: &ast::Lit<'_>) -> U256 {
    match literal_value(literal).0 {
        ExprKind::Number(value) => value,
        ExprKind::Bool(value) => U256::from(value),
        ExprKind::Bytes(mut bytes) => {
            bytes.resize(32, 0);
            U256::from_be_slice(&bytes)
        }
        _ => U256::ZERO,
    }
}

fn environment(name: &str) -> Option<Env> {
    Some(match name {
        "caller" => Env::MsgSender,
        "callvalue" => Env::MsgValue,
        "origin" => Env::TxOrigin,
        "gasprice" => Env::TxGasPrice,
        "timestamp" => Env::Timestamp,
        "number" => Env::BlockNumber,
        "coinbase" => Env::Coinbase,
        "difficulty" | "prevrandao" => Env::PrevRandao,
        "gaslimit" => Env::GasLimit,
        "basefee" => Env::BaseFee,
        "blobbasefee" => Env::BlobBaseFee,
        "chainid" => Env::ChainId,
        "gas" => Env::GasLeft,
        "address" => Env::This,
        _ => return None,
    })
}
