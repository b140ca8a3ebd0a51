//! Calls: what is called, with which options, and what comes back.

use std::sync::Arc;

use solar_parse::ast::{self, ExprKind as Source};

use super::{
    Reader,
    expr::{Typed, on_stack, unknown},
    names::{Attached, Symbol, Symbols},
    overload::Arguments,
};
use crate::model::*;

/// What is called, and the type and location of its result.
type Resolved = (Callee, (Type, Option<Location>));

/// `{value: v, gas: g, salt: s}`, or old code's `.value(v).gas(g)`.
#[derive(Default)]
struct Options<'s, 'ast> {
    value: Option<&'s ast::Expr<'ast>>,
    gas: Option<&'s ast::Expr<'ast>>,
    salt: Option<&'s ast::Expr<'ast>>,
}

fn returning(callee: Callee, ty: Type) -> Resolved {
    let location = ty.is_reference().then_some(Location::Memory);
    (callee, (ty, location))
}

impl<'a> Reader<'a> {
    pub(super) fn call<'s, 'ast>(&mut self, callee: &'s ast::Expr<'ast>, args: &'s ast::CallArgs<'ast>) -> Typed {
        let mut options = Options::default();
        // `to.call.value(1);` sets an option and never calls: a slip that old compilers took.
        let unmade = self.old_option(callee, args, &mut options).filter(|inner| self.is_low_level(inner));
        if unmade.is_none() {
            options = Options::default();
        }
        let callee = self.without_options(unmade.unwrap_or(callee), &mut options);
        if let Some(ty) = self.converted_to(callee) {
            return self.conversion(ty, args);
        }
        if self.is_builtin(callee, "gasleft") {
            return on_stack(ExprKind::Env(Env::GasLeft), Type::UINT256);
        }

        let no_args = ast::CallArgs::empty(args.span);
        let mut args = self.arguments(if unmade.is_some() { &no_args } else { args });
        let (target, (ty, location)) = self.resolve(callee, &mut args);
        let name = match &callee.kind {
            Source::Member(_, member) => member.span,
            _ => callee.span,
        };
        let mut call = Call::plain(target, args.values, self.span(name));
        [call.value, call.gas, call.salt] =
            [options.value, options.gas, options.salt].map(|option| option.map(|option| self.expr(option)));
        if let Callee::LowLevel { kind: LowLevel::Send | LowLevel::Transfer, .. } = call.callee {
            call.value = call.args.pop();
        }
        call.is_made = unmade.is_none();
        (ExprKind::Call(Box::new(call)), ty, location)
    }

    fn without_options<'s, 'ast>(
        &self,
        mut callee: &'s ast::Expr<'ast>,
        options: &mut Options<'s, 'ast>,
    ) -> &'s ast::Expr<'ast> {
        loop {
            callee = callee.peel_parens();
            callee = match &callee.kind {
                Source::CallOptions(inner, list) => {
                    for option in list.iter() {
                        match self.name(option.name) {
                            "value" => options.value = Some(option.value),
                            "gas" => options.gas = Some(option.value),
                            _ => options.salt = Some(option.value),
                        }
                    }
                    inner
                }
                Source::Call(setter, args) => match self.old_option(setter, args, options) {
                    Some(inner) => inner,
                    None => return callee,
                },
                _ => return callee,
            };
        }
    }

    /// Takes the option of `inner.value(v)` or `inner.gas(g)`, and gives `inner`.
    fn old_option<'s, 'ast>(
        &self,
        setter: &'s ast::Expr<'ast>,
        args: &'s ast::CallArgs<'ast>,
        options: &mut Options<'s, 'ast>,
    ) -> Option<&'s ast::Expr<'ast>> {
        let Source::Member(inner, name) = &setter.kind else { return None };
        let option = match self.name(*name) {
            "value" => &mut options.value,
            "gas" => &mut options.gas,
            _ => return None,
        };
        *option = Some(args.exprs().next()?);
        Some(inner)
    }

    fn is_low_level(&self, callee: &ast::Expr<'_>) -> bool {
        let callee = self.without_options(callee, &mut Options::default());
        matches!(&callee.kind, Source::Member(_, name) if matches!(self.name(*name), "call" | "callcode" | "delegatecall"))
    }

    /// The target type, if calling this expression is a conversion.
    fn converted_to(&mut self, callee: &ast::Expr<'_>) -> Option<Type> {
        match &callee.kind {
            Source::Type(ty) => Some(self.ty(ty)),
            Source::Member(base, name) if let Some(&Symbol::ValueType(id)) = self.lookup_expr(base).first() => {
                Some(if self.name(*name) == "wrap" { Type::Value(id) } else { self.model[id].underlying.clone() })
            }
            _ => self.lookup_expr(callee).first()?.as_type().filter(|ty| !matches!(ty, Type::Struct(_))),
        }
    }

