//! What the new code can do that the old could not.

use std::{collections::HashMap, sync::LazyLock};

use alloy_json_abi::{JsonAbi, StateMutability};
use alloy_primitives::{Address, U256, keccak256};
use salve_solidity::model::{Builtin, Callee, Env, Expr, ExprKind, Model, Span};

use super::{
    Problem,
    change::{Located, all_code},
    names::place,
    safety::dangerous_opcode,
};

/// The highest address of a precompile, which belongs to nobody.
const LAST_PRECOMPILE: u64 = 0x11;
/// The customary address to which nobody has a key.
const BURN: u64 = 0xdead;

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

/// Each dangerous opcode, proxy slot and fixed address that the new contract has more of than the old.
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
            Power::Opcode(_) | Power::ProxySlot(_) if *left > 0 => {
                *left -= 1;
                continue;
            }
            Power::Address(address) => Problem::new("fixed-address", format!("it adds the fixed address {address}")),
            Power::ProxySlot(name) => {
                Problem::new("proxy-slot", format!("it uses the proxy's {name} slot in one more place"))
            }
            Power::Opcode(kind) => Problem::new(kind, format!("it adds a `{kind}`")),
        };
        problems.push(problem.at(&place(new.model, span)));
    }
    problems
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Power {
    Opcode(&'static str),
    /// One of the slots in which a proxy keeps its implementation, admin or beacon.
    ProxySlot(&'static str),
    Address(Address),
}

fn powers(Located { model, id }: Located) -> Vec<(Power, Span)> {
    let mut found = Vec::new();
    let mut visit = |expr: &Expr| {
        found.extend(dangerous_opcode(expr).map(|kind| (Power::Opcode(kind), expr.span)));
        found.extend(proxy_slot(model, expr).map(|name| (Power::ProxySlot(name), expr.span)));
        found.extend(fixed_addresses(model, expr).map(|address| (Power::Address(address), expr.span)));
    };
    all_code(model, id).into_iter().for_each(|function| function.walk_exprs(&mut visit));
    for base in model.lineage(id) {
        let values = base.variables.iter().filter_map(|&variable| model[variable].initializer.as_ref());
        values.chain(base.bases.iter().flat_map(|base| &base.args)).for_each(|value| value.walk(&mut visit));
    }
    found
}

fn proxy_slot(model: &Model, expr: &Expr) -> Option<&'static str> {
    static SLOTS: LazyLock<[(U256, &str); 3]> = LazyLock::new(|| {
        ["implementation", "admin", "beacon"]
            .map(|name| (U256::from_be_bytes(keccak256(format!("eip1967.proxy.{name}")).0) - U256::ONE, name))
    });
    let value = model.constant(expr)?;
    SLOTS.iter().find(|(slot, _)| *slot == value).map(|&(_, name)| name)
}

/// How many calls the contract makes with a stated limit on gas.
pub(super) fn gas_limits(Located { model, id }: Located) -> usize {
    let mut count = 0;
    for function in all_code(model, id) {
        function.walk_exprs(&mut |expr| {
            let Some(call) = expr.as_call() else { return };
            let limit =
                if matches!(call.callee, Callee::Opcode("call")) { call.args.first() } else { call.gas.as_ref() };
            count += usize::from(limit.is_some_and(|limit| !matches!(limit.kind, ExprKind::Env(Env::GasLeft))));
        });
    }
    count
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
        .filter(|value| *value > U256::from(LAST_PRECOMPILE) && *value != U256::from(BURN))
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
