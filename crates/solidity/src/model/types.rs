//! The types of variables and expressions.

use std::sync::Arc;

use super::{ContractId, EnumId, Mutability, StructId, ValueTypeId};

/// A type without its data location. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    /// `address` and `address payable` alike.
    Address,
    Uint(u16),
    Int(u16),
    /// `bytes1` to `bytes32`.
    FixedBytes(u8),
    Bytes,
    /// Also the type of a string literal.
    String,
    /// A number literal, or arithmetic on literals: exact, with no width yet.
    Number,
    /// A contract, interface or library.
    Contract(ContractId),
    Struct(StructId),
    Enum(EnumId),
    /// `type Price is uint128`.
    Value(ValueTypeId),
    /// The element type, and the length if it is fixed (0 if that could not be evaluated).
    Array(Arc<Type>, Option<u64>),
    Mapping(Arc<Type>, Arc<Type>),
    Function(Arc<FunctionType>),
    /// Several values, or none.
    Tuple(Arc<[Type]>),
    /// Declared in a file that is missing, or not a value.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FunctionType {
    pub parameters: Vec<Type>,
    pub returns: Vec<Type>,
    pub is_external: bool,
    pub mutability: Mutability,
}

impl Type {
    pub const UINT256: Self = Self::Uint(256);

    /// What a call with no result gives.
    pub(super) fn nothing() -> Self {
        Self::Tuple(Arc::default())
    }

    /// One type as it is, and any other number of them as a tuple.
    pub(super) fn of_all(mut types: Vec<Type>) -> Self {
        if types.len() == 1 { types.remove(0) } else { Self::Tuple(types.into()) }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Uint(_) | Self::Int(_) | Self::Number)
    }

    /// An address or a contract.
    pub fn is_account(&self) -> bool {
        matches!(self, Self::Address | Self::Contract(_))
    }

    /// Whether a variable of this type has a data location.
    pub fn is_reference(&self) -> bool {
        matches!(self, Self::Bytes | Self::String | Self::Struct(_) | Self::Array(..) | Self::Mapping(..))
    }

    /// The type of `value[index]`.
    pub fn element(&self) -> Type {
        match self {
            Self::Array(element, _) | Self::Mapping(_, element) => Type::clone(element),
            Self::Bytes | Self::FixedBytes(_) => Self::FixedBytes(1),
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Storage,
    Transient,
    Memory,
    Calldata,
}