    pub(super) fn conversion(&mut self, ty: Type, args: &ast::CallArgs<'_>) -> Typed {
        let Some(value) = args.exprs().next() else { return unknown(None) };
        let value = self.expr(value);
        let location = value.location.or(Some(Location::Memory)).filter(|_| ty.is_reference());
        (ExprKind::Convert(Box::new(value)), ty, location)
    }

    fn resolve(&mut self, callee: &ast::Expr<'_>, args: &mut Arguments<'_>) -> Resolved {
        let symbols = self.lookup_expr(callee);
        let is_plain_name = matches!(callee.kind, Source::Ident(_));
        let dispatch = if is_plain_name { Dispatch::Virtual } else { Dispatch::Static };
        if !matches!(symbols.first(), Some(Symbol::Variable(_)))
            && let Some(resolved) = self.declared(symbols.clone(), dispatch, args)
        {
            return resolved;
        }
        match &callee.kind {
            Source::New(ty) => match self.ty(ty) {
                Type::Contract(id) => returning(Callee::New(id), Type::Contract(id)),
                Type::Unknown => returning(Callee::Unknown { receiver: None }, Type::Unknown),
                ty => returning(Callee::Allocate, ty),
            },
            Source::Ident(name) if !matches!(symbols.first(), Some(Symbol::Variable(_))) => {
                let builtin = builtin("", self.name(*name), &args.values);
                builtin.unwrap_or(returning(Callee::Unknown { receiver: None }, Type::Unknown))
            }
            Source::Member(base, name) if symbols.is_empty() => self.method(base, *name, callee.span, args),
            _ => pointer(self.expr(callee)),
        }
    }

    /// A call of something that is named by its declaration.
    fn declared(&self, symbols: Symbols, dispatch: Dispatch, args: &mut Arguments<'_>) -> Option<Resolved> {
        Some(match self.overload(symbols, args)? {
            Symbol::Function(function) => {
                let declared = &self.model[function];
                let is_fixed = declared.visibility == Visibility::Private
                    || declared.contract.is_none_or(|owner| self.model[owner].kind == ContractKind::Library);
                let dispatch = if is_fixed { Dispatch::Static } else { dispatch };
                (Callee::Internal { function, dispatch }, self.type_of_all(&declared.returns))
            }
            Symbol::Struct(id) => returning(Callee::Struct(id), Type::Struct(id)),
            Symbol::Signal(id) => returning(Callee::Error(id), Type::nothing()),
            _ => return None,
        })
    }

    /// `base.name(..)`, where `base` is a value, `super`, or a builtin namespace.
    fn method(
        &mut self,
        base: &ast::Expr<'_>,
        name: ast::Ident,
        span: ast::Span,
        args: &mut Arguments<'_>,
    ) -> Resolved {
        let name = self.name(name);
        let namespace = match &base.kind {
            Source::Type(_) => Some("bytes"),
            _ => ["abi", "block", "super"].into_iter().find(|builtin| self.is_builtin(base, builtin)),
        };
        if let Some(namespace) = namespace {
            let resolved = match self.contract.filter(|_| namespace == "super") {
                Some(contract) => {
                    let inherited = self.members(&self.model[contract].linearization[1..], name);
                    self.declared(inherited, Dispatch::Super(contract), args)
                }
                None if namespace == "bytes" => Some(returning(Callee::Builtin(Builtin::Concat), self.expr(base).ty)),
                None => builtin(namespace, name, &args.values),
            };
            return resolved.unwrap_or(returning(Callee::Unknown { receiver: None }, Type::Unknown));
        }

        let receiver = self.expr(base);
        let receiver = match self.own_method(receiver, name, args) {
            Ok(resolved) => return resolved,
            Err(receiver) => *receiver,
        };
        let attached = self.attached(&receiver, name);
        args.values.insert(0, receiver);
        if let Some(resolved) = self.declared(attached, Dispatch::Static, args) {
            return resolved;
        }
        let receiver = args.values.remove(0);
        match receiver.ty {
            Type::Struct(_) => pointer(self.placed(self.member_of(receiver, name), span)),
            _ => returning(Callee::Unknown { receiver: Some(receiver) }, Type::Unknown),
        }
    }

