//! Expressions, with their types.

use std::sync::Arc;

use solar_parse::ast::{self, BinOpKind, ExprKind as Source, IndexKind, LitKind, UnOpKind};

use super::{
    Reader,
    names::{Attached, Symbol},
};
use crate::model::*;

/// An expression without its span.
pub(super) type Typed = (ExprKind, Type, Option<Location>);

pub(super) fn on_stack(kind: ExprKind, ty: Type) -> Typed {
    (kind, ty, None)
}

pub(super) fn unknown(base: Option<Expr>) -> Typed {
    let location = base.as_ref().and_then(|base| base.location);
    (ExprKind::Unknown { base: base.map(Box::new) }, Type::Unknown, location)
}

/// A fresh value: in memory if its type has a location at all.
fn fresh(kind: ExprKind, ty: Type) -> Typed {
    let location = ty.is_reference().then_some(Location::Memory);
    (kind, ty, location)
}

impl Reader<'_> {
    pub(super) fn expr(&mut self, source: &ast::Expr<'_>) -> Expr {
        let typed = self.nested(source.span, |this| this.typed(source.peel_parens()));
        self.placed(typed.unwrap_or_else(|| unknown(None)), source.span)
    }

    pub(super) fn placed(&self, (kind, ty, location): Typed, span: ast::Span) -> Expr {
        Expr { kind, ty, location, span: self.span(span) }
    }

    fn boxed(&mut self, source: &ast::Expr<'_>) -> Box<Expr> {
        Box::new(self.expr(source))
    }

    fn typed(&mut self, source: &ast::Expr<'_>) -> Typed {
        match &source.kind {
            Source::Lit(literal, _) => literal_value(literal),
            Source::Ident(ident) => self.identifier(self.name(*ident)),
            Source::Member(base, member) => self.member(source, base, self.name(*member)),
            Source::Index(base, index) => self.index(base, index),
            Source::Call(callee, args) => self.call(callee, args),
            Source::Payable(args) => self.conversion(Type::Address, args),
            Source::Unary(op, operand) => self.unary(*op, operand),
            Source::Binary(left, op, right) => self.binary(left, *op, right),
            Source::Assign(target, op, value) => {
                let (value, target) = (self.boxed(value), self.boxed(target));
                let (ty, op) = (target.ty.clone(), op.map(|op| binary_op(op.kind)));
                let location = target.location.filter(|_| ty.is_reference());
                (ExprKind::Assign { target, op, value, checked: self.checked }, ty, location)
            }
            Source::Delete(target) => on_stack(ExprKind::Delete(self.boxed(target)), Type::nothing()),
            Source::Ternary(condition, then, otherwise) => {
                let (condition, then, otherwise) = (self.boxed(condition), self.boxed(then), self.boxed(otherwise));
                let ty = self.wider(self.settled_type(&then), self.settled_type(&otherwise));
                let location = if then.location == otherwise.location { then.location } else { Some(Location::Memory) };
                let location = location.filter(|_| ty.is_reference());
                (ExprKind::Ternary { condition, then, otherwise }, ty, location)
            }
            Source::Tuple(items) => {
                let items: Vec<_> = items.iter().map(|item| item.as_ref().unspan().map(|it| self.expr(it))).collect();
                let types =
                    items.iter().map(|item| item.as_ref().map(|it| it.ty.clone()).unwrap_or_default()).collect();
                on_stack(ExprKind::Tuple(items), Type::Tuple(types))
            }
            Source::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| self.expr(item)).collect();
                let element = items.iter().map(|item| self.settled_type(item)).reduce(|a, b| self.wider(a, b));
                let ty = Type::Array(Arc::new(element.unwrap_or_default()), Some(items.len() as u64));
                fresh(ExprKind::Array(items), ty)
            }
            Source::Type(ty) | Source::TypeCall(ty) => on_stack(ExprKind::Type, self.ty(ty)),
            Source::CallOptions(callee, _) => unknown(Some(self.expr(callee))),
            Source::New(_) | Source::Err(_) => unknown(None),
        }
    }

    fn identifier(&self, name: &str) -> Typed {
        match (self.lookup(name).first(), name, self.contract) {
            (Some(&symbol), ..) => self.symbol(symbol),
            (None, "this", Some(contract)) => on_stack(ExprKind::Env(Env::This), Type::Contract(contract)),
            (None, "now", _) => on_stack(ExprKind::Env(Env::Timestamp), Type::UINT256),
            _ => unknown(None),
        }
    }

    /// A declaration that is named as a value.
    pub(super) fn symbol(&self, symbol: Symbol) -> Typed {
        match symbol {
            Symbol::Variable(id) => (ExprKind::Variable(id), self.model[id].ty.clone(), self.model[id].location),
            Symbol::Function(function) => self.function_value(None, function),
            Symbol::Signal(id) => on_stack(ExprKind::Signal(id), Type::Unknown),
            _ => symbol.as_type().map_or_else(|| unknown(None), |ty| on_stack(ExprKind::Type, ty)),
        }
    }

    pub(super) fn function_value(&self, receiver: Option<Expr>, function: FunctionId) -> Typed {
        let types = |variables: &[VariableId]| variables.iter().map(|&id| self.model[id].ty.clone()).collect();
        let declared = &self.model[function];
        let ty = FunctionType {
            parameters: types(&declared.parameters),
            returns: types(&declared.returns),
            is_external: receiver.is_some(),
            mutability: declared.mutability,
        };
        on_stack(ExprKind::Function { receiver: receiver.map(Box::new), function }, Type::Function(Arc::new(ty)))
    }

    fn index(&mut self, base: &ast::Expr<'_>, index: &IndexKind<'_>) -> Typed {
        let base = self.boxed(base);
        let location = base.location;
        match index {
            IndexKind::Index(length) if matches!(base.kind, ExprKind::Type) => {
                on_stack(ExprKind::Type, self.array_of(base.ty, length.as_deref()))
            }
            IndexKind::Index(None) => unknown(Some(*base)),
            IndexKind::Index(Some(index)) => {
                let ty = base.ty.element();
                (ExprKind::Index { base, index: self.boxed(index) }, ty, location)
            }
            IndexKind::Range(start, end) => {
                let ty = base.ty.clone();
                let [start, end] = [start, end].map(|bound| bound.as_ref().map(|bound| self.boxed(bound)));
                (ExprKind::Slice { base, start, end }, ty, location)
            }
        }
    }

    fn unary(&mut self, op: ast::UnOp, operand: &ast::Expr<'_>) -> Typed {
        let operand = self.expr(operand);
        if let Some(function) = self.operator(&operand.ty, op.kind.to_str(), 1) {
            return self.operator_call(function, vec![operand], op.span);
        }
        let op = match op.kind {
            UnOpKind::Not => UnaryOp::Not,
            UnOpKind::Neg => UnaryOp::Neg,
            UnOpKind::BitNot => UnaryOp::BitNot,
            UnOpKind::PreInc => UnaryOp::PreInc,
            UnOpKind::PreDec => UnaryOp::PreDec,
            UnOpKind::PostInc => UnaryOp::PostInc,
            UnOpKind::PostDec => UnaryOp::PostDec,
        };
        let ty = if op == UnaryOp::Not { Type::Bool } else { operand.ty.clone() };
        on_stack(ExprKind::Unary { op, operand: Box::new(operand), checked: self.checked }, ty)
    }

    fn binary(&mut self, left: &ast::Expr<'_>, written: ast::BinOp, right: &ast::Expr<'_>) -> Typed {
        let (left, right) = (self.boxed(left), self.boxed(right));
        if let Some(function) = self.operator(&left.ty, written.kind.to_str(), 2) {
            return self.operator_call(function, vec![*left, *right], written.span);
        }
        let op = binary_op(written.kind);
        let ty = match op {
            _ if op.is_comparison() => Type::Bool,
            BinaryOp::And | BinaryOp::Or => Type::Bool,
            _ if left.ty == right.ty => left.ty.clone(),
            // Before 0.7, `10 ** decimals` was computed in the width of `decimals`.
            BinaryOp::Pow if self.before(7) && left.ty == Type::Number => self.common_type(&left, &right),
            BinaryOp::Pow | BinaryOp::Shl | BinaryOp::Shr if left.ty == Type::Number => Type::UINT256,
            BinaryOp::Pow | BinaryOp::Shl | BinaryOp::Shr => left.ty.clone(),
            _ => self.common_type(&left, &right),
        };
        on_stack(ExprKind::Binary { op, left, right, checked: self.checked }, ty)
    }

    fn common_type(&self, left: &Expr, right: &Expr) -> Type {
        match (&left.ty, &right.ty) {
            (Type::Number, other) if self.accepts(other, left) => other.clone(),
            (other, Type::Number) if self.accepts(other, right) => other.clone(),
            _ => self.wider(self.settled_type(left), self.settled_type(right)),
        }
    }

    fn wider(&self, a: Type, b: Type) -> Type {
        if b != Type::Unknown && self.converts(&a, &b) { b } else { a }
    }

    fn operator(&self, operand: &Type, written: &str, operands: usize) -> Option<FunctionId> {
        let Type::Value(_) = operand else { return None };
        self.attached_to(operand).find_map(|attached| match *attached {
            Attached::Operator(operator, function) => {
                (operator.to_str() == written && self.model[function].parameters.len() == operands).then_some(function)
            }
            _ => None,
        })
    }

    fn operator_call(&self, function: FunctionId, args: Vec<Expr>, operator: ast::Span) -> Typed {
        let call = Call::plain(Callee::Internal { function, dispatch: Dispatch::Static }, args, self.span(operator));
        on_stack(ExprKind::Call(Box::new(call)), self.type_of_all(&self.model[function].returns).0)
    }
}

