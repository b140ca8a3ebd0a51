//! The program model: every file of a project as one resolved, typed tree, for Solidity 0.4 to 0.8 and Yul.
//!
//! Declarations live in tables and are named by ids: `model[function]`, `model[variable]`. Bodies are trees of
//! [`Stmt`] and [`Expr`], and inline assembly uses the same two types. Every span is in the bytes that the user saved.

mod abi;
mod body;
mod constant;
mod declaration;
mod dispatch;
mod file;
mod read;
#[cfg(test)]
mod tests;
mod types;
mod walk;

use std::ops::Index;

pub use alloy_primitives::U256;
pub use body::*;
pub use constant::namespace_slot;
pub use declaration::*;
pub use file::*;
use salve_core::Skipped;
pub use types::*;
pub use walk::Node;

#[derive(Debug, Default)]
pub struct Model {
    files: Vec<File>,
    contracts: Vec<Contract>,
    functions: Vec<Function>,
    variables: Vec<Variable>,
    structs: Vec<Struct>,
    enums: Vec<Enum>,
    signals: Vec<Signal>,
    value_types: Vec<ValueType>,
    /// Files that could not be read, the project's own list included.
    pub skipped: Vec<Skipped>,
}

macro_rules! tables {
    ($($id:ident => $item:ident in $table:ident),* $(,)?) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(u32);

        impl $id {
            /// Dense from zero, for side tables. It means nothing in another model.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Index<$id> for Model {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }

        impl Model {
            pub fn $table(&self) -> &[$item] {
                &self.$table
            }
        }
    )*};
}

tables! {
    FileId => File in files,
    ContractId => Contract in contracts,
    FunctionId => Function in functions,
    VariableId => Variable in variables,
    StructId => Struct in structs,
    EnumId => Enum in enums,
    SignalId => Signal in signals,
    ValueTypeId => ValueType in value_types,
}

impl Model {
    /// The file at this root-relative path.
    pub fn file(&self, path: &str) -> Option<&File> {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|index| &self.files[index])
    }

    /// The contract `name` that is declared in `path`. A name alone may be ambiguous.
    pub fn contract(&self, path: &str, name: &str) -> Option<&Contract> {
        self.file(path)?.contracts.iter().map(|&id| &self[id]).find(|contract| contract.name == name)
    }

    /// The user's text under a span.
    pub fn text(&self, span: Span) -> &str {
        self[span.file].text.get(span.range()).unwrap_or_default()
    }

    /// The line on which a span starts, from 1.
    pub fn line(&self, span: Span) -> u32 {
        self[span.file].line_of(span.start)
    }

    /// The line of a span's last byte.
    pub fn end_line(&self, span: Span) -> u32 {
        self[span.file].line_of(span.end.saturating_sub(1).max(span.start))
    }

    /// The contract whose text holds this byte.
    pub fn contract_at(&self, file: FileId, offset: u32) -> Option<&Contract> {
        let contracts = &self[file].contracts;
        let next = contracts.get(contracts.partition_point(|&id| self[id].span.end <= offset))?;
        Some(&self[*next]).filter(|contract| contract.span.holds(offset))
    }

    /// The function or modifier whose text holds this byte.
    pub fn function_at(&self, file: FileId, offset: u32) -> Option<&Function> {
        let functions = self.contract_at(file, offset).map_or(&self[file].functions, |contract| &contract.functions);
        let next = functions.get(functions.partition_point(|&id| self[id].span.end <= offset))?;
        Some(&self[*next]).filter(|function| function.span.holds(offset))
    }
}