    /// A method that the receiver's type has by itself; otherwise the receiver comes back.
    fn own_method(&self, receiver: Expr, name: &str, args: &mut Arguments<'_>) -> Result<Resolved, Box<Expr>> {
        if let Type::Contract(contract) = receiver.ty {
            match self.overload(self.external_members(contract, name), args) {
                Some(Symbol::Function(function)) => {
                    let (ty, _) = self.type_of_all(&self.model[function].returns);
                    return Ok(returning(Callee::External { receiver, function }, ty));
                }
                Some(Symbol::Variable(variable)) => {
                    let ty = Type::of_all(self.model.getter(variable).returns);
                    return Ok(returning(Callee::Getter { receiver, variable }, ty));
                }
                _ => {}
            }
        }
        let has_address_methods = receiver.ty == Type::Address || (receiver.ty.is_account() && self.before(5));
        let is_array = matches!(receiver.ty, Type::Array(..) | Type::Bytes);
        let outcome = || if self.before(5) { Type::Bool } else { Type::Tuple(Arc::new([Type::Bool, Type::Bytes])) };
        let (kind, ty) = match (name, args.values.len()) {
            ("push", 0) if is_array => {
                let element = receiver.ty.element();
                return Ok((Callee::Push(receiver), (element, Some(Location::Storage))));
            }
            ("push", 1) if is_array => {
                return Ok(returning(
                    Callee::Push(receiver),
                    if self.before(6) { Type::UINT256 } else { Type::nothing() },
                ));
            }
            ("pop", 0) if is_array && receiver.location == Some(Location::Storage) && !self.before(5) => {
                return Ok(returning(Callee::Pop(receiver), Type::nothing()));
            }
            _ if !has_address_methods => return Err(Box::new(receiver)),
            ("call", _) => (LowLevel::Call, outcome()),
            ("delegatecall", _) => (LowLevel::DelegateCall, outcome()),
            ("staticcall", _) => (LowLevel::StaticCall, outcome()),
            ("callcode", _) => (LowLevel::CallCode, outcome()),
            ("send", 1) => (LowLevel::Send, Type::Bool),
            ("transfer", 1) => (LowLevel::Transfer, Type::nothing()),
            _ => return Err(Box::new(receiver)),
        };
        Ok(returning(Callee::LowLevel { receiver, kind }, ty))
    }

    /// The functions with this name that `using for` attaches to a value.
    fn attached(&self, receiver: &Expr, name: &str) -> Symbols {
        let mut found = Symbols::new();
        for attached in self.attached_to(&receiver.ty) {
            match *attached {
                Attached::Library(library) => found.extend(self.members(&[library], name)),
                Attached::Function(alias, function) if alias == name => found.push(Symbol::Function(function)),
                _ => {}
            }
        }
        found.retain(|symbol| match *symbol {
            Symbol::Function(id) => {
                self.model[id].parameters.first().is_some_and(|&first| self.takes(&self.model[first], receiver))
            }
            _ => false,
        });
        found
    }
}

fn pointer(callee: Expr) -> Resolved {
    match &callee.ty {
        Type::Function(function) => {
            let ty = Type::of_all(function.returns.clone());
            returning(Callee::Pointer(callee), ty)
        }
        _ => returning(Callee::Unknown { receiver: Some(callee) }, Type::Unknown),
    }
}

fn builtin(namespace: &str, name: &str, args: &[Expr]) -> Option<Resolved> {
    let (builtin, ty) = match (namespace, name) {
        ("", "require") => (Builtin::Require, Type::nothing()),
        ("", "assert") => (Builtin::Assert, Type::nothing()),
        ("", "revert") => (Builtin::Revert, Type::nothing()),
        ("", "keccak256" | "sha3") => (Builtin::Keccak256, Type::FixedBytes(32)),
        ("", "sha256") => (Builtin::Sha256, Type::FixedBytes(32)),
        ("", "ripemd160") => (Builtin::Ripemd160, Type::FixedBytes(20)),
        ("", "ecrecover") => (Builtin::Ecrecover, Type::Address),
        ("", "addmod") => (Builtin::AddMod, Type::UINT256),
        ("", "mulmod") => (Builtin::MulMod, Type::UINT256),
        ("" | "block", "blockhash") => (Builtin::BlockHash, Type::FixedBytes(32)),
        ("", "blobhash") => (Builtin::BlobHash, Type::FixedBytes(32)),
        ("", "selfdestruct" | "suicide") => (Builtin::SelfDestruct, Type::nothing()),
        ("", "erc7201") => (Builtin::Erc7201, Type::UINT256),
        ("", "log0" | "log1" | "log2" | "log3" | "log4") => (Builtin::Log, Type::nothing()),
        ("abi", "encode") => (Builtin::AbiEncode, Type::Bytes),
        ("abi", "encodePacked") => (Builtin::AbiEncodePacked, Type::Bytes),
        ("abi", "encodeWithSelector") => (Builtin::AbiEncodeWithSelector, Type::Bytes),
        ("abi", "encodeWithSignature") => (Builtin::AbiEncodeWithSignature, Type::Bytes),
        ("abi", "encodeCall") => (Builtin::AbiEncodeCall, Type::Bytes),
        ("abi", "decode") => (Builtin::AbiDecode, args.get(1).map(|types| types.ty.clone()).unwrap_or_default()),
        _ => return None,
    };
    Some(returning(Callee::Builtin(builtin), ty))
}