pub(super) fn literal_value(literal: &ast::Lit<'_>) -> Typed {
    match &literal.kind {
        LitKind::Number(value) => on_stack(ExprKind::Number(*value), Type::Number),
        LitKind::Address(address) => on_stack(ExprKind::Number(U256::from_be_slice(address.as_slice())), Type::Address),
        LitKind::Bool(value) => on_stack(ExprKind::Bool(*value), Type::Bool),
        LitKind::Str(_, bytes, _) => on_stack(ExprKind::Bytes(bytes.as_byte_str().to_vec()), Type::String),
        LitKind::Rational(ratio) if ratio.is_integer() => on_stack(ExprKind::Number(*ratio.numer()), Type::Number),
        LitKind::Rational(_) => on_stack(ExprKind::Unknown { base: None }, Type::Number),
        LitKind::Err(_) => unknown(None),
    }
}

fn binary_op(kind: BinOpKind) -> BinaryOp {
    match kind {
        BinOpKind::Lt => BinaryOp::Lt,
        BinOpKind::Le => BinaryOp::Le,
        BinOpKind::Gt => BinaryOp::Gt,
        BinOpKind::Ge => BinaryOp::Ge,
        BinOpKind::Eq => BinaryOp::Eq,
        BinOpKind::Ne => BinaryOp::Ne,
        BinOpKind::Or => BinaryOp::Or,
        BinOpKind::And => BinaryOp::And,
        BinOpKind::Shr | BinOpKind::Sar => BinaryOp::Shr,
        BinOpKind::Shl => BinaryOp::Shl,
        BinOpKind::BitAnd => BinaryOp::BitAnd,
        BinOpKind::BitOr => BinaryOp::BitOr,
        BinOpKind::BitXor => BinaryOp::BitXor,
        BinOpKind::Add => BinaryOp::Add,
        BinOpKind::Sub => BinaryOp::Sub,
        BinOpKind::Pow => BinaryOp::Pow,
        BinOpKind::Mul => BinaryOp::Mul,
        BinOpKind::Div => BinaryOp::Div,
        BinOpKind::Rem => BinaryOp::Rem,
    }
}
