//! Locals that live in the wrong place.

use itertools::Itertools;
use salve_solidity::model::{Callee, Span, Stmt, StmtKind, Type, Variable};

use crate::{
    detect::Facts,
    fix::{
        case::Case,
        draft::Draft,
        effects::in_storage,
        syntax::{self, Find},
    },
};

/// A pointer that was never aimed becomes a value in memory.
pub(super) fn use_memory<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let &Facts::UninitializedStorage { variable, .. } = case.facts() else { return None };
    let (function, variable) = (case.function(), &case.model[variable]);
    let grows = function
        .has(|it| it.as_call().is_some_and(|call| matches!(&call.callee, Callee::Push(it) if it.uses(variable.id))));
    (!grows && !matches!(variable.ty, Type::Mapping(..))).then_some(())?;
    let mut draft = case.draft(format!("keep {} in memory in {}", variable.name, function.name));
    draft.replace(location(case, variable), " memory ");
    let width = if let Type::Struct(record) = variable.ty { case.model[record].fields.len() } else { 1 };
    let mut overlapped = case.model.state_variables(case.contract()).take(width);
    if let Some(read) = overlapped.find(|it| !it.ty.is_reference() && function.uses(it.id)) {
        draft.changes_honest_use(&format!("it went by {}, which it had just overwritten", read.name));
    }
    Some(draft)
}

/// A copy that is changed and dropped becomes a pointer to the record itself.
pub(super) fn use_storage<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let &Facts::LostWrite { copy, .. } = case.facts() else { return None };
    let (model, copy) = (case.model, &case.model[copy]);
    let function = &model[copy.function?];
    let mut draft = case.draft(format!("change the stored record through {} in {}", copy.name, function.name));
    draft.replace(location(case, copy), " storage ");
    match syntax::definition(function, copy.id) {
        Some(original) if in_storage(original) => {}
        // A getter that made the copy returns the pointer instead.
        Some(value) => {
            let getter = &model[model.target(case.contract(), value.as_call()?)?];
            (!getter.is_entry() && in_storage(syntax::returned(getter)?)).then_some(())?;
            draft.replace(location(case, &model[*getter.returns.iter().exactly_one().ok()?]), " storage");
        }
        None => function.parameters.contains(&copy.id).then_some(()).filter(|()| !function.is_entry())?,
    }
    Some(draft)
}

/// Stores the changed copy after its last change.
pub(super) fn write_back<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let &Facts::LostWrite { copy, .. } = case.facts() else { return None };
    let function = &case.model[case.model[copy].function?];
    let original =
        syntax::definition(function, copy).filter(|it| in_storage(it) && case.effects_of(it).is_read_only())?;
    let (block, _) = syntax::block_of(function, syntax::declaration(function, copy)?.span)?;
    let changes = |stmt: &&'a Stmt| {
        !matches!(stmt.kind, StmtKind::Declare { .. }) && case.effects_of_stmt(stmt).writes.contains(&copy)
    };
    let name = &case.model[copy].name;
    let mut draft = case.draft(format!("store the changed {name} in {}", function.name));
    draft.after(block.iter().rfind(changes)?.span, format!("{} = {name};", case.quote(original.span)));
    Some(draft)
}

/// What stands between a variable's type and its name.
fn location(case: &Case<'_>, variable: &Variable) -> Span {
    let rest = Span { start: variable.type_span.end, ..variable.span };
    let name_at = case.text(rest).rfind(&variable.name).unwrap_or_default();
    Span { end: rest.start + name_at as u32, ..rest }
}
