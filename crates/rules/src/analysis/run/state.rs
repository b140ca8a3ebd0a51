//! What is known at one point of a run, and how branches split and join it.

use salve_solidity::model::{Span, VariableId};

use super::Runner;
use crate::analysis::{
    Effect, Taint, Term, TermId, Terms,
    trace::{Fact, Path},
};

/// How far back a branch looks for a fact that decides it.
const RECENT_FACTS: usize = 64;

#[derive(Clone)]
pub(super) struct State {
    /// False once every path to here has reverted or left.
    pub(super) alive: bool,
    pub(super) path: Path,
    /// Of the current function and its modifiers. A storage pointer holds a `Load` of its place.
    pub(super) locals: Vec<(VariableId, TermId)>,
    pub(super) stored: Vec<(TermId, TermId)>,
    /// An input that was checked to be the caller.
    pub(super) caller_alias: Option<TermId>,
}

fn lookup<K: PartialEq>(pairs: &[(K, TermId)], key: K) -> Option<TermId> {
    pairs.iter().find(|pair| pair.0 == key).map(|pair| pair.1)
}

impl State {
    pub(super) fn start() -> Self {
        Self { alive: true, path: None, locals: Vec::new(), stored: Vec::new(), caller_alias: None }
    }

    pub(super) fn get(&self, variable: VariableId) -> Option<TermId> {
        lookup(&self.locals, variable)
    }

    pub(super) fn set(&mut self, variable: VariableId, value: TermId) {
        match self.locals.iter_mut().find(|local| local.0 == variable) {
            Some(local) => local.1 = value,
            None => self.locals.push((variable, value)),
        }
    }

    /// Ends this path here, and gives its state to go on elsewhere.
    pub(super) fn leave(&mut self) -> Self {
        let left = self.clone();
        self.alive = false;
        left
    }
}

impl Runner<'_, '_> {
    pub(super) fn load(&mut self, place: TermId) -> TermId {
        let stored = lookup(&self.state.stored, place).or_else(|| match self.terms[place] {
            Term::Field(base, field) => Some(self.terms.field(lookup(&self.state.stored, base)?, field)),
            _ => None,
        });
        self.terms.intern(Term::Load { place, stored })
    }

    pub(super) fn read(&mut self, place: TermId) -> TermId {
        self.trace.reads.push((self.trace.steps.len(), place));
        self.load(place)
    }

    pub(super) fn write(&mut self, place: TermId, value: TermId, span: Span) {
        let terms = &*self.terms;
        self.state.stored.retain(|&(old, _)| !terms.enclosing(old).any(|part| part == place));
        self.state.stored.push((place, value));
        self.record(Effect::Write { place, value }, span);
    }

    pub(super) fn assume(&mut self, condition: TermId, is_branch: bool) {
        if let Term::And(first, second) = self.terms[condition] {
            self.assume(first, is_branch);
            self.assume(second, is_branch);
        } else if self.decided(condition).is_none() {
            self.trace.facts.push(Fact { parent: self.state.path, condition, is_branch });
            self.state.path = Some(self.trace.facts.len() - 1);
            if let Term::Eq(Terms::SENDER, other) = self.terms[condition]
                && matches!(self.terms[other], Term::Input(_) | Term::Field(..))
            {
                self.state.caller_alias = Some(other);
            }
        }
    }

    /// Whether a condition is already known to hold, or to fail.
    fn decided(&self, condition: TermId) -> Option<bool> {
        if let Some(value) = self.terms.constant(condition) {
            return Some(!value.is_zero());
        }
        let facts = std::iter::successors(self.state.path, |&fact| self.trace.facts[fact].parent);
        // Another contract may have called back and changed storage.
        let oldest = if self.terms.depends_on(condition, Taint::STORAGE) { self.facts_before_call } else { 0 };
        facts
            .take(RECENT_FACTS)
            .take_while(|&fact| fact >= oldest)
            .map(|fact| self.trace.facts[fact].condition)
            .find_map(|known| {
                (known == condition || self.terms.are_opposite(known, condition)).then_some(known == condition)
            })
    }

    pub(super) fn require(&mut self, condition: TermId, span: Span) {
        let condition = self.terms.truthy(condition);
        if condition == Terms::ZERO {
            self.state.alive = false;
        } else if condition != Terms::ONE {
            self.record(Effect::Require(condition), span);
            self.assume(condition, false);
        }
    }

