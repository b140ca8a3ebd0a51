//! Expressions and assignments.

use alloy_primitives::keccak256;
use salve_solidity::model::{
    BinaryOp, Env, Expr, ExprKind, Location, Property, Span, Type, U256, UnaryOp, VariableId, VariableKind,
};

use super::Runner;
use crate::analysis::{Effect, Operands, Operation, Taint, Term, TermId, Terms};

fn in_storage(expr: &Expr) -> bool {
    matches!(expr.location, Some(Location::Storage | Location::Transient))
}

/// What an assignment changes.
enum Target<'m> {
    Place(TermId),
    Other(&'m Expr),
}

impl<'m> Runner<'_, 'm> {
    pub(super) fn eval(&mut self, expr: &'m Expr) -> TermId {
        self.evaluated += 1;
        let value = self.compute(expr);
        if self.state.caller_alias == Some(value) { Terms::SENDER } else { value }
    }

    fn compute(&mut self, expr: &'m Expr) -> TermId {
        if let Some(place) = self.place(expr) {
            return if expr.ty.is_reference() { self.load(place) } else { self.read(place) };
        }
        match &expr.kind {
            ExprKind::Number(value) => self.terms.number(*value),
            ExprKind::Bool(value) => self.terms.number(U256::from(*value)),
            ExprKind::Bytes(bytes) if bytes.is_empty() => self.terms.list([]),
            ExprKind::Bytes(bytes) => self.terms.number(keccak256(bytes).into()),
            ExprKind::Variable(variable) => self.variable(*variable),
            ExprKind::Slot(variable) => self.slot_of(*variable),
            ExprKind::Env(env) => {
                let value = self.terms.intern(Term::Env(*env));
                if !matches!(env, Env::MsgSender | Env::This) {
                    self.record(Effect::Observe(value), expr.span);
                }
                value
            }
            ExprKind::Field { base, field } => {
                let base = self.eval(base);
                self.terms.field(base, *field)
            }
            ExprKind::Index { base, index } => {
                let (base, index) = (self.eval(base), self.eval(index));
                self.terms.element(base, index)
            }
            ExprKind::Property { base, property } => self.property(expr, base, *property),
            ExprKind::Slice { base, .. } => {
                let base = self.eval(base);
                self.terms.apply("slice", &[base])
            }
            ExprKind::Unary { op, operand, checked } => self.unary(expr, *op, operand, *checked),
            ExprKind::Binary { op, left, right, checked } => self.binary(expr, *op, left, right, *checked),
            ExprKind::Assign { target, op, value, checked } => {
                let mut value = self.eval(value);
                let target = self.target(target);
                if let Some(op) = op {
                    let old = self.current(&target);
                    value = self.operate(expr, *op, [old, value], *checked);
                }
                self.assign(target, value, expr.span);
                value
            }
            ExprKind::Delete(target) => {
                let target = self.target(target);
                self.assign(target, Terms::ZERO, expr.span);
                Terms::ZERO
            }
            ExprKind::Ternary { condition, then, otherwise } => {
                let test = self.eval(condition);
                let test = self.terms.truthy(test);
                let mut values = [None; 2];
                self.branch(test, condition.span, |runner, holds| {
                    values[usize::from(holds)] = Some(runner.eval(if holds { then } else { otherwise }));
                });
                match values {
                    [Some(otherwise), Some(then)] => self.terms.choice(test, then, otherwise),
                    [otherwise, then] => then.or(otherwise).unwrap_or(Terms::ZERO),
                }
            }
            ExprKind::Tuple(items) => {
                let items: Vec<_> =
                    items.iter().map(|it| it.as_ref().map_or(Terms::ZERO, |it| self.eval(it))).collect();
                self.terms.list(items)
            }
            ExprKind::Array(items) => {
                let items = self.eval_all(items);
                self.terms.list(items)
            }
            ExprKind::Convert(inner) => self.convert(expr, inner),
            ExprKind::Call(call) => self.call(expr, call),
            ExprKind::Function { function, .. } => match self.model.selector(*function) {
                Some(selector) => self.terms.number(U256::from_be_slice(&selector)),
                None => self.terms.unknown(Taint::NONE),
            },
            ExprKind::Signal(_) | ExprKind::Type => Terms::ZERO,
            ExprKind::Unknown { .. } => self.terms.unknown(Taint::OPAQUE),
        }
    }

    pub(super) fn eval_all(&mut self, exprs: &'m [Expr]) -> Operands {
        exprs.iter().map(|expr| self.eval(expr)).collect()
    }

    /// The place in storage that a state variable, or a part of anything in storage, names.
    fn place(&mut self, expr: &'m Expr) -> Option<TermId> {
        let place = match &expr.kind {
            ExprKind::Variable(variable) if self.model[*variable].kind == VariableKind::State => Term::State(*variable),
            ExprKind::Field { base, field } if in_storage(base) => Term::Field(self.pointee(base), *field),
            ExprKind::Index { base, index } if in_storage(base) && base.ty.is_reference() => {
                Term::Index(self.pointee(base), self.eval(index))
            }
            ExprKind::Property { base, property: Property::Length } if in_storage(base) && base.ty.is_reference() => {
                Term::Length(self.pointee(base))
            }
            _ => return None,
        };
        Some(self.terms.intern(place))
    }

    /// The place that a reference to storage points at; the first, if it can point at several.
    pub(super) fn pointee(&mut self, reference: &'m Expr) -> TermId {
        if let Some(place) = self.place(reference) {
            return place;
        }
        let value = self.eval(reference);
        let known = self.terms.alternatives(value).into_iter().find_map(|it| self.terms.place_of(it));
        known.unwrap_or_else(|| self.terms.intern(Term::Slot(value)))
    }

    fn variable(&mut self, id: VariableId) -> TermId {
        let variable = &self.model[id];
        match variable.kind {
            VariableKind::Immutable => self.terms.intern(Term::Immutable(id)),
            VariableKind::Constant => {
                if let Some(&value) = self.constants.get(&id) {
                    return value;
                }
                // Entered first, so that a constant that is defined by itself ends the recursion.
                let opaque = self.terms.intern(Term::Immutable(id));
                self.constants.insert(id, opaque);
                let value = variable.initializer.as_ref().map_or(opaque, |initializer| self.folded(initializer));
                self.constants.insert(id, value);
                value
            }
            _ => self.state.get(id).unwrap_or(Terms::ZERO),
        }
    }

    fn folded(&mut self, expr: &'m Expr) -> TermId {
        match self.model.constant(expr) {
            Some(value) => self.terms.number(value),
            None => self.eval(expr),
        }
    }

    fn slot_of(&mut self, variable: VariableId) -> TermId {
        let place = match self.state.get(variable) {
            Some(pointer) => self.terms.place_of(pointer).unwrap_or(pointer),
            None => self.terms.intern(Term::State(variable)),
        };
        match self.terms[place] {
            Term::Slot(slot) => slot,
            _ => self.terms.apply("slot", &[place]),
        }
    }

    /// The place at a slot that assembly names.
    pub(super) fn place_at(&mut self, slot: TermId) -> TermId {
        match &self.terms[slot] {
            Term::Apply("slot", place) => match self.terms[place[0]] {
                // A dynamic array's own slot holds its length.
                Term::State(it) if matches!(self.model[it].ty, Type::Array(_, None)) => {
                    self.terms.intern(Term::Length(place[0]))
                }
                _ => place[0],
            },
            _ => self.terms.intern(Term::Slot(slot)),
        }
    }

    fn property(&mut self, expr: &'m Expr, base: &'m Expr, property: Property) -> TermId {
        if matches!(property, Property::Selector | Property::Min | Property::Max | Property::InterfaceId)
            && let Some(value) = self.model.constant(expr)
        {
            return self.terms.number(value);
        }
        let base = self.eval(base);
        match property {
            Property::Length => match &self.terms[base] {
                Term::Apply("code", account) => self.terms.intern(Term::Apply("extcodesize", account.clone())),
                Term::List(items) if items.is_empty() => Terms::ZERO,
                _ => self.terms.length(base),
            },
            Property::Balance => self.balance(base),
            Property::Code => self.terms.apply("code", &[base]),
            Property::CodeHash => self.terms.apply("extcodehash", &[base]),
            _ => self.terms.apply("property", &[base]),
        }
    }

    pub(super) fn balance(&mut self, account: TermId) -> TermId {
        if account != Terms::THIS {
            return self.terms.apply("balance", &[account]);
        }
        // Each reading is a value of its own: a call between two of them may change it.
        let reading = self.terms.unknown(Taint::NONE);
        self.terms.apply("selfbalance", &[reading])
    }

    fn convert(&mut self, expr: &'m Expr, inner: &'m Expr) -> TermId {
        if matches!(expr.ty, Type::FixedBytes(4))
            && let Some(selector) = self.model.constant(expr)
        {
            return self.terms.number(selector);
        }
        let value = self.eval(inner);
        let lossy = match (&inner.ty, &expr.ty) {
            (Type::Uint(from), Type::Uint(to)) | (Type::Int(from), Type::Int(to)) => to < from,
            (Type::Uint(from), Type::Int(to)) => to <= from,
            (Type::Int(_), Type::Uint(_)) => true,
            _ => false,
        };
        if lossy && self.terms.constant(value).is_none() {
            self.record(Effect::Narrow { value, from: &inner.ty, to: &expr.ty }, expr.span);
        }
        value
    }

    fn unary(&mut self, expr: &'m Expr, op: UnaryOp, operand: &'m Expr, checked: bool) -> TermId {
        if op.writes() {
            let target = self.target(operand);
            let old = self.current(&target);
            let step = if matches!(op, UnaryOp::PreInc | UnaryOp::PostInc) { BinaryOp::Add } else { BinaryOp::Sub };
            let new = self.operate(expr, step, [old, Terms::ONE], checked);
            self.assign(target, new, expr.span);
            return if matches!(op, UnaryOp::PreInc | UnaryOp::PreDec) { new } else { old };
        }
        let value = self.eval(operand);
        match op {
            UnaryOp::Not => self.terms.negate(value),
            UnaryOp::Neg => self.terms.binary(BinaryOp::Sub, Terms::ZERO, value, true),
            _ => self.complement(value),
        }
    }

    pub(super) fn complement(&mut self, value: TermId) -> TermId {
        let ones = self.terms.number(U256::MAX);
        self.terms.binary(BinaryOp::BitXor, value, ones, false)
    }

    fn binary(&mut self, expr: &'m Expr, op: BinaryOp, left: &'m Expr, right: &'m Expr, checked: bool) -> TermId {
        let (a, mut b) = (self.eval(left), self.eval(right));
        if !op.is_comparison() {
            return self.operate(expr, op, [a, b], checked);
        }
        if a == b && left.ty.is_integer() && self.terms.constant(a).is_none() {
            // Conversions leave no trace, so `uint128(x) == x` would always hold.
            b = self.terms.apply("narrowed", &[a]);
        }
        self.terms.binary(op, a, b, matches!(left.ty, Type::Int(_)) || matches!(right.ty, Type::Int(_)))
    }

    fn operate(&mut self, expr: &'m Expr, op: BinaryOp, [left, right]: [TermId; 2], checked: bool) -> TermId {
        let result = self.terms.binary(op, left, right, false);
        let is_arithmetic = matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div | BinaryOp::Rem);
        if is_arithmetic && self.terms.constant(result).is_none() {
            self.record(Effect::Math(Operation { op, left, right, result, checked, expr }), expr.span);
            if checked && op == BinaryOp::Sub && matches!(expr.ty, Type::Uint(_)) {
                let fits = self.terms.binary(BinaryOp::Ge, left, right, false);
                self.assume(fits, false);
            }
        }
        result
    }

    fn target(&mut self, expr: &'m Expr) -> Target<'m> {
        self.place(expr).map_or(Target::Other(expr), Target::Place)
    }

    fn current(&mut self, target: &Target<'m>) -> TermId {
        match *target {
            Target::Place(place) => self.read(place),
            Target::Other(expr) => self.eval(expr),
        }
    }

    fn assign(&mut self, target: Target<'m>, value: TermId, span: Span) {
        let expr = match target {
            Target::Place(place) => return self.write(place, value, span),
            Target::Other(expr) => expr,
        };
        match &expr.kind {
            ExprKind::Variable(variable) if self.model[*variable].kind == VariableKind::Immutable => {
                let place = self.terms.intern(Term::State(*variable));
                self.write(place, value, span);
            }
            ExprKind::Variable(variable) => self.bind(*variable, value),
            ExprKind::Slot(variable) => {
                let place = self.place_at(value);
                let pointer = self.load(place);
                self.state.set(*variable, pointer);
            }
            ExprKind::Tuple(parts) => {
                for (position, part) in parts.iter().enumerate() {
                    let Some(part) = part else { continue };
                    let (target, item) = (self.target(part), self.terms.item(value, position));
                    self.assign(target, item, span);
                }
            }
            ExprKind::Field { base, field } => {
                let (old, Type::Struct(id)) = (self.eval(base), &base.ty) else { return };
                let fields = self.model[*id].fields.iter();
                let fields = fields.map(|&it| (it, if it == *field { value } else { self.terms.field(old, it) }));
                let record = Term::Record(fields.collect());
                let new = self.terms.intern(record);
                self.assign(Target::Other(base), new, span);
            }
            ExprKind::Index { base, .. } | ExprKind::Property { base, .. } => {
                let old = self.eval(base);
                let new = self.terms.apply("with", &[old, value]);
                self.assign(Target::Other(base), new, span);
            }
            _ => {}
        }
    }
}
