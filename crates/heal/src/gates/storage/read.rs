//! Works a contract's layout out from the program model, so that namespaces need no compile of their own.

use std::{collections::HashMap, sync::Arc};

use alloy_primitives::U256;
use salve_solidity::model::{ContractId, Location, Model, Struct, StructId, Type, Variable};

use super::{
    anchors::anchors,
    layout::{Anchor, Field, Layout, Packer, Shape, Size, Stored},
};
use crate::gates::{names::place, tags};

/// `None` if the expression after `layout at` cannot be evaluated.
pub fn read(model: &Model, contract: ContractId) -> Option<Layout> {
    let mut reader = Reader { model, layout: Layout::default(), structs: HashMap::new(), pending: Vec::new() };
    let base = model[contract].layout.as_ref().map_or(Some(U256::ZERO), |base| model.constant(base))?;

    let stored = model.state_variables(contract).filter(|variable| variable.location != Some(Location::Transient));
    reader.layout.variables = reader.fields(stored, base);
    for (location, declared) in namespaces(model, contract) {
        let members = reader.members(declared.id);
        reader.layout.namespaces.insert(location, members);
    }
    for ((slot, id), span) in anchors(model, contract) {
        let (name, ty, place) = (model[id].name.clone(), reader.stored(&Type::Struct(id)), place(model, span));
        let field = Field { name, slot, offset: 0, ty, place, renamed_from: None, retyped_from: None };
        reader.layout.anchors.push(Anchor { field, location: location(model, &model[id]) });
    }
    while let Some((index, id)) = reader.pending.pop() {
        reader.layout.structs[index] = reader.members(id);
    }
    Some(reader.layout)
}

/// The tagged structs of a contract and its bases, by storage location. A location may appear twice.
pub(crate) fn namespaces(model: &Model, contract: ContractId) -> impl Iterator<Item = (String, &Struct)> {
    let declared = model.lineage(contract).rev().flat_map(|base| &base.structs).map(|&id| &model[id]);
    declared.filter_map(|declared| Some((location(model, declared)?, declared)))
}

pub(crate) fn location(model: &Model, declared: &Struct) -> Option<String> {
    Some((*tags::arguments(model, declared.docs, "storage-location")?.first()?).to_owned())
}

struct Reader<'a> {
    model: &'a Model,
    layout: Layout,
    structs: HashMap<StructId, usize>,
    /// Structs that have an index, and whose members are still to be read.
    pending: Vec<(usize, StructId)>,
}

impl<'a> Reader<'a> {
    fn fields(&mut self, variables: impl Iterator<Item = &'a Variable>, base: U256) -> Vec<Field> {
        let model = self.model;
        let tag = |variable: &Variable, name| Some(tags::arguments(model, variable.docs, name)?.join(" "));
        let mut packer = Packer::default();
        let field = |variable: &Variable| {
            let ty = self.stored(&variable.ty);
            let (slot, offset) = packer.place(ty.size);
            Field {
                name: variable.name.clone(),
                slot: base.saturating_add(slot),
                offset,
                ty,
                place: place(model, variable.span),
                renamed_from: tag(variable, tags::RENAMED_FROM),
                retyped_from: tag(variable, tags::RETYPED_FROM),
            }
        };
        variables.map(field).collect()
    }

    fn members(&mut self, id: StructId) -> Vec<Field> {
        let model = self.model;
        self.fields(model[id].fields.iter().map(|&field| &model[field]), U256::ZERO)
    }

    fn stored(&mut self, ty: &Type) -> Arc<Stored> {
        let model = self.model;
        let label = model.type_name(ty);
        let shape = match ty {
            Type::Address | Type::Contract(_) => Shape::Elementary("address".to_owned()),
            Type::Bool | Type::Uint(_) | Type::Int(_) | Type::FixedBytes(_) | Type::Bytes | Type::String => {
                Shape::Elementary(label.clone())
            }
            Type::Value(id) => Shape::Wrapped(model.type_name(&model[*id].underlying)),
            Type::Enum(id) => Shape::Enum(model[*id].members.clone()),
            Type::Function(function) => Shape::Function { external: function.is_external },
            Type::Mapping(key, value) => Shape::Mapping { key: self.stored(key), value: self.stored(value) },
            Type::Array(_, Some(0)) | Type::Number | Type::Tuple(_) | Type::Unknown => Shape::Unknown,
            Type::Array(element, length) => {
                Shape::Array { element: self.stored(element), length: length.map(U256::from) }
            }
            Type::Struct(id) => Shape::Struct(*self.structs.entry(*id).or_insert_with(|| {
                self.pending.push((self.layout.structs.len(), *id));
                self.layout.structs.push(Vec::new());
                self.layout.structs.len() - 1
            })),
        };
        Arc::new(Stored { label, size: size(model, ty), shape })
    }
}

/// It ends, because the compiler has refused any struct that holds itself by value.
fn size(model: &Model, ty: &Type) -> Size {
    match ty {
        Type::Bool => Size::Bytes(1),
        Type::Address | Type::Contract(_) => Size::Bytes(20),
        Type::Uint(bits) | Type::Int(bits) => Size::Bytes((bits / 8) as u8),
        Type::FixedBytes(bytes) => Size::Bytes(*bytes),
        Type::Enum(id) => Size::Bytes(if model[*id].members.len() > 256 { 2 } else { 1 }),
        Type::Value(id) => size(model, &model[*id].underlying),
        Type::Function(function) => Size::Bytes(if function.is_external { 24 } else { 8 }),
        Type::Array(element, Some(length)) => size(model, element).times(U256::from(*length)),
        Type::Struct(id) => {
            let mut packer = Packer::default();
            model[*id].fields.iter().for_each(|&field| _ = packer.place(size(model, &model[field].ty)));
            Size::Slots(packer.slots())
        }
        _ => Size::Slots(U256::ONE),
    }
}
