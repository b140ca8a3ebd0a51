//! Carries code from one function to another, with the first one's locals put in the second one's terms.

use std::{cell::RefCell, mem::discriminant};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use salve_solidity::model::{
    Call, Callee, Env, Expr, ExprKind, Function, Span, StmtKind, Type, Variable, VariableId, VariableKind, Visibility,
};

use super::{
    case::Case,
    effects::in_storage,
    syntax::{self, Find},
};

/// A local of the source function, or with `None`, its `msg.sender`.
type Subject = Option<VariableId>;

pub(super) struct Transplant<'a> {
    case: Case<'a>,
    from: &'a Function,
    to: &'a Function,
    given: FxHashMap<VariableId, String>,
    /// What stands in the same place as each subject, wherever the two functions do the same thing.
    parallels: FxHashMap<Subject, Vec<&'a Expr>>,
    /// The locals of `to` that the code carried so far needs.
    needed: RefCell<Vec<VariableId>>,
    /// Where the code goes, if that is fixed.
    at: Option<u32>,
}

impl<'a> Transplant<'a> {
    pub(super) fn new(case: &Case<'a>, from: &'a Function, to: &'a Function) -> Self {
        let (given, parallels, needed) = Default::default();
        let mut transplant = Self { case: *case, from, to, given, parallels, needed, at: None };
        for (ours, theirs) in landmarks(from).into_iter().cartesian_product(landmarks(to)) {
            let mut bound = Vec::new();
            if transplant.unify(ours, theirs, &mut bound) {
                bound
                    .into_iter()
                    .for_each(|(subject, expr)| transplant.parallels.entry(subject).or_default().push(expr));
            }
        }
        transplant
    }

    /// Fixes the byte at which the code goes. A local that is declared after it is replaced by its value.
    pub(super) fn at(self, offset: u32) -> Self {
        Self { at: Some(offset), ..self }
    }

    /// Says what a local of the source stands for.
    pub(super) fn give(&mut self, variable: VariableId, text: impl Into<String>) {
        self.given.insert(variable, text.into());
    }

    /// Says that the source's parameters stand for the arguments of a call of it in `to`.
    pub(super) fn give_arguments(&mut self, call: &'a Call) {
        for (&parameter, argument) in self.from.parameters.iter().zip(&call.args) {
            if self.case.effects_of(argument).is_read_only() {
                self.given.insert(parameter, self.case.operand(argument));
            }
        }
    }

