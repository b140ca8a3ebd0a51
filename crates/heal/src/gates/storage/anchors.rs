//! The slots at which code places a struct by hand. A tag says where a namespace should be, and these say where it is.

use std::collections::BTreeMap;

use alloy_primitives::U256;
use salve_solidity::model::{ContractId, Expr, ExprKind, Function, Model, Span, StmtKind, StructId, Type};

use crate::gates::change::all_code;

const MAX_DEPTH: u8 = 8;

/// Each struct that sits at a constant slot, with the code that puts it there.
pub(super) fn anchors(model: &Model, contract: ContractId) -> BTreeMap<(U256, StructId), Span> {
    let mut found = BTreeMap::new();
    for function in all_code(model, contract) {
        let slot = |expr| value(model, contract, function, expr, MAX_DEPTH);
        for (pointee, expr) in pointings(model, function) {
            found.extend(slot(expr).map(|slot| ((slot, pointee), expr.span)));
        }
        // A helper that points at whatever slot it is given.
        function.walk_exprs(&mut |expr| {
            let Some(call) = expr.as_call() else { return };
            let Some(helper) = model.target(contract, call).map(|id| &model[id]) else { return };
            for (pointee, source) in pointings(model, helper) {
                let position = helper.parameters.iter().position(|&id| Some(id) == source.as_variable());
                found.extend(position.and_then(|at| slot(call.args.get(at)?)).map(|slot| ((slot, pointee), expr.span)));
            }
        });
    }
    found
}

/// Each `pointer.slot := value`.
fn pointings<'a>(model: &Model, function: &'a Function) -> Vec<(StructId, &'a Expr)> {
    let mut found = Vec::new();
    function.walk_exprs(&mut |expr| {
        if let ExprKind::Assign { target, value, .. } = &expr.kind
            && let ExprKind::Slot(pointer) = target.kind
            && let Type::Struct(pointee) = model[pointer].ty
        {
            found.push((pointee, &**value));
        }
    });
    found
}

/// A constant, seen through local variables and functions that only return one.
fn value(model: &Model, contract: ContractId, function: &Function, expr: &Expr, depth: u8) -> Option<U256> {
    let depth = depth.checked_sub(1)?;
    model.constant(expr).or_else(|| {
        let expr = expr.unconverted();
        let callee = expr.as_call().and_then(|call| model.target(contract, call)).map(|id| &model[id]);
        let mut sources = Vec::new();
        callee.unwrap_or(function).walk_stmts(&mut |stmt| match &stmt.kind {
            StmtKind::Return(Some(source)) if callee.is_some() => sources.push(source),
            StmtKind::Declare { variables, value: Some(source) } if variables[..] == [expr.as_variable()] => {
                sources.push(source);
            }
            _ => {}
        });
        let [source] = sources[..] else { return None };
        value(model, contract, callee.unwrap_or(function), source, depth)
    })
}
