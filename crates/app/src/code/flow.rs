//! Where a value comes from and where it goes, by name, across functions and files.

use super::{Call, Codebase, Syntax};

/// Stands for a part of a string that is known only at run time.
pub(crate) const HOLE: char = '\u{1}';
const DEPTH: usize = 8;

impl Codebase {
    /// The function of this name: in the caller's file, or the only one elsewhere.
    pub(crate) fn function_called<'a>(&'a self, call: &Call<'a>) -> Option<Syntax<'a>> {
        let named = self.near(call.name).filter(|node| node.is_function() && node.function_name() == Some(call.name));
        let (here, elsewhere): (Vec<_>, Vec<_>) = named.partition(|node| node.file.name == call.whole.file.name);
        let nearest = if here.is_empty() { elsewhere } else { here };
        // A method that calls a library's method of the same name is not calling itself.
        nearest.first().copied().filter(|only| nearest.len() == 1 && call.whole.function() != Some(*only))
    }

    pub(crate) fn callers<'a>(&'a self, function: Syntax<'a>) -> Vec<Call<'a>> {
        let Some(name) = function.function_name() else { return Vec::new() };
        let calls = self.near(name).filter_map(Syntax::call).filter(|call| call.name == name);
        calls.filter(|call| self.function_called(call) == Some(function)).collect()
    }

    /// What a variable or a field of `self` is given: its assignments, or for a parameter, the callers' arguments.
    pub(crate) fn values_of<'a>(&'a self, variable: Syntax<'a>) -> Vec<Syntax<'a>> {
        let name = variable.text();
        let is_field = variable.member().is_some_and(|(object, _)| matches!(object.text(), "self" | "this"));
        if !is_field && !variable.is(&["identifier", "shorthand_property_identifier"]) {
            return Vec::new();
        }
        for scope in variable.ancestors().filter(|node| node.is_function() || node.parent().is_none()) {
            let own = scope.bindings_of(name).filter(|(to, _)| is_field || to.scope() == scope);
            let assigned: Vec<_> = own.map(|(_, value)| value).collect();
            if !assigned.is_empty() {
                // A name that is used again for another request means its latest value.
                let before = |value: &&Syntax<'a>| value.end() <= variable.start() && value.scope() == variable.scope();
                let statement_list =
                    |value: &Syntax<'a>| value.ancestors().find(|node| node.is(&["block", "statement_block"]));
                let certain = |value: &&Syntax<'a>| {
                    statement_list(value).is_some_and(|list| variable.ancestors().any(|node| node == list))
                };
                let from = assigned.iter().filter(before).rfind(certain).map_or(0, |value| value.start());
                let last = assigned.iter().rfind(before).map_or(usize::MAX, |value| value.start());
                return assigned.into_iter().filter(|value| (from..=last).contains(&value.start())).collect();
            }
            if let Some(position) = scope.parameters().iter().position(|parameter| parameter.text() == name) {
                let passed = |call: Call<'a>| call.keyword(&[name]).or(call.arguments.get(position).copied());
                return self.callers(scope).into_iter().filter_map(passed).collect();
            }
        }
        // An imported constant. Only those are looked for in other files, which costs a pass over them.
        let statements = variable.file.root().children().into_iter().map(Syntax::text);
        let imports = statements
            .filter(|text| text.starts_with("import ") || text.starts_with("from ") || text.contains("= require("));
        if !imports.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_')).any(|word| word == name) {
            return Vec::new();
        }
        let top_level =
            self.files.iter().flat_map(|file| file.root().bindings_of(name)).filter(|(to, _)| to.function().is_none());
        let values: Vec<_> = top_level.map(|(_, value)| value).collect();
        if values.len() == 1 { values } else { Vec::new() }
    }

    /// A string expression's text, with a `HOLE` for each part that cannot be known, and the literals that it is
    /// made of.
    pub(crate) fn template<'a>(&'a self, expression: Syntax<'a>) -> (String, Vec<Syntax<'a>>) {
        let mut literals = Vec::new();
        (self.expand(expression, DEPTH, &mut literals), literals)
    }

    fn expand<'a>(&'a self, expression: Syntax<'a>, depth: usize, literals: &mut Vec<Syntax<'a>>) -> String {
        let node = expression.bare();
        let Some(depth) = depth.checked_sub(1) else { return HOLE.into() };
        if node.is(&["string_content", "string_fragment"]) {
            literals.push(node);
            return node.text().to_owned();
        }
        let mut all = |parts: Vec<Syntax<'a>>| -> String {
            parts.into_iter().map(|part| self.expand(part, depth, literals)).collect()
        };
        let operator = node.field(&["operator"]).map(Syntax::text);

        if node.is(&["string", "template_string", "concatenated_string"]) {
            all(node.children().into_iter().filter(|part| !part.is(&["string_start", "string_end"])).collect())
        } else if node.is(&["interpolation", "template_substitution"]) {
            all(node.children().into_iter().take(1).collect())
        } else if operator == Some("+") {
            all(node.children())
        } else if operator == Some("%") {
            all(node.field(&["left"]).into_iter().collect()).replace("%s", "\u{1}").replace("%d", "\u{1}")
        } else if let Some(call) = node.call() {
            match call.name {
                "format" => blank_placeholders(&all(call.receiver().into_iter().collect())),
                "toString" | "rstrip" => all(call.receiver().into_iter().collect()),
                "URL" => all(call.arguments.into_iter().rev().collect()),
                "urljoin" => all(call.arguments),
                // A helper that puts the base address in front of a path.
                name if name.to_lowercase().ends_with("url") => format!("{HOLE}{}", all(call.arguments)),
                _ => HOLE.into(),
            }
        } else {
            // A parameter differs from caller to caller, and each of those is a call site of its own.
            let is_parameter = node
                .ancestors()
                .any(|scope| scope.is_function() && scope.parameters().iter().any(|name| name.text() == node.text()));
            match if is_parameter { Vec::new() } else { self.values_of(node) } {
                values if values.len() == 1 => all(values),
                _ => HOLE.into(),
            }
        }
    }
}