    /// The expression of `to` that most often stands where a local of the source does.
    pub(super) fn parallel(&self, subject: Subject) -> Option<&'a Expr> {
        let seen = self.parallels.get(&subject)?.iter().into_group_map_by(|expr| self.case.text(expr.span));
        seen.into_values().max_set_by_key(Vec::len).into_iter().exactly_one().ok().map(|same| *same[0])
    }

    /// Whether two expressions do the same thing, each with its own function's locals.
    pub(super) fn matches(&self, ours: &'a Expr, theirs: &'a Expr) -> bool {
        self.unify(ours, theirs, &mut Vec::new())
    }

    /// The end of the last declaration that the carried code depends on: it cannot go before that.
    pub(super) fn earliest(&self) -> u32 {
        let first_set = |&id: &VariableId| {
            let declared = syntax::declaration(self.to, id)
                .filter(|it| matches!(it.kind, StmtKind::Declare { value: Some(_), .. }));
            let assigned = || self.to.find(|it| (syntax::assignment(it)?.0.as_variable()? == id).then_some(it.span));
            let is_parameter = self.to.parameters.contains(&id);
            declared.map(|stmt| stmt.span).or_else(assigned).filter(|_| !is_parameter).map(|span| span.end)
        };
        self.needed.borrow().iter().filter_map(first_set).max().unwrap_or_default()
    }

    /// The code under a span of the source, as `to` would write it. `None` if something in it has no counterpart.
    pub(super) fn carry(&self, span: Span) -> Option<String> {
        let model = self.case.model;
        let inside = self.from.exprs().into_iter().filter(|expr| span.contains(expr.span)).collect_vec();
        let mut swaps: Vec<(Span, String)> = Vec::new();
        for expr in inside {
            match &expr.kind {
                ExprKind::Variable(id) if !syntax::is_local(model, *id) => self.can_see(*id).then_some(())?,
                ExprKind::Variable(id) if !span.contains(model[*id].span) => {
                    swaps.push((expr.span, self.counterpart(*id)?))
                }
                // As a key it means "the account in question", which the other function may take as a parameter.
                ExprKind::Index { index, .. }
                    if syntax::is_env(index, Env::MsgSender) && !self.decides_access(span) =>
                {
                    swaps.extend(self.parallel(None).map(|other| (index.span, self.adopt(other))));
                }
                _ => {}
            }
        }
        let mut text = self.case.text(span).to_owned();
        for (swapped, new) in swaps.into_iter().sorted().rev().dedup() {
            text.replace_range((swapped.start - span.start) as usize..(swapped.end - span.start) as usize, &new);
        }
        Some(syntax::dedent(model, span, &text))
    }

    fn counterpart(&self, id: VariableId) -> Option<String> {
        let (model, ours) = (self.case.model, &self.case.model[id]);
        if let Some(given) = self.given.get(&id) {
            return Some(given.clone());
        }
        let declared = syntax::statements(self.to).into_iter().flat_map(|stmt| match &stmt.kind {
            StmtKind::Declare { variables, .. } => variables.iter().flatten().copied().collect(),
            _ => Vec::new(),
        });
        let locals = self.to.parameters.iter().chain(&self.to.returns).copied().chain(declared).map(|id| &model[id]);
        let alike = locals.filter(|theirs| theirs.ty == ours.ty && !theirs.name.is_empty()).collect_vec();
        let named = |theirs: &&Variable| {
            self.needed.borrow_mut().push(theirs.id);
            self.value_if_later(theirs.id).unwrap_or_else(|| theirs.name.clone())
        };
        let inlined = || {
            let value = syntax::definition(self.from, id).filter(|value| !value.uses(id))?;
            self.case
                .effects_of(value)
                .is_read_only()
                .then(|| Some(syntax::as_operand(value, self.carry(value.span)?)))?
        };
        let is_only_one = self.from.parameters.iter().filter(|&&it| model[it].ty == ours.ty).eq([&id]);
        let parameters = alike.iter().filter(|theirs| self.to.parameters.contains(&theirs.id));
        (self.parallel(Some(id)).map(|expr| self.adopt(expr)))
            .or_else(|| alike.iter().find(|theirs| theirs.name == ours.name).map(named))
            .or_else(inlined)
            .or_else(|| parameters.exactly_one().ok().filter(|_| is_only_one).map(named))
    }

    fn adopt(&self, expr: &Expr) -> String {
        let used = expr.exprs().into_iter().filter_map(Expr::as_variable);
        self.needed.borrow_mut().extend(used.filter(|&id| syntax::is_local(self.case.model, id)));
        expr.as_variable().and_then(|id| self.value_if_later(id)).unwrap_or_else(|| self.case.operand(expr))
    }

    fn value_if_later(&self, local: VariableId) -> Option<String> {
        let value =
            syntax::definition(self.to, local).filter(|value| self.at.is_some_and(|at| at < value.span.start))?;
        Some(self.case.operand(value))
    }

    /// Whether the span is a check that rests on the caller alone, and so must keep asking about the caller.
    fn decides_access(&self, span: Span) -> bool {
        let is_local = |expr: &Expr| expr.as_variable().is_some_and(|id| syntax::is_local(self.case.model, id));
        let key_elsewhere = |expr: &Expr| {
            syntax::assigned(expr).and_then(syntax::container).is_some_and(|id| {
                self.from.exprs().iter().any(|it| span.contains(it.span) && syntax::names(it) == Some(id))
            })
        };
        let check = syntax::checks(self.from).find(|check| check.stmt.span.contains(span));
        check.is_some_and(|check| !check.condition.has(is_local) && !self.from.has(key_elsewhere))
    }

    fn can_see(&self, variable: VariableId) -> bool {
        let (model, variable) = (self.case.model, &self.case.model[variable]);
        match (variable.contract, self.to.contract) {
            (Some(owner), Some(home)) if model.inherits(self.case.contract(), owner) && owner != home => {
                model.inherits(home, owner) && variable.visibility != Visibility::Private
            }
            _ => true,
        }
    }

    fn unify(&self, ours: &'a Expr, theirs: &'a Expr, bound: &mut Vec<(Subject, &'a Expr)>) -> bool {
        let (ours, bare) = (ours.unconverted(), theirs.unconverted());
        let subject = match ours.kind {
            ExprKind::Variable(id) if syntax::is_local(self.case.model, id) => Some(Some(id)),
            ExprKind::Env(Env::MsgSender) => Some(None),
            _ => None,
        };
        if let Some(subject) = subject {
            let theirs = if bare.ty == ours.ty { bare } else { theirs };
            bound.push((subject, theirs));
            return theirs.ty == ours.ty && self.case.effects_of(theirs).is_read_only();
        }
        let (mut our_parts, mut their_parts) = (Vec::new(), Vec::new());
        ours.for_each_child(|child| our_parts.push(child));
        bare.for_each_child(|child| their_parts.push(child));
        self.same_head(ours, bare)
            && our_parts.len() == their_parts.len()
            && our_parts.into_iter().zip(their_parts).all(|(ours, theirs)| self.unify(ours, theirs, bound))
    }

    fn same_head(&self, ours: &Expr, theirs: &Expr) -> bool {
        use ExprKind::{Assign, Binary, Call, Field, Index, Property, Unary};
        match (&ours.kind, &theirs.kind) {
            (Call(a), Call(b)) => {
                discriminant(&a.callee) == discriminant(&b.callee) && self.case.text(a.name) == self.case.text(b.name)
            }
            (Assign { op: a, .. }, Assign { op: b, .. }) => a == b,
            (Binary { op: a, .. }, Binary { op: b, .. }) => a == b,
            (Unary { op: a, .. }, Unary { op: b, .. }) => a == b,
            (Field { field: a, .. }, Field { field: b, .. }) => a == b,
            (Property { property: a, .. }, Property { property: b, .. }) => a == b,
            (Index { .. }, Index { .. }) | (ExprKind::Delete(_), ExprKind::Delete(_)) => true,
            _ => {
                let is_constant = |it: &Expr| self.case.model.constant(it).is_some();
                syntax::same_text(self.case.model, ours.span, theirs.span) || is_constant(ours) && is_constant(theirs)
            }
        }
    }
}

