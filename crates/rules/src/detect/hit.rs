//! How a rule reports.

use salve_core::{Finding, Lane, Related, Severity};
use salve_solidity::model::{Function, FunctionId, Model, Span};

use super::{Detection, Facts, Rule};
use crate::analysis::{ContractAnalysis, Site, Step, Trace};

/// A detection in the making.
pub(super) struct Hit {
    rule: &'static Rule,
    severity: Severity,
    entry: FunctionId,
    site: Site,
    route: Vec<Site>,
    message: String,
    related: Vec<(Span, String)>,
    facts: Facts,
}

/// The name of a function, as the place of something that it lacks.
pub(super) fn name_of(function: &Function) -> Site {
    Site { function: function.id, span: function.header.name, statement: function.header.name }
}

impl Hit {
    pub(super) fn at(rule: &'static Rule, entry: FunctionId, site: Site, message: impl Into<String>) -> Self {
        let (severity, message) = (rule.severity, message.into());
        Self { rule, severity, entry, site, route: vec![site], message, related: Vec::new(), facts: Facts::None }
    }

    /// At the place where the user's contract makes a step happen.
    pub(super) fn new<'m>(
        rule: &'static Rule,
        cx: &ContractAnalysis<'m>,
        (trace, step): (&Trace<'m>, &Step<'m>),
        message: impl Into<String>,
    ) -> Self {
        let site = cx
            .users_site(trace, step)
            .or_else(|| cx.users_hook(trace).filter(|_| rule.lane == Lane::Governance).map(name_of));
        let site = site.unwrap_or(step.site);
        Self { route: trace.route(step), ..Self::at(rule, trace.function.id, site, message) }
    }

    pub(super) fn site(self, site: Site) -> Self {
        Self { site, ..self }
    }

    pub(super) fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// Keeps its severity only if `serious`.
    pub(super) fn low_unless(self, serious: bool) -> Self {
        if serious { self } else { self.severity(Severity::Low) }
    }

    pub(super) fn related(mut self, span: Span, note: impl Into<String>) -> Self {
        if span != self.site.span && self.related.iter().all(|related| related.0 != span) {
            self.related.push((span, note.into()));
        }
        self
    }

    /// Points at a step too, where the user's contract makes it happen.
    pub(super) fn related_step<'m>(
        self,
        cx: &ContractAnalysis<'m>,
        (trace, step): (&Trace<'m>, &Step<'m>),
        note: impl Into<String>,
    ) -> Self {
        self.related(cx.users_site(trace, step).unwrap_or(step.site).span, note)
    }

    pub(super) fn facts(self, facts: Facts) -> Self {
        Self { facts, ..self }
    }

    /// `None` if the faulty line is not the user's.
    pub(super) fn finish(self, cx: &ContractAnalysis<'_>) -> Option<Detection> {
        let (model, span) = (cx.model, self.site.span);
        if !cx.is_users(span) {
            return None;
        }
        // A modifier or a helper is shared; the function that a caller knows is the better name.
        let function = if model[self.entry].span.file == span.file { self.entry } else { self.site.function };
        let function =
            if self.site.span == model[self.site.function].header.name { self.site.function } else { function };
        let finding = Finding {
            class: self.rule.class,
            rule: self.rule.id.to_owned(),
            severity: self.severity,
            confidence: confidence(self.severity),
            file: model[span.file].path.clone(),
            line: model.line(span),
            end_line: model.end_line(span),
            start: span.start,
            end: span.end,
            contract: model.contract_at(span.file, span.start).unwrap_or(cx.contract).name.clone(),
            function: model[function].name.clone(),
            message: self.message,
            related: self.related.into_iter().map(|(span, note)| related(model, span, note)).collect(),
            lanes: vec![self.rule.lane],
            witness: None,
        };
        let Self { entry, site, route, facts, .. } = self;
        Some(Detection { finding, contract: cx.contract.id, entry, other_entries: Vec::new(), site, route, facts })
    }
}

/// Before any other lane has agreed. Rules grade a finding down when they are less sure that it can be used.
fn confidence(severity: Severity) -> f64 {
    match severity {
        Severity::High => 0.8,
        Severity::Medium => 0.6,
        Severity::Low | Severity::Info => 0.4,
    }
}

fn related(model: &Model, span: Span, note: String) -> Related {
    Related { file: model[span.file].path.clone(), line: model.line(span), start: span.start, end: span.end, note }
}
