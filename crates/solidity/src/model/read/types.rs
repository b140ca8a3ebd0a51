//! The second pass: written types become [`Type`]s, and `using` directives are resolved.

use std::sync::Arc;

use solar_parse::ast::{self, ElementaryType, TypeKind, UsingList};

use super::{
    Reader,
    declare::{Pending, mutability},
    names::{Attached, Attachment, Symbol},
};
use crate::model::*;

impl<'a> Reader<'a> {
    pub(super) fn resolve_declarations(&mut self, pending: &Pending<'a>) {
        for (index, source) in pending.value_types.iter().enumerate() {
            self.enter(self.model.value_types[index].span.file, None, None);
            self.model.value_types[index].underlying = self.ty(&source.ty);
        }
        // An array's length may name a constant, so constants get their values first.
        let ids = (0..pending.variables.len() as u32).map(VariableId);
        let (constants, others): (Vec<_>, Vec<_>) = ids.partition(|&id| self.model[id].kind == VariableKind::Constant);
        constants.iter().for_each(|&id| self.resolve_declared(id, pending));
        constants.iter().for_each(|&id| self.lower_initializer(id, pending));
        others.iter().for_each(|&id| self.resolve_declared(id, pending));
        for &(span, contract, source) in &pending.usings {
            self.enter(span.file, contract, None);
            self.using(source, span);
        }
        // Again for the constants: a conversion may name a function or a library that had no types before.
        constants.iter().chain(&others).for_each(|&id| self.lower_initializer(id, pending));
    }

    fn resolve_declared(&mut self, id: VariableId, pending: &Pending<'a>) {
        let variable = &self.model[id];
        self.enter(variable.span.file, variable.contract, variable.function);
        self.resolve_variable(id, pending.variables[id.index()]);
    }

    fn lower_initializer(&mut self, id: VariableId, pending: &Pending<'a>) {
        if let Some(value) = &pending.variables[id.index()].initializer {
            self.enter(self.model[id].span.file, self.model[id].contract, None);
            self.model.variables[id.index()].initializer = Some(self.expr(value));
        }
    }

    pub(super) fn resolve_variable(&mut self, id: VariableId, source: &ast::VariableDefinition<'_>) {
        let ty = self.ty(&source.ty);
        let variable = &self.model[id];
        let is_external = variable.function.is_some_and(|id| self.model[id].visibility == Visibility::External);
        let location = match (source.data_location, variable.kind) {
            (Some(ast::DataLocation::Storage), _) | (None, VariableKind::State) => Some(Location::Storage),
            (Some(ast::DataLocation::Transient), _) => Some(Location::Transient),
            (Some(ast::DataLocation::Memory), _) => Some(Location::Memory),
            (Some(ast::DataLocation::Calldata), _) => Some(Location::Calldata),
            _ if !ty.is_reference() || variable.function.is_none() => None,
            (None, VariableKind::Local) => Some(Location::Storage),
            (None, VariableKind::Parameter) if is_external => Some(Location::Calldata),
            (None, _) => Some(Location::Memory),
        };
        let variable = &mut self.model.variables[id.index()];
        (variable.ty, variable.location) = (ty, location);
    }

    pub(super) fn ty(&mut self, source: &ast::Type<'_>) -> Type {
        let lower = |this: &mut Self| match &source.kind {
            TypeKind::Elementary(elementary) => match *elementary {
                ElementaryType::Address(_) => Type::Address,
                ElementaryType::Bool => Type::Bool,
                ElementaryType::String => Type::String,
                ElementaryType::Bytes => Type::Bytes,
                ElementaryType::Int(size) => Type::Int(size.bits()),
                ElementaryType::UInt(size) => Type::Uint(size.bits()),
                ElementaryType::FixedBytes(size) => Type::FixedBytes(size.bytes()),
                ElementaryType::Fixed(..) | ElementaryType::UFixed(..) => Type::Unknown,
            },
            TypeKind::Array(array) => {
                let element = this.ty(&array.element);
                this.array_of(element, array.size.as_deref())
            }
            TypeKind::Mapping(map) => Type::Mapping(Arc::new(this.ty(&map.key)), Arc::new(this.ty(&map.value))),
            TypeKind::Function(function) => Type::Function(Arc::new(FunctionType {
                parameters: function.parameters.vars.iter().map(|variable| this.ty(&variable.ty)).collect(),
                returns: function.returns().iter().map(|variable| this.ty(&variable.ty)).collect(),
                is_external: function.visibility() == Some(ast::Visibility::External),
                mutability: mutability(function.state_mutability()),
            })),
            TypeKind::Custom(path) => this.lookup_type(path).unwrap_or_default(),
        };
        self.nested(source.span, lower).unwrap_or_default()
    }

    pub(super) fn array_of(&mut self, element: Type, length: Option<&ast::Expr<'_>>) -> Type {
        let length = length.map(|length| self.expr(length));
        let evaluate = |length: Expr| self.model.constant(&length).and_then(|value| value.try_into().ok());
        Type::Array(Arc::new(element), length.map(|length| evaluate(length).unwrap_or(0)))
    }

    fn using(&mut self, source: &ast::UsingDirective<'_>, span: Span) {
        let ty = source.ty.as_ref().map(|ty| self.ty(ty));
        let mut library = None;
        let mut attached = Vec::new();
        match &source.list {
            UsingList::Single(path) => {
                if let Some(&Symbol::Contract(id)) = self.lookup_path(path).first() {
                    library = Some(id);
                    attached.push(Attached::Library(id));
                }
            }
            UsingList::Multiple(functions) => {
                for (path, operator) in functions.iter() {
                    if let Some(&Symbol::Function(id)) = self.lookup_path(path).first() {
                        let by_name = Attached::Function(self.name(*path.last()), id);
                        attached.push(operator.map_or(by_name, |operator| Attached::Operator(operator, id)));
                    }
                }
            }
        }
        let list = match (self.contract, &ty) {
            (Some(contract), _) => {
                self.model.contracts[contract.index()].usings.push(Using { span, library, ty: ty.clone() });
                &mut self.contract_scopes[contract.index()].attachments
            }
            (None, Some(ty)) if source.global => self.global_attachments.entry(ty.clone()).or_default(),
            (None, _) => &mut self.file_scopes[self.file.index()].attachments,
        };
        list.extend(attached.into_iter().map(|what| Attachment { ty: ty.clone(), what }));
    }

    /// The type that several variables make together, and the location if there is only one.
    pub(super) fn type_of_all(&self, variables: &[VariableId]) -> (Type, Option<Location>) {
        match variables {
            [only] => (self.model[*only].ty.clone(), self.model[*only].location),
            _ => (Type::Tuple(variables.iter().map(|&id| self.model[id].ty.clone()).collect()), None),
        }
    }

    /// The smallest integer type that holds a literal, as `var` and mixed arithmetic pick it.
    pub(super) fn settled_type(&self, expr: &Expr) -> Type {
        if expr.ty != Type::Number {
            return expr.ty.clone();
        }
        let width = |bits: usize| bits.next_multiple_of(8).clamp(8, 256) as u16;
        match self.model.exact(expr) {
            Some(value) if value.is_negative() => Type::Int(width(value.bits() as usize)),
            Some(value) => Type::Uint(width(value.into_raw().bit_len())),
            None => Type::UINT256,
        }
    }
}
