//! `base.member`, where it is not called.

use solar_parse::ast;

use super::{
    Reader,
    expr::{Typed, on_stack, unknown},
    names::Symbol,
};
use crate::model::*;

impl Reader<'_> {
    pub(super) fn member(&mut self, whole: &ast::Expr<'_>, base: &ast::Expr<'_>, name: &str) -> Typed {
        if let Some(&symbol) = self.lookup_expr(whole).first() {
            return self.symbol(symbol);
        }
        if self.is_builtin(base, "super")
            && let Some(contract) = self.contract
            && let Some(&symbol) = self.members(&self.model[contract].linearization[1..], name).first()
        {
            return self.symbol(symbol);
        }
        if let ast::ExprKind::Ident(object) = base.peel_parens().kind
            && let Some((env, ty)) = environment(self.name(object), name)
            && self.lookup(self.name(object)).is_empty()
        {
            return (ExprKind::Env(env), ty, (env == Env::MsgData).then_some(Location::Calldata));
        }
        let base = self.expr(base);
        self.member_of(base, name)
    }

    pub(super) fn member_of(&self, base: Expr, name: &str) -> Typed {
        let is_type = matches!(base.kind, ExprKind::Type);
        match base.ty {
            Type::Struct(id) => {
                if let Some(&field) = self.model[id].fields.iter().find(|&&field| self.model[field].name == name) {
                    let location = base.location;
                    return (ExprKind::Field { base: Box::new(base), field }, self.model[field].ty.clone(), location);
                }
            }
            Type::Enum(id) if is_type => {
                if let Some(position) = self.model[id].members.iter().position(|member| member == name) {
                    return on_stack(ExprKind::Number(U256::from(position)), base.ty);
                }
            }
            Type::Contract(id) if !is_type => {
                if let Some(Symbol::Function(function)) = self.external_members(id, name).next() {
                    return self.function_value(Some(base), function);
                }
            }
            _ => {}
        }
        let Some((property, ty)) = property(&base.ty, is_type, name) else { return unknown(Some(base)) };
        let location = match property {
            Property::Length => base.location,
            _ => ty.is_reference().then_some(Location::Memory),
        };
        (ExprKind::Property { base: Box::new(base), property }, ty, location)
    }

    /// The functions and getters with this name that another contract can call.
    pub(super) fn external_members(&self, contract: ContractId, name: &str) -> impl Iterator<Item = Symbol> {
        self.members(&self.model[contract].linearization, name).into_iter().filter(|&symbol| match symbol {
            Symbol::Function(id) => self.model[id].is_entry(),
            Symbol::Variable(id) => self.model[id].visibility == Visibility::Public,
            _ => false,
        })
    }
}

fn environment(object: &str, member: &str) -> Option<(Env, Type)> {
    let word = |env| (env, Type::UINT256);
    Some(match (object, member) {
        ("msg", "sender") => (Env::MsgSender, Type::Address),
        ("msg", "value") => word(Env::MsgValue),
        ("msg", "data") => (Env::MsgData, Type::Bytes),
        ("msg", "sig") => (Env::MsgSig, Type::FixedBytes(4)),
        ("msg", "gas") => word(Env::GasLeft),
        ("tx", "origin") => (Env::TxOrigin, Type::Address),
        ("tx", "gasprice") => word(Env::TxGasPrice),
        ("block", "timestamp") => word(Env::Timestamp),
        ("block", "number") => word(Env::BlockNumber),
        ("block", "coinbase") => (Env::Coinbase, Type::Address),
        ("block", "difficulty" | "prevrandao") => word(Env::PrevRandao),
        ("block", "gaslimit") => word(Env::GasLimit),
        ("block", "basefee") => word(Env::BaseFee),
        ("block", "blobbasefee") => word(Env::BlobBaseFee),
        ("block", "chainid") => word(Env::ChainId),
        _ => return None,
    })
}

fn property(base: &Type, is_type: bool, name: &str) -> Option<(Property, Type)> {
    Some(match name {
        "min" if is_type => (Property::Min, base.clone()),
        "max" if is_type => (Property::Max, base.clone()),
        "interfaceId" if is_type => (Property::InterfaceId, Type::FixedBytes(4)),
        "name" if is_type => (Property::Name, Type::String),
        "creationCode" if is_type => (Property::CreationCode, Type::Bytes),
        "runtimeCode" if is_type => (Property::RuntimeCode, Type::Bytes),
        "length" => (Property::Length, Type::UINT256),
        "balance" if base.is_account() => (Property::Balance, Type::UINT256),
        "code" if base.is_account() => (Property::Code, Type::Bytes),
        "codehash" if base.is_account() => (Property::CodeHash, Type::FixedBytes(32)),
        "selector" => (Property::Selector, Type::FixedBytes(4)),
        "address" => (Property::Address, Type::Address),
        _ => return None,
    })
}
