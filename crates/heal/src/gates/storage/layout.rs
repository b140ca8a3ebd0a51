//! Where a contract keeps its state, and as what types.

use std::{collections::BTreeMap, sync::Arc};

use alloy_primitives::{U256, keccak256};

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub variables: Vec<Field>,
    /// By storage location, such as `erc7201:example.main`.
    pub namespaces: BTreeMap<String, Vec<Field>>,
    pub anchors: Vec<Anchor>,
    /// The members of each struct. They are kept apart from the types because a struct can hold itself.
    pub structs: Vec<Vec<Field>>,
}

/// A struct that code places at a constant slot.
#[derive(Clone, Debug)]
pub struct Anchor {
    /// Named after the struct.
    pub field: Field,
    /// Its storage location, if it is tagged with one.
    pub location: Option<String>,
}

/// A state variable, or a member of a struct.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub slot: U256,
    pub offset: u8,
    pub ty: Arc<Stored>,
    /// `file:line` of the declaration.
    pub place: String,
    pub renamed_from: Option<String>,
    pub retyped_from: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Stored {
    /// As the source spells it.
    pub label: String,
    pub size: Size,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// Shares a slot with its neighbours where it fits.
    Bytes(u8),
    Slots(U256),
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// A built-in type, by its canonical name. Contracts are addresses.
    Elementary(String),
    /// A user-defined value type, by the built-in type under it.
    Wrapped(String),
    Enum(Vec<String>),
    Function {
        external: bool,
    },
    Mapping {
        key: Arc<Stored>,
        value: Arc<Stored>,
    },
    Array {
        element: Arc<Stored>,
        length: Option<U256>,
    },
    /// An index in [`Layout::structs`].
    Struct(usize),
    Unknown,
}

impl Size {
    pub fn slots(self) -> U256 {
        match self {
            Self::Bytes(_) => U256::ONE,
            Self::Slots(slots) => slots,
        }
    }

    /// The size of `length` of these in a row.
    pub fn times(self, length: U256) -> Self {
        Self::Slots(match self {
            Self::Bytes(bytes) => length.div_ceil(U256::from(32 / bytes.clamp(1, 32))),
            Self::Slots(slots) => slots.saturating_mul(length),
        })
    }
}

impl Field {
    pub fn position(&self) -> (U256, u8) {
        (self.slot, self.offset)
    }

    /// The first slot after it.
    pub fn end(&self) -> U256 {
        self.slot.saturating_add(self.ty.size.slots())
    }

    /// Space that a base contract reserves, under the name that OpenZeppelin's tools agree on.
    pub fn is_gap(&self) -> bool {
        matches!(self.ty.shape, Shape::Array { length: Some(_), .. })
            && (self.name == "__gap" || self.name.starts_with("__gap_"))
    }
}

/// Hands out slots and offsets as solc does.
#[derive(Default)]
pub(crate) struct Packer {
    slot: U256,
    offset: u8,
}

impl Packer {
    pub(crate) fn place(&mut self, size: Size) -> (U256, u8) {
        if !matches!(size, Size::Bytes(bytes) if self.offset + bytes <= 32) {
            (self.slot, self.offset) = (self.slots(), 0);
        }
        let position = (self.slot, self.offset);
        match size {
            Size::Bytes(bytes) => self.offset += bytes,
            Size::Slots(slots) => self.slot = self.slot.saturating_add(slots),
        }
        position
    }

    /// How many slots are in use.
    pub(crate) fn slots(&self) -> U256 {
        self.slot.saturating_add(U256::from(self.offset > 0))
    }
}

/// The first slot of an ERC-7201 namespace.
pub(crate) fn erc7201(id: &str) -> U256 {
    let inner = U256::from_be_bytes(keccak256(id).0).wrapping_sub(U256::ONE);
    U256::from_be_bytes(keccak256(inner.to_be_bytes::<32>()).0) & !U256::from(0xff)
}
