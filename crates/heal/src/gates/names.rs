//! Names for declarations that mean the same in the old code and the new.

use itertools::Itertools;
use salve_solidity::model::{ContractId, Function, FunctionKind, Model, Span};

/// `file:line`.
pub(crate) fn place(model: &Model, span: Span) -> String {
    format!("{}:{}", model[span.file].path, model.line(span))
}

/// `Contract.name`, or the name alone at file level.
pub(crate) fn qualified(model: &Model, owner: Option<ContractId>, name: &str) -> String {
    owner.map_or_else(|| name.to_owned(), |owner| format!("{}.{name}", model[owner].name))
}

/// `Contract.name(types)`.
pub(crate) fn function_key(model: &Model, function: &Function) -> String {
    let types = function.parameters.iter().map(|&id| model.type_name(&model[id].ty)).join(",");
    format!("{}({types})", qualified(model, function.contract, &function.name))
}

/// The signature by which an entry is called, or `fallback()` or `receive()`.
pub(crate) fn entry_name(model: &Model, function: &Function) -> String {
    match function.kind {
        FunctionKind::Function => model.signature(function.id),
        _ => format!("{}()", function.name),
    }
}
