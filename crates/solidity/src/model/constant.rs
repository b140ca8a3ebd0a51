//! The values of constant expressions.

use alloy_primitives::{Signed, aliases::U512, keccak256};

use super::{
    BinaryOp, Builtin, Call, Callee, Expr, ExprKind, Model, Property, SignalKind, Type, U256, UnaryOp, VariableKind,
    abi::selector_of,
};

/// Wide enough for `2**256 / 3` to be exact, as it is in Solidity.
pub(super) type Exact = Signed<512, 8>;

/// Constants may name each other in a cycle, or so that the work doubles at each step.
const MAX_STEPS: u32 = 2_000;
const MAX_DEPTH: u32 = 100;

impl Model {
    /// The value of a constant expression as an EVM word: literals, constants, arithmetic, conversions,
    /// `type(T).max`, selectors, and `keccak256` of constant data (so ERC-7201 and ERC-1967 slots).
    /// Negative numbers are in two's complement, and `bytesN` values are right-aligned, as `uintN(x)` would be.
    pub fn constant(&self, expr: &Expr) -> Option<U256> {
        self.exact(expr).map(word)
    }

    pub(super) fn exact(&self, expr: &Expr) -> Option<Exact> {
        Evaluator { model: self, steps: 0, depth: 0 }.value(expr)
    }
}

/// The storage slot of an ERC-7201 namespace.
pub fn namespace_slot(id: &[u8]) -> U256 {
    let seed = U256::from_be_bytes(keccak256(id).0).wrapping_sub(U256::ONE);
    U256::from_be_bytes(keccak256(seed.to_be_bytes::<32>()).0) & !U256::from(0xff)
}

fn word(value: Exact) -> U256 {
    value.into_raw().wrapping_to()
}

fn unsigned(value: U256) -> Exact {
    Exact::from_raw(U512::from(value))
}

fn from_bytes(bytes: &[u8]) -> Option<Exact> {
    U256::try_from_be_slice(bytes).map(unsigned)
}

struct Evaluator<'a> {
    model: &'a Model,
    steps: u32,
    depth: u32,
}

