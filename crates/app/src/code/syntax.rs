//! The shapes that the three grammars share: calls, accesses, object literals, bindings and functions.

use std::iter;

use salve_core::Edit;
use tree_sitter::Node;

use super::Parsed;

/// Nodes that leave the value of their first child as it is.
const TRANSPARENT: [&str; 6] = [
    "await",
    "await_expression",
    "parenthesized_expression",
    "as_expression",
    "satisfies_expression",
    "non_null_expression",
];
const FUNCTIONS: [&str; 6] = [
    "function_definition",
    "lambda",
    "function_declaration",
    "function_expression",
    "arrow_function",
    "method_definition",
];

#[derive(Clone, Copy)]
pub(crate) struct Syntax<'a> {
    pub(crate) file: &'a Parsed,
    node: Node<'a>,
}

impl PartialEq for Syntax<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.file, other.file) && self.node == other.node
    }
}

pub(crate) struct Call<'a> {
    pub(crate) whole: Syntax<'a>,
    pub(crate) callee: Syntax<'a>,
    /// The callee's last name: `post` in `session.post`.
    pub(crate) name: &'a str,
    pub(crate) arguments: Vec<Syntax<'a>>,
    pub(crate) keywords: Vec<Entry<'a>>,
}

/// A key and its value, in an object literal or among keyword arguments.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) whole: Syntax<'a>,
    pub(crate) key: Syntax<'a>,
    pub(crate) name: &'a str,
    pub(crate) value: Syntax<'a>,
}

impl<'a> Syntax<'a> {
    pub(super) fn new(file: &'a Parsed, node: Node<'a>) -> Self {
        Self { file, node }
    }

    fn at(self, node: Node<'a>) -> Self {
        Self { node, ..self }
    }

    pub(crate) fn is(self, kinds: &[&str]) -> bool {
        kinds.contains(&self.node.kind())
    }

    pub(crate) fn is_error(&self) -> bool {
        self.node.is_error() || self.node.is_missing()
    }

    pub(crate) fn is_python(self) -> bool {
        self.file.name.ends_with(".py")
    }

    pub(crate) fn start(self) -> usize {
        self.node.start_byte()
    }

    pub(crate) fn end(self) -> usize {
        self.node.end_byte()
    }

    pub(crate) fn line(self) -> usize {
        self.node.start_position().row + 1
    }

    pub(crate) fn last_line(self) -> usize {
        self.node.end_position().row + 1
    }

    pub(crate) fn place(self) -> String {
        format!("{}:{}", self.file.name, self.line())
    }