impl<'a> Case<'a> {
    /// How a function can, at byte `at`, name a variable, an entry or a field of the record that it works on.
    pub(super) fn place_of(&self, function: &'a Function, id: VariableId, at: u32) -> Option<String> {
        let variable = &self.model[id];
        let mentioned =
            function.find(|expr| (syntax::container(expr) == Some(id) && !expr.ty.is_reference()).then_some(expr));
        match (variable.kind, &variable.ty, mentioned) {
            (VariableKind::Field(record), ..) => {
                let records =
                    function.exprs().into_iter().filter(|it| it.ty == Type::Struct(record) && it.as_call().is_none());
                let is_ready = |it: &Expr| it.as_variable().is_some_and(|id| self.model[id].span.end <= at);
                let record = records.min_by_key(|it| (!is_ready(it), it.as_variable().is_some(), it.span))?;
                Some(format!("{}.{}", self.quote(record.span), variable.name))
            }
            (.., Some(place)) => Some(self.quote(place.span)),
            (_, Type::Mapping(key, _), None) => {
                let keys = function.exprs().into_iter().filter_map(|expr| match &expr.kind {
                    ExprKind::Index { index, .. } if index.ty == **key && in_storage(expr) => {
                        Some(self.quote(index.span))
                    }
                    _ => None,
                });
                Some(format!("{}[{}]", variable.name, keys.unique().exactly_one().ok()?))
            }
            _ => Some(variable.name.clone()),
        }
    }

    /// Code of a function that `outer` reaches, in the terms of `outer`.
    pub(super) fn seen_from(&self, outer: &'a Function, span: Span) -> Option<String> {
        let model = self.model;
        let inner = model.function_at(span.file, span.start)?;
        if inner.id == outer.id {
            return Some(self.quote(span));
        }
        let mut transplant = Transplant::new(self, inner, outer);
        let calls_it = |call: &&Call| model.target(self.contract(), call) == Some(inner.id);
        let (caller, call) =
            self.reach(outer).find_map(|it| Some((it, it.find(|expr| expr.as_call().filter(calls_it))?)))?;
        if caller.id == outer.id {
            transplant.give_arguments(call);
        } else {
            for (&parameter, argument) in inner.parameters.iter().zip(&call.args) {
                let text = self.seen_from(outer, argument.span).map(|text| syntax::as_operand(argument, text));
                transplant.given.extend(text.map(|text| (parameter, text)));
            }
        }
        transplant.carry(span)
    }
}

/// The expressions that say enough to be compared between functions.
fn landmarks(function: &Function) -> Vec<&Expr> {
    let mut all = function.exprs();
    all.retain(|expr| match &expr.kind {
        ExprKind::Index { .. } => in_storage(expr),
        ExprKind::Field { .. } => true,
        ExprKind::Assign { target, .. } => in_storage(target),
        ExprKind::Call(call) => !matches!(call.callee, Callee::Builtin(_)),
        _ => false,
    });
    all
}