fn blank_placeholders(format: &str) -> String {
    let mut parts = format.split('{');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| format!("{text}{HOLE}{}", part.split_once('}').map_or(part, |(_, rest)| rest)))
}

impl<'a> Syntax<'a> {
    /// The reads of the variable that this node binds, up to where it is given another value.
    pub(crate) fn uses(self) -> Vec<Self> {
        let scope = if self.member().is_some() { self.file.root() } else { self.scope() };
        let comprehension = self.parent().filter(|parent| parent.is(&["for_in_clause"])).and_then(Syntax::parent);
        let from = if comprehension.is_some() || self.member().is_some() {
            0
        } else {
            self.parent().filter(|parent| parent.binding().is_some()).unwrap_or(self).end()
        };
        let is_target = |node: &Self| node.parent().and_then(Syntax::binding).is_some_and(|(to, _)| to == *node);
        let is_key = |node: &Self| {
            let parent = node.parent();
            parent.and_then(Syntax::member).is_some_and(|(_, name)| name == *node)
                || parent
                    .is_some_and(|parent| parent.is(&["keyword_argument"]) && parent.field(&["name"]) == Some(*node))
        };
        let shadowed = |node: &Self| {
            let inner =
                node.ancestors().take_while(|ancestor| *ancestor != scope).filter(|ancestor| ancestor.is_function());
            inner.flat_map(Syntax::parameters).any(|parameter| parameter.text() == self.text())
        };
        let same: Vec<Self> = (comprehension.unwrap_or(scope).descendants())
            .filter(|node| node.start() >= from && node.text() == self.text() && *node != self)
            .filter(|node| {
                node.is(&["identifier", "attribute", "member_expression"]) && !is_key(node) && !shadowed(node)
            })
            .collect();
        let rebound = same.iter().find(|node| from > 0 && is_target(node)).and_then(|node| node.parent());
        same.into_iter()
            .filter(|node| !is_target(node) && rebound.is_none_or(|again| node.start() < again.end()))
            .collect()
    }

    /// The expressions that a function returns.
    pub(crate) fn returned(self) -> Vec<Self> {
        let Some(body) = self.field(&["body"]) else { return Vec::new() };
        if !body.is(&["block", "statement_block"]) {
            return vec![body];
        }
        let returns = body.descendants().filter(|node| node.is(&["return_statement"]) && node.function() == Some(self));
        returns.filter_map(|statement| statement.children().first().copied()).collect()
    }
}
