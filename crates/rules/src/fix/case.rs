//! One detection with all that a strategy may look at, and the names that fixes have taken.

use std::cell::RefCell;

use salve_core::Class;
use salve_solidity::{
    model::{Contract, ContractId, Expr, File, FileId, Function, Model, Span, Stmt, Type},
    project::{Project, Role},
};

use super::syntax::{self, Find};
use crate::{
    analysis::Site,
    detect::{Detection, Facts},
};

#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub(super) project: &'a Project,
    pub(super) model: &'a Model,
    pub(super) detection: &'a Detection,
    /// The detections that are fixed together with this one, which is among them.
    pub(super) all: &'a [&'a Detection],
    pub(super) names: &'a Names,
}

/// New names, so that two fixes that are merged neither clash nor declare one thing twice.
#[derive(Default)]
pub(super) struct Names(RefCell<Vec<Claim>>);

struct Claim {
    /// The function or contract that holds the declaration.
    scope: Span,
    /// What it is declared for.
    purpose: (String, Span),
    name: String,
}

impl<'a> Case<'a> {
    pub(super) fn facts(&self) -> &'a Facts {
        &self.detection.facts
    }

    pub(super) fn is(&self, class: Class) -> bool {
        self.detection.finding.class == class
    }

    pub(super) fn is_rule(&self, rule: &str) -> bool {
        self.detection.finding.rule == rule
    }

    /// The site, then each step of the route from the harmful operation out to the entry point, in the user's code.
    pub(super) fn outwards(&self) -> impl Iterator<Item = Site> + use<'a> {
        let case = *self;
        let sites = [self.site()].into_iter().chain(self.detection.route.iter().rev().copied());
        sites.filter(move |site| case.may_edit(site.span.file))
    }

    /// Where the entry point's own text leads to the fault.
    pub(super) fn site_in_entry(&self) -> Option<Site> {
        self.outwards().find(|site| site.function == self.detection.entry)
    }

    pub(super) fn site(&self) -> Site {
        self.detection.site
    }

    /// The function that holds the faulty line.
    pub(super) fn function(&self) -> &'a Function {
        &self.model[self.detection.site.function]
    }

    pub(super) fn entry(&self) -> &'a Function {
        &self.model[self.detection.entry]
    }

    /// The most derived contract.
    pub(super) fn contract(&self) -> ContractId {
        self.detection.contract
    }

    /// The contract whose text holds a function.
    pub(super) fn home(&self, function: &Function) -> Option<&'a Contract> {
        Some(&self.model[function.contract?])
    }

    pub(super) fn file(&self) -> &'a File {
        &self.model[self.detection.site.span.file]
    }

    /// The faulty expression.
    pub(super) fn expr(&self) -> Option<&'a Expr> {
        self.expr_at(self.site())
    }

    /// The faulty statement.
    pub(super) fn stmt(&self) -> Option<&'a Stmt> {
        self.stmt_at(self.site())
    }

    pub(super) fn expr_at(&self, site: Site) -> Option<&'a Expr> {
        self.model[site.function].find(|expr| (expr.span == site.span).then_some(expr))
    }

    pub(super) fn stmt_at(&self, site: Site) -> Option<&'a Stmt> {
        syntax::path(&self.model[site.function], site.statement).pop()
    }

    pub(super) fn text(&self, span: Span) -> &'a str {
        self.model.text(span)
    }

    /// The user's text as new code, with its later lines relative to its first.
    pub(super) fn quote(&self, span: Span) -> String {
        syntax::dedent(self.model, span, self.text(span))
    }

    /// An expression's text, safe to use as an operand.
    pub(super) fn operand(&self, expr: &Expr) -> String {
        syntax::as_operand(expr, self.quote(expr.span))
    }

    /// Every function and modifier that can run because `function` does, itself first.
    pub(super) fn reach(&self, function: &Function) -> impl Iterator<Item = &'a Function> + use<'a> {
        let model = self.model;
        model.reach(self.contract(), function.id).into_iter().map(move |id| &model[id])
    }

    /// The contract's functions, modifiers and constructors that are the user's own.
    pub(super) fn own_functions(&self) -> impl Iterator<Item = &'a Function> + use<'a> {
        let case = *self;
        let own = self.model.lineage(self.contract()).filter(move |base| case.may_edit(base.span.file));
        own.flat_map(|base| &base.functions).map(move |&id| &case.model[id])
    }

    pub(super) fn may_edit(&self, file: FileId) -> bool {
        self.project.files.get(&self.model[file].path).is_some_and(|source| source.role != Role::Dependency)
    }

    /// `msg.sender`, or what the contract writes for it.
    pub(super) fn sender(&self) -> &'static str {
        let in_context = self.home(self.function()).is_some_and(|home| self.text(home.span).contains("_msgSender()"));
        if in_context { "_msgSender()" } else { "msg.sender" }
    }

    /// A type as this file spells it.
    pub(super) fn type_name(&self, ty: &Type) -> String {
        match ty {
            Type::Uint(256) | Type::Number if !self.file().text.contains("uint256") => "uint".into(),
            Type::Number => "uint256".into(),
            _ => self.model.type_name(ty),
        }
    }

    /// A name for a new local of `function`. Asking again with the same wish and purpose gives the same name.
    pub(super) fn local_name(&self, function: &Function, wish: &str, purpose: Span) -> String {
        let declares = |name: &str| self.home(function).is_some_and(|home| self.is_member(home, name));
        let is_free = |name: &str| !syntax::mentions(self.model, function.span, name) && !declares(name);
        self.claim(function.span, &[function.span], wish, purpose, is_free)
    }

    /// A name for a new member of `contract`, which its bases and heirs do not use.
    pub(super) fn member_name(&self, contract: &Contract, wish: &str) -> String {
        let heirs = contract.derived.iter().chain([&contract.id]);
        let family: Vec<&Contract> = heirs.flat_map(|&heir| self.model.lineage(heir)).collect();
        let is_free = |name: &str| !family.iter().any(|relative| syntax::mentions(self.model, relative.span, name));
        let scopes: Vec<Span> = family.iter().map(|relative| relative.span).collect();
        self.claim(contract.span, &scopes, wish, contract.span, is_free)
    }

    fn claim(&self, scope: Span, rivals: &[Span], wish: &str, purpose: Span, is_free: impl Fn(&str) -> bool) -> String {
        let mut claims = self.names.0.borrow_mut();
        let purpose = (wish.to_owned(), purpose);
        if let Some(claim) = claims.iter().find(|claim| claim.scope == scope && claim.purpose == purpose) {
            return claim.name.clone();
        }
        let is_claimed = |name: &str| claims.iter().any(|claim| claim.name == name && rivals.contains(&claim.scope));
        let mut name = wish.to_owned();
        for number in 2.. {
            if is_free(&name) && !is_claimed(&name) {
                break;
            }
            name = format!("{wish}{number}");
        }
        claims.push(Claim { scope, purpose, name: name.clone() });
        name
    }

    fn is_member(&self, contract: &Contract, name: &str) -> bool {
        self.model.lineage(contract.id).any(|base| {
            base.variables.iter().any(|&id| self.model[id].name == name)
                || base.functions.iter().any(|&id| self.model[id].name == name)
        })
    }
}