    pub(crate) fn text(self) -> &'a str {
        self.file.text.get(self.start()..self.end()).unwrap_or_default()
    }

    pub(crate) fn field(self, names: &[&str]) -> Option<Self> {
        names.iter().find_map(|name| self.node.child_by_field_name(name)).map(|node| self.at(node))
    }

    pub(crate) fn parent(self) -> Option<Self> {
        self.node.parent().map(|node| self.at(node))
    }

    pub(crate) fn ancestors(self) -> impl Iterator<Item = Self> {
        iter::successors(self.parent(), |node| node.parent())
    }

    /// Named children, comments aside.
    pub(crate) fn children(self) -> Vec<Self> {
        let mut cursor = self.node.walk();
        self.node.named_children(&mut cursor).filter(|node| !node.is_extra()).map(|node| self.at(node)).collect()
    }

    /// Itself and all below it, in source order, with no recursion.
    pub(crate) fn descendants(self) -> impl Iterator<Item = Self> {
        let mut cursor = self.node.walk();
        let below = iter::from_fn(move || {
            if !cursor.goto_first_child() {
                while !cursor.goto_next_sibling() {
                    cursor.goto_parent().then_some(())?;
                }
            }
            Some(self.at(cursor.node()))
        });
        iter::once(self).chain(below.fuse())
    }

    /// The assignments to `name` in it. They are found through the text, which is far quicker than a walk.
    pub(crate) fn bindings_of(self, name: &'a str) -> impl Iterator<Item = (Self, Self)> {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let text = self.text();
        let whole = move |(at, _): &(usize, &str)| {
            !text[..*at].ends_with(is_word) && !text[at + name.len()..].starts_with(is_word)
        };
        text.match_indices(name).filter(whole).filter_map(move |(at, _)| {
            let start = self.start() + at;
            let target = self.at(self.node.descendant_for_byte_range(start, start + name.len())?);
            target
                .ancestors()
                .take(2)
                .find_map(Self::binding)
                .filter(|(to, _)| to.start() == start && to.text() == name)
        })
    }

    pub(crate) fn replace(self, new: impl Into<String>) -> Edit {
        self.splice(self.start(), self.end(), new)
    }

    pub(crate) fn splice(self, start: usize, end: usize, new: impl Into<String>) -> Edit {
        Edit { file: self.file.name.clone(), start, old: self.file.text[start..end].to_owned(), new: new.into() }
    }

    /// Without the brackets, `await` and type assertions around it.
    pub(crate) fn bare(self) -> Self {
        let inner = |node: &Self| node.is(&TRANSPARENT).then(|| node.children().first().copied())?;
        iter::successors(Some(self), inner).last().unwrap_or(self)
    }

    /// With them.
    pub(crate) fn wrapped(self) -> Self {
        self.ancestors().take_while(|node| node.is(&TRANSPARENT)).last().unwrap_or(self)
    }

    /// The text of a string literal with nothing interpolated.
    pub(crate) fn string(self) -> Option<&'a str> {
        let plain = self.is(&["string", "template_string"])
            && !self.children().iter().any(|part| part.is(&["interpolation", "template_substitution"]));
        plain.then(|| self.text().trim_start_matches(char::is_alphabetic).trim_matches(['"', '\'', '`']))
    }

    pub(crate) fn call(self) -> Option<Call<'a>> {
        let callee = self
            .field(&["function", "constructor"])
            .filter(|_| self.is(&["call", "call_expression", "new_expression"]))?;
        // The TypeScript grammar reads `await a.b<T>()` as a call of `await a.b`.
        let callee = callee.bare();
        let all = self.field(&["arguments"]).map(Self::children).unwrap_or_default();
        let (keywords, arguments): (Vec<_>, Vec<_>) = all.into_iter().partition(|node| node.is(&["keyword_argument"]));
        let name = callee.member().map_or(callee, |(_, name)| name).text();
        Some(Call {
            whole: self,
            callee,
            name,
            arguments,
            keywords: keywords.into_iter().filter_map(Self::entry).collect(),
        })
    }

    /// `object.name`.
    pub(crate) fn member(self) -> Option<(Self, Self)> {
        self.is(&["attribute", "member_expression"]).then_some(())?;
        Some((self.field(&["object"])?, self.field(&["attribute", "property"])?))
    }

    /// `object[index]`.
    pub(crate) fn subscript(self) -> Option<(Self, Self)> {
        self.is(&["subscript", "subscript_expression"]).then_some(())?;
        Some((self.field(&["value", "object"])?, self.field(&["subscript", "index"])?))
    }

    /// A read of one key of a JSON value: the value, and the key's node.
    pub(crate) fn access(self) -> Option<(Self, Self)> {
        if let Some(call) = self.call().filter(|call| self.is_python() && call.name == "get") {
            return Some((call.callee.member()?.0, *call.arguments.first().filter(|key| key.string().is_some())?));
        }
        self.subscript().filter(|(_, key)| key.string().is_some()).or(self.member().filter(|_| !self.is_python()))
    }

    /// What a key's node says, quoted or not.
    pub(crate) fn key_name(self) -> &'a str {
        self.string().unwrap_or(self.text())
    }

    pub(crate) fn entry(self) -> Option<Entry<'a>> {
        let (key, value) = match self.node.kind() {
            "pair" | "keyword_argument" | "pair_pattern" => (self.field(&["key", "name"])?, self.field(&["value"])?),
            "shorthand_property_identifier" | "shorthand_property_identifier_pattern" => (self, self),
            "object_assignment_pattern" => (self.field(&["left"])?, self.field(&["left"])?),
            _ => return None,
        };
        // A bare name is a variable in Python's braces.
        let computed =
            key.is(&["computed_property_name"]) || (self.is_python() && self.is(&["pair"]) && key.string().is_none());
        (!computed).then(|| Entry { whole: self, key, name: key.key_name(), value })
    }

    /// The entries of an object literal, or of Python's `dict(...)`.
    pub(crate) fn entries(self) -> Option<Vec<Entry<'a>>> {
        if self.is(&["dictionary", "object", "object_pattern"]) {
            return Some(self.children().into_iter().filter_map(Self::entry).collect());
        }
        self.call().filter(|call| call.callee.text() == "dict").map(|call| call.keywords)
    }

    pub(crate) fn entry_named(self, name: &str) -> Option<Entry<'a>> {
        self.entries()?.into_iter().find(|entry| entry.name == name)
    }

    /// The target and the value of an assignment, a declaration or a `with`.
    pub(crate) fn binding(self) -> Option<(Self, Self)> {
        match self.node.kind() {
            "assignment" | "assignment_expression" => Some((self.field(&["left"])?, self.field(&["right"])?)),
            "variable_declarator" | "named_expression" => Some((self.field(&["name"])?, self.field(&["value"])?)),
            "as_pattern" => Some((self.field(&["alias"])?, *self.children().first()?)),
            _ => None,
        }
    }

    pub(crate) fn is_function(self) -> bool {
        self.is(&FUNCTIONS)
    }

    pub(crate) fn function(self) -> Option<Self> {
        self.ancestors().find(|node| node.is_function())
    }

    /// The function around it, or its file.
    pub(crate) fn scope(self) -> Self {
        self.function().unwrap_or(self.file.root())
    }

    /// A function's own name, or the name that it is bound to.
    pub(crate) fn function_name(self) -> Option<&'a str> {
        let bound = || {
            self.parent()
                .and_then(|parent| parent.binding().map(|(to, _)| to).or(parent.entry().map(|entry| entry.key)))
        };
        let name = self.field(&["name"]).or_else(bound)?;
        Some(name.member().map_or(name, |(_, last)| last).text())
    }

    /// A function's parameters as its callers count them: names or patterns, with no `self`.
    pub(crate) fn parameters(self) -> Vec<Self> {
        let listed = self.field(&["parameters"]).map(Self::children).unwrap_or_default();
        let name = |parameter: Self| match parameter.node.kind() {
            "typed_parameter" => parameter.children().first().copied().unwrap_or(parameter),
            _ => parameter.field(&["pattern", "name", "left"]).unwrap_or(parameter),
        };
        let all = self.field(&["parameter"]).into_iter().chain(listed).map(name);
        all.filter(|name| !matches!(name.text(), "self" | "cls" | "*" | "/")).collect()
    }
}

impl<'a> Call<'a> {
    pub(crate) fn keyword(&self, names: &[&str]) -> Option<Syntax<'a>> {
        self.keywords.iter().find(|entry| names.contains(&entry.name)).map(|entry| entry.value)
    }

    pub(crate) fn receiver(&self) -> Option<Syntax<'a>> {
        self.callee.member().map(|(object, _)| object)
    }
}
