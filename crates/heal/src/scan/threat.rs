//! The threat lane: functions that are built like a bug in the knowledge base.

use salve_core::{LaneOutcome, Severity};
use salve_kb::{Embedding, Kb, Partition};
use salve_solidity::model::{FunctionKind, Model};

use super::engine::{Claim, Engine, Run, one_line};

/// From here a likeness supports another lane's finding of the same class in that function.
const SUPPORTS: f32 = 0.6;
/// From here it is reported by itself. A function with the bug fixed is often still 90% like it.
const STANDS_ALONE: f32 = 0.95;

pub(super) fn run(model: &Model, kb: &Kb) -> Run {
    let mut run = Run::new(Engine::Threat);
    let functions: Vec<_> = (model.functions().iter())
        .filter(|function| model[function.span.file].reported && function.kind != FunctionKind::Yul)
        .filter(|function| function.body.as_ref().is_some_and(|body| !body.stmts.is_empty()))
        .collect();
    let queries: Vec<_> = functions.iter().map(|function| Embedding::of_function(model, function.id)).collect();
    let matches = kb.search(Partition::Bugs, &queries, SUPPORTS).unwrap_or_else(|error| {
        run.note(LaneOutcome::Failed, error.to_string());
        Vec::new()
    });
    for (function, matches) in functions.iter().zip(matches) {
        for (rank, found) in matches.into_iter().enumerate() {
            let (percent, title) = (found.similarity * 100.0, one_line(&found.entry.title));
            let claim = Claim {
                engine: Engine::Threat,
                class: found.entry.class,
                rule: "known-bug".into(),
                severity: Severity::Low,
                message: format!("`{}` is {percent:.0}% like a known bug: {title}", function.name),
            };
            let list = if rank == 0 && found.similarity >= STANDS_ALONE { &mut run.findings } else { &mut run.hints };
            list.push(claim.at(model, function.header.name));
        }
    }
    run
}
