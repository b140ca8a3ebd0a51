//! Evaluates terms under an assumption: "the caller is a stranger", "the lock is taken", "the price is a year old".

use rustc_hash::FxHashMap;
use salve_solidity::model::{BinaryOp, U256};

use super::{Taint, Term, TermId, Terms, simplify::fold};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Known(U256),
    NonZero,
    Unknown,
}

impl Value {
    pub const ZERO: Self = Self::Known(U256::ZERO);

    pub fn of(number: u64) -> Self {
        Self::Known(U256::from(number))
    }

    pub fn truth(self) -> Option<bool> {
        match self {
            Self::Known(value) => Some(!value.is_zero()),
            Self::NonZero => Some(true),
            Self::Unknown => None,
        }
    }

    fn from_truth(truth: Option<bool>) -> Self {
        truth.map_or(Self::Unknown, |holds| Self::of(holds.into()))
    }
}

/// `assume` gives the value of the terms that the scenario fixes. Elsewhere, inputs and the clock are not zero:
/// an attack with an amount of zero gains nothing.
pub struct Scenario<'t, F> {
    terms: &'t Terms,
    assume: F,
    values: FxHashMap<TermId, Value>,
}

impl<'t, F: Fn(TermId) -> Option<Value>> Scenario<'t, F> {
    pub fn new(terms: &'t Terms, assume: F) -> Self {
        Self { terms, assume, values: FxHashMap::default() }
    }

    pub fn truth(&mut self, id: TermId) -> Option<bool> {
        self.value(id).truth()
    }

    /// Whether the conditions cannot all hold.
    pub fn refutes(&mut self, conditions: impl IntoIterator<Item = TermId>) -> bool {
        let mut open = Vec::new();
        for condition in conditions {
            match self.truth(condition) {
                Some(false) => return true,
                Some(true) => {}
                None => open.push(self.residue(condition, true)),
            }
        }
        open.sort_unstable();
        open.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[0].1 != pair[1].1)
    }

    pub fn value(&mut self, id: TermId) -> Value {
        if let Some(value) = self.terms.constant(id) {
            return Value::Known(value);
        }
        if let Some(&value) = self.values.get(&id) {
            return value;
        }
        let value = (self.assume)(id).unwrap_or_else(|| self.compute(id));
        self.values.insert(id, value);
        value
    }

    /// A value that is taken as an amount, which a caller who wants anything does not set to zero.
    fn amount(&mut self, id: TermId) -> Value {
        match self.value(id) {
            Value::Unknown if self.terms.made_of(id, Taint::INPUT | Taint::CLOCK) => Value::NonZero,
            value => value,
        }
    }

    fn compute(&mut self, id: TermId) -> Value {
        match self.terms[id] {
            Term::Env(_) if id != Terms::VALUE => Value::NonZero,
            Term::Apply("extcodesize", ref account) if account[..] == [Terms::THIS] => Value::NonZero,
            Term::Load { stored: Some(stored), .. } => self.value(stored),
            Term::Item(whole, _) | Term::Field(whole, _) if self.value(whole) == Value::ZERO => Value::ZERO,
            Term::Apply("decode", ref data) if data.iter().any(|&it| self.value(it) == Value::ZERO) => Value::ZERO,
            Term::Not(inner) => Value::from_truth(self.truth(inner).map(|holds| !holds)),
            Term::And(a, b) => Value::from_truth(match (self.truth(a), self.truth(b)) {
                (Some(false), _) | (_, Some(false)) => Some(false),
                (None, None) => self.contradict(a, b).then_some(false),
                (a, b) => a.and(b),
            }),
            Term::Eq(a, b) => Value::from_truth(match (self.value(a), self.value(b)) {
                (Value::Known(a), Value::Known(b)) => Some(a == b),
                (Value::ZERO, Value::NonZero) | (Value::NonZero, Value::ZERO) => Some(false),
                _ => None,
            }),
            Term::Lt(a, b) => Value::from_truth(match (self.value(a), self.amount(b)) {
                (Value::Known(a), Value::Known(b)) => Some(a < b),
                (_, Value::ZERO) => Some(false),
                (Value::ZERO, Value::NonZero) => Some(true),
                _ => None,
            }),
            Term::Math(op, a, b) => self.math(op, a, b),
            Term::Choice { condition, then, otherwise } => match self.truth(condition) {
                Some(holds) => self.value(if holds { then } else { otherwise }),
                None => match (self.value(then), self.value(otherwise)) {
                    (a, b) if a == b => a,
                    (a, b) if a.truth() == Some(true) && b.truth() == Some(true) => Value::NonZero,
                    _ => Value::Unknown,
                },
            },
            _ => Value::Unknown,
        }
    }

    /// Whether two undecided conditions come down to one test and its opposite, as the two ways of a branch do.
    fn contradict(&mut self, a: TermId, b: TermId) -> bool {
        let ((a, a_holds), (b, b_holds)) = (self.residue(a, true), self.residue(b, true));
        a == b && a_holds != b_holds
    }

    /// A condition without its parts that are known to hold.
    fn residue(&mut self, id: TermId, holds: bool) -> (TermId, bool) {
        match self.terms[id] {
            Term::Not(inner) => self.residue(inner, !holds),
            Term::And(known, rest) | Term::And(rest, known) if self.truth(known) == Some(true) => {
                self.residue(rest, holds)
            }
            _ => (id, holds),
        }
    }

    fn math(&mut self, op: BinaryOp, a: TermId, b: TermId) -> Value {
        use BinaryOp::{Add, BitAnd, BitOr, Div, Mul, Rem, Shl, Shr, Sub};
        match (op, self.value(a), self.value(b)) {
            (_, Value::Known(a), Value::Known(b)) => fold(op, a, b).map_or(Value::Unknown, Value::Known),
            (Mul | BitAnd | Div | Rem | Shl | Shr, Value::ZERO, _) | (Mul | BitAnd, _, Value::ZERO) => Value::ZERO,
            (Add | BitOr | Sub, value, Value::ZERO) | (Add | BitOr, Value::ZERO, value) => value,
            (Add | BitOr, a, b) if a.truth() == Some(true) || b.truth() == Some(true) => Value::NonZero,
            _ => Value::Unknown,
        }
    }
}
