//! Places in the source, as rules hand them to probes and fixes.

use salve_solidity::model::{FunctionId, Span};

/// An expression, with the statement and the function or modifier that hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: FunctionId,
    pub span: Span,
    /// The innermost statement, or the modifier's invocation in a function's header.
    pub statement: Span,
}

/// A piece of source that protects a function, and can be copied to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protection {
    /// An invocation in a header, such as `onlyRole(MINTER)`.
    Modifier(Span),
    /// A statement in a body, such as `require(msg.sender == owner);` or `_checkOwner();`.
    Statement(Span),
}

impl Protection {
    pub fn span(self) -> Span {
        match self {
            Self::Modifier(span) | Self::Statement(span) => span,
        }
    }
}

/// A check on the caller, as one entry point makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    /// The public function that has the check.
    pub entry: FunctionId,
    /// The outermost place in the user's code that brings the check in.
    pub protection: Protection,
    /// The condition itself, which may be in a dependency.
    pub check: Site,
}

/// A reentrancy lock, as one entry point takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockUse {
    pub entry: FunctionId,
    pub protection: Protection,
}
