//! The user's own regular-expression rules.

use salve_solidity::model::Model;

use super::{
    PatternRule,
    engine::{Claim, Engine, Run, code_of, reported, reported_span},
};

pub(super) fn run(model: &Model, rules: &[PatternRule]) -> Run {
    let mut run = Run::new(Engine::Patterns);
    for file in reported(model) {
        let code = code_of(file);
        for rule in rules {
            let mut last_line = 0;
            for found in rule.pattern.0.find_iter(&code) {
                // A match that starts or ends in white space may do so inside a comment.
                let start = found.end() - found.as_str().trim_start().len();
                let bytes = start..start + found.as_str().trim().len();
                let Some(span) = reported_span(model, &file.path, bytes) else { continue };
                if std::mem::replace(&mut last_line, model.line(span)) != last_line {
                    let (id, message) = (rule.id.0.clone(), rule.message.clone());
                    let claim =
                        Claim { engine: run.engine, class: rule.class, rule: id, severity: rule.severity, message };
                    run.findings.push(claim.at(model, span));
                }
            }
        }
    }
    run
}
