//! Changes to copies that are never stored.

use salve_solidity::model::{Expr, ExprKind, Function, Location, Node, StmtKind, VariableId};

use super::LOST_WRITE;
use crate::{
    analysis::{ContractAnalysis, Site},
    detect::{Facts, Hit},
};

pub(super) fn check(cx: &ContractAnalysis<'_>, hits: &mut Vec<Hit>) {
    let own = cx.contract.functions.iter().map(|&id| &cx.model[id]);
    for function in own.filter(|function| !function.is_read_only()) {
        function.walk_stmts(&mut |stmt| {
            if let StmtKind::Declare { variables, value: Some(value) } = &stmt.kind
                && let [Some(copy)] = variables[..]
                && cx.model[copy].location == Some(Location::Memory)
                && value.location == Some(Location::Storage)
            {
                hits.extend(lost_write(cx, function, copy, value));
            }
        });
    }
}

/// The field of `copy` that an expression names.
fn field_of(expr: &Expr, copy: VariableId) -> Option<VariableId> {
    match &expr.kind {
        ExprKind::Field { base, field } if base.as_variable() == Some(copy) => Some(*field),
        _ => None,
    }
}

fn lost_write(cx: &ContractAnalysis<'_>, function: &Function, copy: VariableId, source: &Expr) -> Option<Hit> {
    let (mut assignments, mut fields, mut mentions) = (Vec::new(), Vec::new(), Vec::new());
    let (mut statement, mut is_stored) = (function.span, false);
    function.walk(&mut |node| match node {
        Node::Stmt(stmt) => statement = stmt.span,
        Node::Expr(expr) => {
            let target = match &expr.kind {
                ExprKind::Assign { target, .. } | ExprKind::Delete(target) => Some(target),
                ExprKind::Unary { op, operand, .. } if op.writes() => Some(operand),
                _ => None,
            };
            let site = Site { function: function.id, span: expr.span, statement };
            assignments.extend(target.and_then(|target| field_of(target, copy)).map(|field| (site, field)));
            is_stored |= target.is_some_and(|it| {
                it.location == Some(Location::Storage) && cx.model.text(it.span).starts_with(cx.model.text(source.span))
            });
            // Logging the new value does not keep it.
            let is_logged = cx.model.text(statement).starts_with("emit");
            fields.extend(field_of(expr, copy).map(|field| (expr.span, (!is_logged).then_some(field))));
            mentions.extend((expr.as_variable() == Some(copy) && !is_logged).then_some(expr.span));
        }
    });
    let (site, field) = assignments.into_iter().find(|&(site, field)| {
        let is_read = fields.iter().any(|&(span, read)| span.start >= site.span.end && read == Some(field));
        let escapes =
            mentions.iter().any(|it| it.start >= site.span.end && !fields.iter().any(|field| field.0.contains(*it)));
        !is_read && !escapes && !is_stored
    })?;
    let message = format!(
        "`{}` is a copy in memory, so this change of `{}` is never stored",
        cx.model[copy].name, cx.model[field].name
    );
    let entry = cx.entries.iter().find(|entry| entry.frames.iter().any(|frame| frame.function == function.id));
    let hit = Hit::at(&LOST_WRITE, entry.map_or(function.id, |entry| entry.function.id), site, message);
    Some(hit.related(cx.model[copy].span, "the copy is made here").facts(Facts::LostWrite { copy }))
}