    /// Runs `arm` for both outcomes of a condition, and joins them. If one always reverts, the test was a check.
    pub(super) fn branch(&mut self, condition: TermId, span: Span, mut arm: impl FnMut(&mut Self, bool)) {
        if !self.state.alive {
            return;
        }
        let condition = self.terms.truthy(condition);
        if let Some(holds) = self.decided(condition) {
            return arm(self, holds);
        }
        let test = self.trace.steps.len();
        self.record(Effect::Test(condition), span);
        let opposite = self.terms.negate(condition);
        let before = self.state.clone();

        let first_fact = self.trace.facts.len();
        self.assume(condition, true);
        let own_facts = first_fact..self.trace.facts.len();
        let then_reverts = self.always_reverts(|runner| arm(runner, true));
        let then = std::mem::replace(&mut self.state, before);

        self.assume(opposite, !then_reverts);
        if self.always_reverts(|runner| arm(runner, false)) {
            self.trace.facts[own_facts].iter_mut().for_each(|fact| fact.is_branch = false);
            self.trace.steps[test].effect = Effect::Require(condition);
        } else if then_reverts {
            self.trace.steps[test].effect = Effect::Require(opposite);
        }
        self.join(then);
    }

    /// Runs some code, and forgets its steps if it can only revert.
    fn always_reverts(&mut self, code: impl FnOnce(&mut Self)) -> bool {
        let exits = |runner: &Self| runner.returned.len() + runner.left_loop.len() + runner.halted.len();
        let (steps, reads, exits_before) = (self.trace.steps.len(), self.trace.reads.len(), exits(self));
        code(self);
        let reverts = !self.state.alive && exits(self) == exits_before;
        if reverts {
            self.trace.steps.truncate(steps);
            self.trace.reads.truncate(reads);
        }
        reverts
    }

    /// The newest first, so that the two ways of each branch meet and cancel out.
    pub(super) fn join_all(&mut self, states: Vec<State>) {
        states.into_iter().rev().for_each(|state| self.join(state));
    }

    fn join(&mut self, other: State) {
        if !other.alive {
            return;
        }
        if !self.state.alive {
            self.state = other;
            return;
        }
        let condition = self.join_paths(other.path);
        self.state.caller_alias = self.state.caller_alias.filter(|&alias| other.caller_alias == Some(alias));
        for (variable, theirs) in other.locals {
            let ours = self.state.get(variable).unwrap_or(theirs);
            let value = self.terms.choice(condition, theirs, ours);
            self.state.set(variable, value);
        }
        if other.stored == self.state.stored {
            return;
        }
        let ours = std::mem::take(&mut self.state.stored);
        let only_theirs = other.stored.iter().filter(|pair| lookup(&ours, pair.0).is_none());
        for &(place, _) in ours.iter().chain(only_theirs) {
            let untouched = self.terms.intern(Term::Load { place, stored: None });
            let [theirs, ours] = [&other.stored, &ours].map(|stored| lookup(stored, place).unwrap_or(untouched));
            self.state.stored.push((place, self.terms.choice(condition, theirs, ours)));
        }
    }

    /// Keeps what two paths share, and that one of them was taken. Gives the condition for the other one.
    fn join_paths(&mut self, mut other: Path) -> TermId {
        let (mut theirs, mut ours) = (Vec::new(), Vec::new());
        while other != self.state.path {
            let (path, facts) =
                if other > self.state.path { (&mut other, &mut theirs) } else { (&mut self.state.path, &mut ours) };
            let Some(fact) = path.map(|fact| &self.trace.facts[fact]) else { break };
            facts.push(fact.condition);
            *path = fact.parent;
        }
        let [all_theirs, all_ours] =
            [&theirs, &ours].map(|facts| facts.iter().rev().fold(Terms::ONE, |all, &fact| self.terms.and(all, fact)));
        let either = self.terms.or(all_theirs, all_ours);
        self.assume(either, false);
        match (theirs.last(), ours.last()) {
            (Some(&first), Some(&second)) if self.terms.are_opposite(first, second) => first,
            (None, _) => self.terms.negate(all_ours),
            _ => all_theirs,
        }
    }
}
