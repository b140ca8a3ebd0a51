//! Contracts and what they declare.

use super::{
    Block, ContractId, EnumId, Expr, FunctionId, Location, SignalId, Span, StructId, Type, ValueTypeId, VariableId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContractKind {
    Contract,
    /// Marked `abstract`.
    Abstract,
    Interface,
    Library,
}

#[derive(Debug)]
pub struct Contract {
    pub id: ContractId,
    pub name: String,
    pub kind: ContractKind,
    pub span: Span,
    pub name_span: Span,
    /// From `{` to `}`, both included.
    pub body_span: Span,
    /// As written after `is`.
    pub bases: Vec<Invocation>,
    /// This contract, then its bases from the most derived to the least.
    pub linearization: Vec<ContractId>,
    /// Contracts that inherit from this one, directly or not.
    pub derived: Vec<ContractId>,
    /// Its own, in source order: constants and immutables too.
    pub variables: Vec<VariableId>,
    /// Its own, in source order: modifiers and the constructor too.
    pub functions: Vec<FunctionId>,
    /// The same, sorted by name.
    pub(super) by_name: Vec<FunctionId>,
    pub structs: Vec<StructId>,
    pub enums: Vec<EnumId>,
    /// Its own events and errors.
    pub signals: Vec<SignalId>,
    pub usings: Vec<Using>,
    /// The expression after `layout at`.
    pub layout: Option<Expr>,
    /// The NatSpec comments before it.
    pub docs: Option<Span>,
}

/// A `using ... for ...` directive. Calls through it are already resolved.
#[derive(Debug)]
pub struct Using {
    pub span: Span,
    /// `None` for a list of functions.
    pub library: Option<ContractId>,
    /// `None` for `*`.
    pub ty: Option<Type>,
}

/// A modifier on a function, or a base with its constructor's arguments.
#[derive(Debug)]
pub struct Invocation {
    pub target: Invoked,
    pub args: Vec<Expr>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Invoked {
    /// As seen from the declaring contract; [`Model::modifiers`](super::Model::modifiers) follows overrides.
    Modifier(FunctionId),
    Base(ContractId),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FunctionKind {
    Function,
    /// Also, before 0.5, a function with its contract's name.
    Constructor,
    /// Also the unnamed function of old code.
    Fallback,
    Receive,
    Modifier,
    /// Declared in inline assembly. It is in no contract's or file's list.
    Yul,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Visibility {
    Private,
    Internal,
    Public,
    External,
}

/// From the strictest to the loosest. Old code's `constant` is `View`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mutability {
    Pure,
    View,
    NonPayable,
    Payable,
}

#[derive(Debug)]
pub struct Function {
    pub id: FunctionId,
    /// `constructor`, `fallback` or `receive` for those kinds.
    pub name: String,
    pub kind: FunctionKind,
    /// `None` for a free function.
    pub contract: Option<ContractId>,
    pub visibility: Visibility,
    pub mutability: Mutability,
    /// Marked `virtual`.
    pub is_virtual: bool,
    pub parameters: Vec<VariableId>,
    pub returns: Vec<VariableId>,
    /// Modifiers and base constructor calls, as written.
    pub invocations: Vec<Invocation>,
    pub body: Option<Block>,
    pub span: Span,
    pub header: Header,
    /// The NatSpec comments before it.
    pub docs: Option<Span>,
}

/// Where the parts of a function's header are, for fixes to edit by.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// From the first keyword to the last token before the body.
    pub span: Span,
    /// The name, or the keyword if there is none.
    pub name: Span,
    /// With its parentheses; empty for a modifier that has none.
    pub parameters: Span,
    /// `None` if it was left to the default.
    pub visibility: Option<Span>,
    pub mutability: Option<Span>,
    /// The byte after the last attribute or modifier, before any `returns`: where ` newModifier` goes.
    pub attributes_end: u32,
}

impl Function {
    /// Whether a transaction can start here.
    pub fn is_entry(&self) -> bool {
        match self.kind {
            FunctionKind::Function => self.visibility >= Visibility::Public,
            FunctionKind::Fallback | FunctionKind::Receive => true,
            FunctionKind::Constructor | FunctionKind::Modifier | FunctionKind::Yul => false,
        }
    }

    /// Declared `view`, `pure` or `constant`. Compilers before 0.5 did not enforce it.
    pub fn is_read_only(&self) -> bool {
        self.mutability <= Mutability::View
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VariableKind {
    /// In storage, or in transient storage: see `location`.
    State,
    Constant,
    Immutable,
    Parameter,
    Return,
    /// Also a Yul variable, and a parameter of a `try` or `catch` clause.
    Local,
    Field(StructId),
}

#[derive(Debug)]
pub struct Variable {
    pub id: VariableId,
    /// Empty if it has none.
    pub name: String,
    pub kind: VariableKind,
    /// Inferred, for `var`.
    pub ty: Type,
    /// Where its data lives, old code's defaults applied. `None` for a value on the stack, a constant or a field.
    pub location: Option<Location>,
    pub visibility: Visibility,
    pub contract: Option<ContractId>,
    /// The function that declares a parameter, a return variable or a local.
    pub function: Option<FunctionId>,
    /// Of a state variable, constant or immutable. A local's is in its [`StmtKind::Declare`](super::StmtKind).
    pub initializer: Option<Expr>,
    /// With the `;` of a state variable.
    pub span: Span,
    /// The type as written, or `var`.
    pub type_span: Span,
    /// The NatSpec comments before it.
    pub docs: Option<Span>,
}

impl Variable {
    /// A local, parameter or return variable that refers to storage.
    pub fn is_storage_pointer(&self) -> bool {
        self.kind != VariableKind::State && self.location == Some(Location::Storage)
    }
}

#[derive(Debug)]
pub struct Struct {
    pub id: StructId,
    pub name: String,
    pub contract: Option<ContractId>,
    pub fields: Vec<VariableId>,
    /// The id after `@custom:storage-location erc7201:`.
    pub namespace: Option<String>,
    pub span: Span,
    pub docs: Option<Span>,
}

#[derive(Debug)]
pub struct Enum {
    pub id: EnumId,
    pub name: String,
    pub contract: Option<ContractId>,
    pub members: Vec<String>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SignalKind {
    Event,
    Error,
}

/// An event or a custom error.
#[derive(Debug)]
pub struct Signal {
    pub id: SignalId,
    pub name: String,
    pub kind: SignalKind,
    pub contract: Option<ContractId>,
    pub parameters: Vec<VariableId>,
    pub span: Span,
}

/// `type Price is uint128`.
#[derive(Debug)]
pub struct ValueType {
    pub id: ValueTypeId,
    pub name: String,
    pub underlying: Type,
    pub span: Span,
}
