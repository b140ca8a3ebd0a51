//! Traces as text, for whoever writes a rule.

use std::fmt::Write;

use itertools::Itertools;

use super::{ContractAnalysis, Effect, Entry, Term, TermId};

/// Terms share their parts, so a full rendering can be exponentially long.
const DEPTH: usize = 7;

impl<'m> ContractAnalysis<'m> {
    /// An entry point's checks, writes and calls, one a line.
    pub fn describe(&self, entry: &Entry<'m>) -> String {
        let setup = if entry.is_setup { ", runs once" } else { "" };
        let mut text = format!("{}.{}: {:?}{setup}\n", self.contract.name, entry.function.name, entry.gate);
        let show = |id| self.show(id, DEPTH);
        for step in &entry.steps {
            let effect = match &step.effect {
                Effect::Require(condition) => format!("require {}", show(*condition)),
                Effect::Test(condition) => format!("if {}", show(*condition)),
                Effect::Write { place, value } => format!("{} = {}", show(*place), show(*value)),
                Effect::Call(call) => format!("call {}({})", call.name, call.operands().map(show).join(", ")),
                _ => continue,
            };
            let _ = writeln!(text, "{:>5}  {effect}", self.model.line(step.site.span));
        }
        text
    }

    fn show(&self, id: TermId, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else { return "..".to_owned() };
        let show = |id| self.show(id, depth);
        match &self.terms[id] {
            Term::Const(value) if value.bit_len() > 64 => format!("{value:#x}"),
            Term::Const(value) => value.to_string(),
            Term::Env(env) => format!("{env:?}"),
            Term::Input(it) | Term::Immutable(it) | Term::State(it) => self.model[*it].name.clone(),
            Term::Field(base, field) => format!("{}.{}", show(*base), self.model[*field].name),
            Term::Index(base, index) => format!("{}[{}]", show(*base), show(*index)),
            Term::Load { place, stored } => format!("{}{}", show(*place), if stored.is_some() { "'" } else { "" }),
            Term::Not(inner) => format!("!{}", show(*inner)),
            Term::And(a, b) => format!("({} && {})", show(*a), show(*b)),
            Term::Eq(a, b) => format!("({} == {})", show(*a), show(*b)),
            Term::Lt(a, b) => format!("({} < {})", show(*a), show(*b)),
            other => {
                let mut operands = Vec::new();
                other.for_each_operand(|operand| operands.push(show(operand)));
                let name = match other {
                    Term::Math(op, ..) => format!("{op:?}"),
                    Term::Apply(name, _) => (*name).to_owned(),
                    _ => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
                };
                format!("{name}({})", operands.join(", "))
            }
        }
    }
}