impl<'a> Evaluator<'a> {
    fn step<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        (self.steps, self.depth) = (self.steps + 1, self.depth + 1);
        let result = if self.steps <= MAX_STEPS && self.depth <= MAX_DEPTH { work(self) } else { None };
        self.depth -= 1;
        result
    }

    fn value(&mut self, expr: &Expr) -> Option<Exact> {
        self.step(|this| {
            let value = match &expr.kind {
                ExprKind::Number(value) => unsigned(*value),
                ExprKind::Bool(value) => unsigned(U256::from(*value)),
                ExprKind::Variable(_) => this.converted(this.definition(expr)?, &expr.ty)?,
                ExprKind::Convert(inner) => this.converted(inner, &expr.ty)?,
                ExprKind::Unary { op, operand, .. } => match op {
                    UnaryOp::Neg => this.value(operand)?.checked_neg()?,
                    UnaryOp::BitNot => !this.value(operand)?,
                    UnaryOp::Not => unsigned(U256::from(this.value(operand)?.is_zero())),
                    _ => return None,
                },
                ExprKind::Binary { op, left, right, .. } => {
                    binary(*op, this.value(left)?, this.value(right)?, expr.ty == Type::Number)?
                }
                ExprKind::Ternary { condition, then, otherwise } => {
                    let holds = !this.value(condition)?.is_zero();
                    this.value(if holds { then } else { otherwise })?
                }
                ExprKind::Property { base, property } => this.property(base, *property)?,
                ExprKind::Call(call) => match call.callee {
                    Callee::Builtin(Builtin::Keccak256) => from_bytes(keccak256(this.packed(call)?).as_slice())?,
                    Callee::Builtin(Builtin::Erc7201) => unsigned(namespace_slot(&this.packed(call)?)),
                    _ => return None,
                },
                _ => return None,
            };
            Some(this.wrapped(value, &expr.ty))
        })
    }

    fn definition(&self, expr: &Expr) -> Option<&'a Expr> {
        let variable = &self.model[expr.as_variable()?];
        variable.initializer.as_ref().filter(|_| variable.kind == VariableKind::Constant)
    }

    /// Between sizes of `bytesN`, and from a string, the left end stays.
    fn converted(&mut self, value: &Expr, target: &Type) -> Option<Exact> {
        match (target, &value.ty) {
            (Type::FixedBytes(size), Type::FixedBytes(_) | Type::String | Type::Bytes) => {
                let mut bytes = self.bytes(value)?;
                bytes.resize(usize::from(*size), 0);
                from_bytes(&bytes)
            }
            _ => self.value(value),
        }
    }

    fn wrapped(&self, value: Exact, ty: &Type) -> Exact {
        let Some(bits) = self.width(ty) else { return value };
        let shifted = value.into_raw() << (512 - bits);
        if matches!(ty, Type::Int(_)) {
            Exact::from_raw(shifted).asr(512 - bits)
        } else {
            Exact::from_raw(shifted >> (512 - bits))
        }
    }

    fn width(&self, ty: &Type) -> Option<usize> {
        match ty {
            Type::Uint(bits) | Type::Int(bits) => Some(usize::from(*bits)),
            Type::FixedBytes(size) => Some(usize::from(*size) * 8),
            Type::Address | Type::Contract(_) => Some(160),
            Type::Bool | Type::Enum(_) => Some(8),
            _ => None,
        }
    }

    fn property(&mut self, base: &Expr, property: Property) -> Option<Exact> {
        let model = self.model;
        let power = |bits: u16| Exact::ONE << usize::from(bits);
        match (property, &base.kind, &base.ty) {
            (Property::Max, _, Type::Uint(bits)) => Some(power(*bits) - Exact::ONE),
            (Property::Max, _, Type::Int(bits)) => Some(power(bits - 1) - Exact::ONE),
            (Property::Max, _, Type::Enum(id)) => Some(unsigned(U256::from(model[*id].members.len())) - Exact::ONE),
            (Property::Min, _, Type::Int(bits)) => Some(-power(bits - 1)),
            (Property::Min, ..) => Some(Exact::ZERO),
            (Property::Length, _, Type::Array(_, Some(length @ 1..))) => Some(unsigned(U256::from(*length))),
            (Property::Selector, ExprKind::Function { function, .. }, _) => from_bytes(&model.selector(*function)?),
            (Property::Selector, ExprKind::Signal(id), _) if model[*id].kind == SignalKind::Error => {
                from_bytes(&selector_of(&model.signature_of(&model[*id].name, &model[*id].parameters)))
            }
            (Property::InterfaceId, _, Type::Contract(id)) => {
                let selectors = model[*id].functions.iter().filter_map(|&function| model.selector(function));
                Some(unsigned(U256::from(selectors.map(u32::from_be_bytes).fold(0, |all, one| all ^ one))))
            }
            _ => None,
        }
    }

    fn packed(&mut self, call: &Call) -> Option<Vec<u8>> {
        Some(call.args.iter().map(|arg| self.bytes(arg)).collect::<Option<Vec<_>>>()?.concat())
    }

    /// A value as `abi.encodePacked` writes it.
    fn bytes(&mut self, expr: &Expr) -> Option<Vec<u8>> {
        if let Some(bits) = self.width(&expr.ty) {
            return Some(word(self.value(expr)?).to_be_bytes::<32>()[32 - bits / 8..].to_vec());
        }
        self.step(|this| match &expr.kind {
            ExprKind::Bytes(bytes) => Some(bytes.clone()),
            ExprKind::Variable(_) => this.bytes(this.definition(expr)?),
            ExprKind::Convert(inner) => this.bytes(inner),
            ExprKind::Call(call) => match call.callee {
                Callee::Builtin(Builtin::AbiEncodePacked | Builtin::Concat) => this.packed(call),
                Callee::Builtin(Builtin::AbiEncode) => {
                    Some(call.args.iter().map(|arg| this.encoded(arg)).collect::<Option<Vec<_>>>()?.concat())
                }
                _ => None,
            },
            _ => None,
        })
    }

    /// A value of a static type as `abi.encode` writes it.
    fn encoded(&mut self, expr: &Expr) -> Option<[u8; 32]> {
        let padding = if let Type::FixedBytes(size) = expr.ty { 256 - usize::from(size) * 8 } else { 0 };
        Some((word(self.value(expr)?) << padding).to_be_bytes())
    }
}

/// Literals divide exactly, and a fraction has no value here.
fn binary(op: BinaryOp, left: Exact, right: Exact, is_literal: bool) -> Option<Exact> {
    let truth = |holds: bool| Some(unsigned(U256::from(holds)));
    let small = || usize::try_from(right).ok().filter(|&amount| amount <= 256);
    match op {
        BinaryOp::Add => left.checked_add(right),
        BinaryOp::Sub => left.checked_sub(right),
        BinaryOp::Mul => left.checked_mul(right),
        BinaryOp::Div if is_literal && !left.checked_rem(right)?.is_zero() => None,
        BinaryOp::Div => left.checked_div(right),
        BinaryOp::Rem => left.checked_rem(right),
        BinaryOp::Pow => left.checked_pow(U512::from(small()?)),
        BinaryOp::Shl => left.checked_mul(Exact::ONE << small()?),
        BinaryOp::Shr => Some(left.asr(small()?)),
        BinaryOp::BitAnd | BinaryOp::And => Some(left & right),
        BinaryOp::BitOr | BinaryOp::Or => Some(left | right),
        BinaryOp::BitXor => Some(left ^ right),
        BinaryOp::Eq => truth(left == right),
        BinaryOp::Ne => truth(left != right),
        BinaryOp::Lt => truth(left < right),
        BinaryOp::Le => truth(left <= right),
        BinaryOp::Gt => truth(left > right),
        BinaryOp::Ge => truth(left >= right),
    }
}
