//! A feed's answer that is used however old it is.

use itertools::Itertools;
use salve_solidity::model::{Callee, Env, Expr, Function, Span, StmtKind, Type, VariableId, VariableKind};

use crate::{
    analysis::Site,
    detect::Facts,
    fix::{
        case::Case,
        change::{Code, code},
        draft::Draft,
        refusal::{Complaint, Condition},
        syntax::{self, Find},
        transplant::Transplant,
    },
};

const STALE: Complaint = Complaint { message: "stale price", error: "StalePrice", akin: &["stale", "outdated", "old"] };
/// The position of `updatedAt` among the five results of `latestRoundData`.
const UPDATED_AT: usize = 3;

/// Refuses an answer that is older than the contract's own limit.
pub(super) fn check_age<'a>(case: &Case<'a>) -> Option<Draft<'a>> {
    let &Facts::StaleOracle { updated_at, sibling_check, max_age, .. } = case.facts() else { return None };
    let (function, stmt) = (case.function(), case.stmt()?);
    let mut draft = case.draft(format!("refuse a stale answer in {}", function.name));
    let time = match updated_at {
        Some(id) => case.model[id].name.clone(),
        None => case.local_name(function, "updatedAt", stmt.span),
    };
    let limit = own_limit(case).or(max_age);
    let copied = sibling_check.and_then(|site| like_sibling(&mut draft, site, &time, limit));
    let check = match copied {
        Some(check) => check,
        None => {
            let limit = &case.place_of(function, limit.or_else(|| limit_of_feed(case))?, stmt.span.end)?;
            draft.check(function, Condition::compare(&format!("block.timestamp - {time}"), "<=", limit), &STALE)
        }
    };
    let call = case.expr()?;
    let declaration = format!("{} {time}", case.type_name(&Type::UINT256));
    match (&stmt.kind, &call.ty) {
        _ if updated_at.is_some() => draft.after(stmt.span, check),
        (StmtKind::Declare { variables, .. }, Type::Tuple(results)) if variables.len() == results.len() => {
            let position = if results.len() == 5 {
                UPDATED_AT
            } else {
                variables.iter().positions(Option::is_none).exactly_one().ok()?
            };
            fill_gap(&mut draft, Span { end: call.span.start, ..stmt.span }, position, &declaration)?;
            draft.after(stmt.span, check);
        }
        (StmtKind::Expr(assignment), Type::Tuple(results)) if results.len() == 5 => {
            fill_gap(&mut draft, syntax::assignment(assignment)?.0.span, UPDATED_AT, &time)?;
            draft.surround(stmt.span, |whole| code![declaration, ";\n", whole, "\n", check]);
        }
        _ => {
            let Callee::External { receiver, .. } = &call.as_call()?.callee else { return None };
            let Type::Contract(feed) = receiver.ty else { return None };
            case.model.members(feed).iter().find(|it| it.name == "latestRoundData" && call.ty.is_integer())?;
            let answer = case.local_name(function, "latest", call.span);
            let read =
                format!("(, int256 {answer},, {declaration},) = {}.latestRoundData();", case.quote(receiver.span));
            draft.before(syntax::always_evaluated_by(function, call.span)?.span, code![read, "\n", check]);
            draft.replace(call.span, answer);
        }
    }
    Some(draft)
}

/// Writes into the empty place of a tuple.
fn fill_gap(draft: &mut Draft<'_>, tuple: Span, position: usize, text: &str) -> Option<()> {
    let written = draft.case.text(tuple);
    let (start, _) = written.match_indices(['(', ',']).nth(position)?;
    let gap = written[start + 1..].split([',', ')']).next().filter(|gap| gap.trim().is_empty())?;
    let kept = if gap.contains('\n') { gap.len() } else { 0 };
    let gap_span = Span {
        start: tuple.start + (start + 1 + kept) as u32,
        end: tuple.start + (start + 1 + gap.len()) as u32,
        ..tuple
    };
    draft.replace(gap_span, if kept > 0 || position == 0 { text.to_owned() } else { format!(" {text}") });
    Some(())
}

