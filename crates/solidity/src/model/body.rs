//! Statements and expressions, of Solidity and of Yul.

use super::{ContractId, FunctionId, Location, SignalId, Span, StructId, Type, U256, VariableId};

#[derive(Debug)]
pub struct Block {
    pub stmts: Vec<Stmt>,
    /// From `{` to `}`, both included.
    pub span: Span,
}

#[derive(Debug)]
pub struct Stmt {
    pub kind: StmtKind,
    /// With its `;`.
    pub span: Span,
}

#[derive(Debug)]
pub enum StmtKind {
    Block(Block),
    /// Its span starts at the keyword; the block's starts at `{`.
    Unchecked(Block),
    /// Inline assembly. Inside, opcodes are [`Callee::Opcode`], every value is a `uint256`, and `leave` is `Return`.
    Assembly(Block),
    /// `T a = x;`, `(T a, , T b) = x;`, `var a = x;` or Yul's `let`. A gap in a tuple is `None`.
    Declare {
        variables: Vec<Option<VariableId>>,
        value: Option<Expr>,
    },
    /// `require(..)` and `assert(..)` are calls of [`Builtin`]s, and arrive here.
    Expr(Expr),
    /// `else if` is an `If` in `otherwise`.
    If {
        condition: Expr,
        then: Box<Stmt>,
        otherwise: Option<Box<Stmt>>,
    },
    Loop(Box<Loop>),
    /// Yul only. The default case has no value.
    Switch {
        value: Expr,
        cases: Vec<(Option<U256>, Block)>,
    },
    /// The first clause runs on success, and the rest are the `catch` clauses.
    Try {
        call: Expr,
        clauses: Vec<Clause>,
    },
    Return(Option<Expr>),
    /// Also an event that old code calls without `emit`.
    Emit {
        event: Option<SignalId>,
        args: Vec<Expr>,
    },
    /// `revert E(..)`, `revert("..")`, `throw`, and Yul's `revert` and `invalid`.
    Revert {
        error: Option<SignalId>,
        args: Vec<Expr>,
    },
    Break,
    Continue,
    /// A modifier's `_;`.
    Placeholder,
}

/// `for`, `while` or `do ... while`.
#[derive(Debug)]
pub struct Loop {
    pub init: Option<Stmt>,
    pub condition: Option<Expr>,
    pub step: Option<Stmt>,
    pub body: Stmt,
    /// `do ... while`.
    pub body_first: bool,
}

#[derive(Debug)]
pub struct Clause {
    pub variables: Vec<VariableId>,
    pub block: Block,
}

/// Parentheses leave no node: the span of `(a + b)` includes them.
#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub ty: Type,
    /// Where the thing that it names lives: `Storage` for a state variable, a storage pointer, a call that returns
    /// one, and any element or field of these. `None` for a value on the stack.
    pub location: Option<Location>,
    /// Unique among a model's expressions, together with the kind: use it as the key of side tables.
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    /// With its unit applied. An address literal has the type `Address`, and an enum member its enum's.
    Number(U256),
    Bool(bool),
    /// A string or hex literal.
    Bytes(Vec<u8>),
    Variable(VariableId),
    /// Yul's `x.slot` (`x_slot` in old code). Assigning to it points a storage pointer somewhere.
    Slot(VariableId),
    /// `msg.sender`, `block.timestamp`, `now`, `this`; also Yul's `caller()`, `timestamp()` and their like.
    Env(Env),
    /// A struct's field.
    Field {
        base: Box<Expr>,
        field: VariableId,
    },
    /// `a.length`, `a.balance`, `f.selector`, `type(T).max` and their like.
    Property {
        base: Box<Expr>,
        property: Property,
    },
    Index {
        base: Box<Expr>,
        index: Box<Expr>,
    },
    Slice {
        base: Box<Expr>,
        start: Option<Box<Expr>>,
        end: Option<Box<Expr>>,
    },
    /// `checked` says whether overflow reverts here, by pragma and by `unchecked`.
    Unary {
        op: UnaryOp,
        operand: Box<Expr>,
        checked: bool,
    },
    /// A user-defined operator is a [`Call`] instead.
    Binary {
        op: BinaryOp,
        left: Box<Expr>,
        right: Box<Expr>,
        checked: bool,
    },
    /// `op` is that of `+=` and its like. The target may be a `Tuple`.
    Assign {
        target: Box<Expr>,
        op: Option<BinaryOp>,
        value: Box<Expr>,
        checked: bool,
    },
    Delete(Box<Expr>),
    Ternary {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// A gap is `None`.
    Tuple(Vec<Option<Expr>>),
    Array(Vec<Expr>),
    /// A conversion to this expression's type: `uint8(x)`, `payable(x)`, `IERC20(x)`, `Price.wrap(x)`.
    Convert(Box<Expr>),
    Call(Box<Call>),
    /// A function that is named and not called: `f`, `this.f`, `token.transfer`, `IERC20.transfer`.
    Function {
        receiver: Option<Box<Expr>>,
        function: FunctionId,
    },
    /// An event or error that is named and not raised.
    Signal(SignalId),
    /// A type as an argument, or `type(T)`. The type is this expression's.
    Type,
    /// A name that did not resolve, or a member of `base` that did not. Its text is under the span.
    Unknown {
        base: Option<Box<Expr>>,
    },
}

