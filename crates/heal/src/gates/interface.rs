//! Whether callers and indexers of the old code can use the new.

use alloy_json_abi::{Event, Function, JsonAbi, StateMutability};
use itertools::Itertools;

use super::Problem;

/// `allowed` says whether a person has declared a change to the function or event with this signature.
pub(super) fn compare(old: &JsonAbi, new: &JsonAbi, allowed: &dyn Fn(&str) -> bool) -> Vec<Problem> {
    let functions = old.functions().filter(|before| !allowed(&before.signature()));
    let events = old.events().filter(|before| !allowed(&before.signature()));
    let mut problems: Vec<_> = functions.filter_map(|before| function_problem(before, new)).collect();
    problems.extend(events.filter_map(|before| event_problem(before, new)));

    let catch_alls = |abi: &JsonAbi| {
        [
            ("receive()", abi.receive.map(|it| it.state_mutability)),
            ("fallback()", abi.fallback.map(|it| it.state_mutability)),
        ]
    };
    for ((name, before), (_, after)) in catch_alls(old).into_iter().zip(catch_alls(new)) {
        match (before, after) {
            _ if allowed(name) => {}
            (Some(_), None) => problems.push(dropped(name)),
            (Some(before), Some(after)) if before != after => problems.push(mutability(name, before, after)),
            _ => {}
        }
    }
    problems
}

fn function_problem(before: &Function, new: &JsonAbi) -> Option<Problem> {
    let signature = before.signature();
    let Some(after) = new.function(&before.name).into_iter().flatten().find(|after| after.signature() == signature)
    else {
        return Some(dropped(&signature));
    };
    let returns = |function: &Function| function.outputs.iter().map(|output| output.selector_type()).join(",");
    let is_read_only =
        |function: &Function| matches!(function.state_mutability, StateMutability::Pure | StateMutability::View);
    if before.state_mutability != after.state_mutability && !(is_read_only(before) && is_read_only(after)) {
        return Some(mutability(&signature, before.state_mutability, after.state_mutability));
    }
    (returns(before) != returns(after)).then(|| {
        Problem::new(
            "return-type",
            format!("`{signature}` returned ({}), and now returns ({})", returns(before), returns(after)),
        )
    })
}

fn event_problem(before: &Event, new: &JsonAbi) -> Option<Problem> {
    let form = |event: &Event| {
        (event.signature(), event.anonymous, event.inputs.iter().map(|input| input.indexed).collect_vec())
    };
    (!new.events().any(|after| form(after) == form(before))).then(|| {
        Problem::new("event-changed", format!("event `{}` is gone, or indexed differently", before.signature()))
    })
}

fn dropped(signature: &str) -> Problem {
    let name = signature.split('(').next().unwrap_or(signature);
    Problem::new("selector-dropped", format!("`{signature}` is gone"))
        .help(format!("keep it, or declare the removal with `--allow-change {name}`"))
}

fn mutability(signature: &str, before: StateMutability, after: StateMutability) -> Problem {
    Problem::new(
        "mutability",
        format!("`{signature}` was {}, and is now {}", before.as_json_str(), after.as_json_str()),
    )
}