/// The one number that is stored with the feed, in its record or under the same key, and that is named as an age.
fn limit_of_feed(case: &Case<'_>) -> Option<VariableId> {
    let model = case.model;
    let feed = syntax::resolved(case.function(), case.expr()?.as_call()?.callee.receiver()?);
    let holder = &model[syntax::container(feed)?];
    let beside: Vec<VariableId> = match holder.kind {
        VariableKind::Field(record) => model[record].fields.clone(),
        _ => model
            .state_variables(case.contract())
            .filter(|it| matches!(it.ty, Type::Mapping(..)))
            .map(|it| it.id)
            .collect(),
    };
    let is_age = |id: &VariableId| {
        let name = model[*id].name.to_lowercase();
        ["age", "heartbeat", "stale", "delay", "timeout"].iter().any(|word| name.contains(word))
    };
    beside.into_iter().filter(is_age).exactly_one().ok()
}

/// Feeds have heartbeats of their own: a limit that nothing reads, named like the sibling's, is this feed's.
fn own_limit(case: &Case<'_>) -> Option<VariableId> {
    let &Facts::StaleOracle { max_age: Some(siblings), .. } = case.facts() else { return None };
    let model = case.model;
    let words = |id: VariableId| {
        let spaced = model[id].name.chars().flat_map(|it| {
            [(it.is_uppercase() && model[id].name.contains(char::is_lowercase)).then_some('_'), Some(it)]
        });
        spaced.flatten().collect::<String>().to_lowercase().split('_').map(str::to_owned).collect_vec()
    };
    let is_compared = |id| case.own_functions().flat_map(syntax::checks).any(|check| check.condition.uses(id));
    let declared = model.lineage(case.contract()).flat_map(|base| &base.variables).copied();
    let alike = |&id: &VariableId| {
        model[id].ty == model[siblings].ty
            && words(id).iter().filter(|it| words(siblings).contains(it)).count() + 1 >= words(siblings).len().max(2)
    };
    declared.filter(|&id| id != siblings && !is_compared(id)).filter(alike).exactly_one().ok()
}

/// The sibling's test of the age, alone, on our own answer.
fn like_sibling<'a>(draft: &mut Draft<'a>, site: Site, time: &str, limit: Option<VariableId>) -> Option<Code> {
    let case = draft.case;
    let &Facts::StaleOracle { max_age, .. } = case.facts() else { return None };
    let (source, check) = (&case.model[site.function], syntax::as_check(case.stmt_at(site)?)?);
    let with_locals = |expr: &'a Expr| {
        expr.exprs().into_iter().flat_map(move |it| syntax::resolved(source, it).exprs()).collect_vec()
    };
    let ages = check
        .demands()
        .into_iter()
        .filter(|(part, _)| with_locals(part).iter().any(|it| syntax::is_env(it, Env::Timestamp)));
    let ages = ages.collect_vec();
    let their_time = ages
        .iter()
        .flat_map(|(part, _)| with_locals(part))
        .find_map(|it| reported_time(&case, source, it.as_variable()?))?;
    let mut transplant = Transplant::new(&case, source, case.function());
    transplant.give(their_time, time);
    let conditions = ages.into_iter().map(|(part, wanted)| {
        let mut text = transplant.carry(part.span)?;
        if let Some((theirs, ours)) = max_age.zip(limit) {
            text = text.replace(&case.model[theirs].name, &case.model[ours].name);
        }
        let negated = format!("!{}", syntax::as_operand(part, text.clone()));
        Some(if wanted { Condition::new(text, negated) } else { Condition::new(negated, text) })
    });
    let condition = conditions.collect::<Option<Vec<_>>>()?.into_iter().reduce(Condition::and)?;
    Some(draft.check_like(case.function(), check, condition, &STALE))
}

/// The variable, if it receives a feed's time: one of several results of a call, or a helper's first number.
fn reported_time(case: &Case<'_>, function: &Function, id: VariableId) -> Option<VariableId> {
    let is_result = syntax::declaration(function, id)
        .is_some_and(|it| matches!(&it.kind, StmtKind::Declare { variables, .. } if variables.len() > 1));
    let first_number = function.parameters.iter().find(|&&it| matches!(case.model[it].ty, Type::Uint(_)));
    (is_result || first_number == Some(&id) && !function.is_entry()).then_some(id)
}
