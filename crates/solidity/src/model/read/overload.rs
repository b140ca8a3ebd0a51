//! Arguments, implicit conversions, and the choice among overloads.

use smallvec::SmallVec;
use solar_parse::ast::{self, CallArgsKind};

use super::{Reader, names::Symbol};
use crate::model::*;

pub(super) struct Arguments<'a> {
    pub(super) values: Vec<Expr>,
    /// The names of the last values, in `f({a: 1})`.
    names: Vec<&'a str>,
}

impl<'a> Reader<'a> {
    pub(super) fn arguments(&mut self, source: &ast::CallArgs<'_>) -> Arguments<'a> {
        let names = match &source.kind {
            CallArgsKind::Named(args) => args.iter().map(|arg| self.name(arg.name)).collect(),
            CallArgsKind::Unnamed(_) => Vec::new(),
        };
        Arguments { values: source.exprs().map(|value| self.expr(value)).collect(), names }
    }

    /// Picks the candidate that takes these arguments, and puts them in the order of its parameters.
    pub(super) fn overload(
        &self,
        candidates: impl IntoIterator<Item = Symbol>,
        args: &mut Arguments<'_>,
    ) -> Option<Symbol> {
        let mut fitting: SmallVec<[_; 4]> =
            candidates.into_iter().filter_map(|symbol| Some((symbol, self.receivers(symbol, args)?))).collect();
        let best = match fitting.len() {
            0 => return None,
            1 => 0,
            _ => {
                let misfits = |parameters: &[VariableId]| {
                    let pairs = || parameters.iter().map(|&id| &self.model[id]).zip(&args.values);
                    let refused = pairs().filter(|(parameter, value)| !self.takes(parameter, value)).count();
                    (refused, pairs().filter(|(parameter, value)| parameter.ty != value.ty).count())
                };
                (0..fitting.len()).min_by_key(|&index| misfits(&fitting[index].1))?
            }
        };
        let (symbol, receivers) = fitting.swap_remove(best);
        if !args.names.is_empty() && !receivers.is_empty() {
            let mut paired: Vec<_> = receivers.into_iter().zip(args.values.drain(..)).collect();
            paired.sort_by_key(|&(parameter, _)| parameter);
            args.values.extend(paired.into_iter().map(|(_, value)| value));
            args.names.clear();
        }
        Some(symbol)
    }

    /// The parameter that each argument would go to, if their number and names fit.
    fn receivers(&self, symbol: Symbol, args: &Arguments<'_>) -> Option<SmallVec<[VariableId; 6]>> {
        let parameters: SmallVec<[VariableId; 6]> = match symbol {
            Symbol::Function(id) => SmallVec::from_slice(&self.model[id].parameters),
            Symbol::Signal(id) => SmallVec::from_slice(&self.model[id].parameters),
            // Old code could construct a struct that holds mappings, and left those out.
            Symbol::Struct(id) => self.model[id]
                .fields
                .iter()
                .copied()
                .filter(|&id| !matches!(self.model[id].ty, Type::Mapping(..)))
                .collect(),
            Symbol::Variable(id) => {
                return (self.model.getter(id).parameters.len() == args.values.len()).then(SmallVec::new);
            }
            _ => return None,
        };
        if parameters.len() != args.values.len() {
            return None;
        }
        let positional = parameters[..parameters.len() - args.names.len()].iter().copied().map(Some);
        let by_name = |name: &&str| parameters.iter().copied().find(|&id| self.model[id].name == *name);
        positional.chain(args.names.iter().map(by_name)).collect()
    }

    pub(super) fn takes(&self, parameter: &Variable, value: &Expr) -> bool {
        let needs = |location| parameter.location == Some(location) && value.location != Some(location);
        self.accepts(&parameter.ty, value) && (value.ty == Type::Unknown || !needs(Location::Storage))
    }

    /// Whether a value converts implicitly to a type. A literal does if it fits.
    pub(super) fn accepts(&self, target: &Type, value: &Expr) -> bool {
        match (&value.ty, &value.kind, target) {
            (Type::Number, _, Type::Uint(_)) => self.converts(&self.settled_type(value), target),
            (Type::Number, _, Type::Int(bits)) => {
                self.model.exact(value).is_none_or(|it| it.bits() <= u32::from(*bits))
            }
            (Type::Number, _, Type::FixedBytes(size)) => {
                let digits = self.model.text(value.span).strip_prefix("0x").map(str::len);
                self.before(5)
                    || digits == Some(usize::from(*size) * 2)
                    || self.model.constant(value) == Some(U256::ZERO)
            }
            (Type::Number, _, Type::Address) => self.before(5),
            (_, ExprKind::Bytes(_), Type::Bytes) => true,
            (_, ExprKind::Bytes(bytes), Type::FixedBytes(size)) => bytes.len() <= usize::from(*size),
            (from, ..) => self.converts(from, target),
        }
    }

    /// Whether every value of one type converts implicitly to the other. An unknown type may be anything.
    pub(super) fn converts(&self, from: &Type, to: &Type) -> bool {
        match (from, to) {
            (Type::Unknown, _) | (_, Type::Unknown) | (Type::Number, Type::Uint(_) | Type::Int(_)) => true,
            (Type::Uint(from), Type::Uint(to)) | (Type::Int(from), Type::Int(to)) => from <= to,
            (Type::Uint(from), Type::Int(to)) => from < to && self.before(8),
            (Type::FixedBytes(from), Type::FixedBytes(to)) => from <= to,
            (Type::Contract(from), Type::Contract(to)) => self.model.inherits(*from, *to),
            (Type::Contract(_), Type::Address) => self.before(5),
            (Type::Function(from), Type::Function(to)) => {
                from.parameters == to.parameters && from.returns == to.returns
            }
            _ => from == to,
        }
    }
}
