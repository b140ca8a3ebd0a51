//! What the new code can do that the old could not.

use std::collections::HashMap;

use alloy_json_abi::{JsonAbi, StateMutability};
use alloy_primitives::{Address, U256};
use salve_solidity::model::{Builtin, Callee, Env, Expr, ExprKind, Model, Span};

use super::{
    Problem,
    change::{Located, all_code},
    names::place,
    safety::dangerous_opcode,
};

/// The highest address of a precompile, which belongs to nobody.
const LAST_PRECOMPILE: u64 = 0x11;

/// The signatures of the state-changing entries that only `new` has.
pub(super) fn new_selectors(old: &JsonAbi, new: &JsonAbi) -> Vec<String> {
    let entries = |abi: &JsonAbi| -> Vec<String> {
        let writes = abi
            .functions()
            .filter(|it| matches!(it.state_mutability, StateMutability::NonPayable | StateMutability::Payable));
        let catch_alls = [abi.receive.map(|_| "receive()".to_owned()), abi.fallback.map(|_| "fallback()".to_owned())];
        writes.map(|function| function.signature()).chain(catch_alls.into_iter().flatten()).collect()
    };
    let before = entries(old);
    entries(new).into_iter().filter(|signature| !before.contains(signature)).collect()
}

/// Each dangerous opcode and fixed address that the new contract has more of than the old.
pub(super) fn gained(old: Located, new: Located) -> Vec<Problem> {
    let mut had: HashMap<Power, usize> = HashMap::new();
    for (power, _) in powers(old) {
        *had.entry(power).or_default() += 1;
    }
    let mut problems = Vec::new();
    for (power, span) in powers(new) {
        let left = had.entry(power).or_default();
        let problem = match power {
            // An address that the old code trusts may be named once more, in a guard for instance.
            Power::Address(_) if *left > 0 => continue,
            Power::Opcode(_) if *left > 0 => {
                *left -= 1;
                continue;
            }
            Power::Address(address) => Problem::new("fixed-address", format!("it adds the fixed address {address}")),
            Power::Opcode(kind) => Problem::new(kind, format!("it adds a `{kind}`")),
        };
        problems.push(problem.at(&place(new.model, span)));
    }
    problems
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Power {
    Opcode(&'static str),
    Address(Address),
}

fn powers(Located { model, id }: Located) -> Vec<(Power, Span)> {
    let mut found = Vec::new();
    let mut visit = |expr: &Expr| {
        found.extend(dangerous_opcode(expr).map(|kind| (Power::Opcode(kind), expr.span)));
        found.extend(fixed_addresses(model, expr).map(|address| (Power::Address(address), expr.span)));
    };
    all_code(model, id).into_iter().for_each(|function| function.walk_exprs(&mut visit));
    for base in model.lineage(id) {
        let values = base.variables.iter().filter_map(|&variable| model[variable].initializer.as_ref());
        values.chain(base.bases.iter().flat_map(|base| &base.args)).for_each(|value| value.walk(&mut visit));
    }
    found
}

/// Constants that are used as an account: typed as one, compared with one, or called from assembly.
fn fixed_addresses(model: &Model, expr: &Expr) -> impl Iterator<Item = Address> {
    let suspects = match &expr.kind {
        _ if expr.ty.is_account() => vec![expr],
        ExprKind::Binary { op, left, right, .. } if op.is_comparison() => compared(left, right),
        ExprKind::Call(call) => match (&call.callee, &call.args[..]) {
            (Callee::Opcode("call" | "staticcall"), [_, target, ..]) => vec![target],
            (Callee::Opcode("eq" | "xor" | "sub"), [left, right]) => compared(left, right),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    };
    let values: Vec<U256> = suspects.into_iter().filter_map(|suspect| model.constant(suspect)).collect();
    values
        .into_iter()
        .filter(|value| *value > U256::from(LAST_PRECOMPILE))
        .map(|value| Address::from_word(value.into()))
}

/// The operands that are compared with an account.
fn compared<'a>(left: &'a Expr, right: &'a Expr) -> Vec<&'a Expr> {
    let sides = [(left, right), (right, left)].into_iter();
    sides.filter(|(account, _)| stands_for_account(account)).map(|(_, other)| other).collect()
}

/// An account, also as a number or behind a hash.
fn stands_for_account(expr: &Expr) -> bool {
    let is_caller = |expr: &Expr| matches!(expr.kind, ExprKind::Env(Env::MsgSender | Env::TxOrigin));
    let inner = expr.unconverted();
    let is_hash = inner
        .as_call()
        .is_some_and(|call| matches!(call.callee, Callee::Builtin(Builtin::Keccak256 | Builtin::Sha256)));
    inner.ty.is_account() || is_caller(inner) || (is_hash && inner.any(is_caller))
}