#[derive(Debug)]
pub struct Call {
    pub callee: Callee,
    /// In the order of the parameters, even if they were named. Through `using for`, the receiver is first.
    pub args: Vec<Expr>,
    /// Ether sent: `{value: x}`, `.value(x)`, or the argument of `send` and `transfer` (whose `args` are empty).
    pub value: Option<Expr>,
    pub gas: Option<Expr>,
    pub salt: Option<Expr>,
    /// The called name alone: `transfer` in `token.transfer(to, x)`.
    pub name: Span,
    /// False only for old code's `to.call.value(1);`, which lacks the last `()` and so sends nothing.
    pub is_made: bool,
}

impl Call {
    pub(super) fn plain(callee: Callee, args: Vec<Expr>, name: Span) -> Self {
        Self { callee, args, value: None, gas: None, salt: None, name, is_made: true }
    }
}

#[derive(Debug)]
pub enum Callee {
    /// Runs in this contract's context: its own, inherited, free, library and Yul functions.
    /// [`Model::target`](super::Model::target) gives the body that runs in a most-derived contract.
    Internal {
        function: FunctionId,
        dispatch: Dispatch,
    },
    /// A message call to a function of another contract, or of `this`.
    External {
        receiver: Expr,
        function: FunctionId,
    },
    /// A message call to the getter of a public variable.
    Getter {
        receiver: Expr,
        variable: VariableId,
    },
    LowLevel {
        receiver: Expr,
        kind: LowLevel,
    },
    /// `array.push(..)`.
    Push(Expr),
    /// `array.pop()`.
    Pop(Expr),
    Builtin(Builtin),
    /// A Yul builtin that has no other form here, by name: `sstore`, `delegatecall`, `add`. It has all its operands.
    Opcode(&'static str),
    /// `new C(..)`.
    New(ContractId),
    /// `new T[](n)`, `new bytes(n)`.
    Allocate,
    Struct(StructId),
    /// `E(..)` as the second argument of `require`.
    Error(SignalId),
    /// Through a value of function type.
    Pointer(Expr),
    /// Not resolved, most often for a missing import. With a receiver, take it for a message call.
    Unknown {
        receiver: Option<Expr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dispatch {
    /// `f()`: the most derived override.
    Virtual,
    /// `Base.f()`, a library's, a free or a private function.
    Static,
    /// `super.f()`, written in this contract.
    Super(ContractId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LowLevel {
    Call,
    DelegateCall,
    StaticCall,
    CallCode,
    Send,
    Transfer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    Require,
    Assert,
    /// `revert(..)` inside an expression. As a statement it is [`StmtKind::Revert`].
    Revert,
    /// Also `sha3`.
    Keccak256,
    Sha256,
    Ripemd160,
    Ecrecover,
    AddMod,
    MulMod,
    /// Also `block.blockhash`, and Yul's.
    BlockHash,
    BlobHash,
    /// Also `suicide`, and Yul's.
    SelfDestruct,
    AbiEncode,
    AbiEncodePacked,
    AbiEncodeWithSelector,
    AbiEncodeWithSignature,
    AbiEncodeCall,
    AbiDecode,
    /// `bytes.concat`, `string.concat`.
    Concat,
    /// `erc7201("id")`.
    Erc7201,
    /// Old code's `log0` to `log4`.
    Log,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Env {
    MsgSender,
    MsgValue,
    MsgData,
    MsgSig,
    TxOrigin,
    TxGasPrice,
    /// Also `now`.
    Timestamp,
    BlockNumber,
    Coinbase,
    /// `block.difficulty` and `block.prevrandao`.
    PrevRandao,
    GasLimit,
    BaseFee,
    BlobBaseFee,
    ChainId,
    /// `gasleft()` and `msg.gas`.
    GasLeft,
    This,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Property {
    Length,
    Balance,
    Code,
    CodeHash,
    Selector,
    /// Of an external function.
    Address,
    /// Yul's `x.offset`.
    Offset,
    Min,
    Max,
    InterfaceId,
    Name,
    CreationCode,
    RuntimeCode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Not,
    Neg,
    BitNot,
    PreInc,
    PreDec,
    PostInc,
    PostDec,
}

impl UnaryOp {
    /// Whether it assigns to its operand.
    pub fn writes(self) -> bool {
        matches!(self, Self::PreInc | Self::PreDec | Self::PostInc | Self::PostDec)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Pow,
    Shl,
    Shr,
    BitAnd,
    BitOr,
    BitXor,
    And,
    Or,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl BinaryOp {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}

impl Callee {
    /// The expression before the dot, or the pointer that is called.
    pub fn receiver(&self) -> Option<&Expr> {
        match self {
            Self::External { receiver, .. }
            | Self::Getter { receiver, .. }
            | Self::LowLevel { receiver, .. }
            | Self::Push(receiver)
            | Self::Pop(receiver)
            | Self::Pointer(receiver) => Some(receiver),
            Self::Unknown { receiver } => receiver.as_ref(),
            _ => None,
        }
    }
}

impl Expr {
    pub fn as_call(&self) -> Option<&Call> {
        match &self.kind {
            ExprKind::Call(call) => Some(call),
            _ => None,
        }
    }

    pub fn as_variable(&self) -> Option<VariableId> {
        match self.kind {
            ExprKind::Variable(variable) => Some(variable),
            _ => None,
        }
    }

    /// The expression under any conversions: `x` in `payable(address(x))`.
    pub fn unconverted(&self) -> &Expr {
        match &self.kind {
            ExprKind::Convert(inner) => inner.unconverted(),
            _ => self,
        }
    }

    /// The expression under any fields and indexes: `a` in `a[i].b.length`.
    pub fn root(&self) -> &Expr {
        match &self.kind {
            ExprKind::Field { base, .. }
            | ExprKind::Index { base, .. }
            | ExprKind::Slice { base, .. }
            | ExprKind::Property { base, property: Property::Length } => base.root(),
            _ => self,
        }
    }
}
