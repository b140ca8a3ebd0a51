//! Rewrites what the code reads from a call's response.

use salve_core::Edit;

use super::{Outcome, sites::Site, spelling};
use crate::{
    code::{Codebase, Syntax},
    spec::{Conversion, EACH, Effect, Field, Fields, Kind, Side},
};

/// Calls whose result is their receiver's JSON, or their argument's.
const DECODERS: [&str; 10] = ["json", "text", "read", "decode", "loads", "load", "parse", "urlopen", "send", "query"];
const ENVELOPES: [&str; 4] = ["data", "body", "text", "content"];
const SAME_ITEMS: [&str; 6] = ["filter", "slice", "sort", "sorted", "list", "reversed"];
const PER_ITEM: [&str; 8] = ["map", "forEach", "filter", "find", "some", "every", "flatMap", "reduce"];
const UNFOLLOWED: [&str; 9] = [
    "spread_element",
    "dictionary_splat",
    "list",
    "array",
    "tuple",
    "pair",
    "keyword_argument",
    "comparison_operator",
    "binary_expression",
];
const MOST_STEPS: usize = 2_000;

#[derive(Clone)]
struct Value {
    path: Vec<String>,
    /// Still the client's response object, with the JSON somewhere inside.
    enveloped: bool,
}

impl Value {
    fn at(path: Vec<String>) -> Self {
        Self { path, enveloped: false }
    }

    fn step(&self, name: &str) -> Self {
        Self::at([self.path.as_slice(), &[name.to_owned()]].concat())
    }
}

/// Follows a response forwards through variables, callbacks and functions.
struct Reader<'a> {
    code: &'a Codebase,
    declared: Fields<'a>,
    pending: Vec<(Syntax<'a>, Value)>,
    /// Each access or destructured entry, with the path that it reads.
    reads: Vec<(Syntax<'a>, Vec<String>)>,
    /// Where a part of it goes on in a way that is not followed.
    escapes: Vec<(Syntax<'a>, Vec<String>)>,
    /// The TypeScript types that the code gives to parts of it.
    types: Vec<(Syntax<'a>, Vec<String>)>,
}

impl<'a> Reader<'a> {
    fn run(code: &'a Codebase, site: &Site<'a>) -> Self {
        let start = (site.call.whole, Value { path: Vec::new(), enveloped: true });
        let declared = site.operation.fields(Side::Response);
        let mut reader =
            Self { code, declared, pending: vec![start], reads: Vec::new(), escapes: Vec::new(), types: Vec::new() };
        for _ in 0..MOST_STEPS {
            let Some((node, value)) = reader.pending.pop() else { break };
            reader.flow(node, value);
        }
        reader
    }

    /// `response.data` is the envelope with a client that has one, and otherwise only if no field has that name.
    fn opens_envelope(&self, value: &Value, key: Syntax<'a>) -> bool {
        let client = match key.text() {
            "data" => ["axios", "urllib3"],
            _ => ["got", "superagent"],
        };
        let imported = client
            .iter()
            .any(|name| ['"', '\''].iter().any(|quote| key.file.text.contains(&format!("{quote}{name}{quote}"))));
        value.enveloped
            && ENVELOPES.contains(&key.text())
            && (imported || !self.declared.contains_key(&[key.text().to_owned()][..]))
    }

    fn flow(&mut self, inner: Syntax<'a>, value: Value) -> Option<()> {
        let node = inner.wrapped();
        let parent = node.parent()?;
        let asserted =
            inner.ancestors().take_while(|outer| *outer != parent).filter_map(|outer| outer.children().get(1).copied());
        let typed =
            asserted.chain(inner.field(&["type_arguments"])).chain(parent.binding().and(parent.field(&["type"])));
        self.types.extend(typed.map(|named| (named, value.path.clone())));
        let method = parent.member().and_then(|_| parent.parent()?.call()).filter(|call| call.callee == parent);

        if let Some(call) = method {
            let callback = call.arguments.first().filter(|argument| argument.is_function());
            let parameter = |index: usize| callback.and_then(|callback| callback.parameters().get(index).copied());
            if let Some((_, key)) = call.whole.access() {
                self.read(call.whole, value.step(key.key_name()));
            } else if call.name == "then" {
                self.bind(parameter(0)?, value);
            } else if DECODERS.contains(&call.name) || ["set", "catch", "finally"].contains(&call.name) {
                self.pending.push((call.whole, Value { enveloped: value.enveloped && call.name != "json", ..value }));
            } else {
                if let Some(item) =
                    parameter(usize::from(call.name == "reduce")).filter(|_| PER_ITEM.contains(&call.name))
                {
                    self.bind(item, value.step(EACH));
                }
                let result = if matches!(call.name, "find" | "at") { value.step(EACH) } else { value };
                self.pending.extend(
                    (SAME_ITEMS.contains(&call.name) || matches!(call.name, "find" | "at"))
                        .then_some((call.whole, result)),
                );
            }
        } else if let Some((_, key)) = parent.member().filter(|(_, key)| self.opens_envelope(&value, *key)) {
            self.pending.push((parent, Value { enveloped: key.text() == "text", ..value }));
        } else if let Some((_, key)) = parent.access().filter(|(object, _)| *object == node) {
            // The response object's own properties are not the vendor's fields.
            if !value.enveloped
                || self.declared.contains_key(&[key.key_name().to_owned()][..])
                    && !["ok", "status"].contains(&key.text())
            {
                self.read(parent, value.step(key.key_name()));
            }
        } else if parent.subscript().is_some_and(|(object, _)| object == node) {
            self.pending.push((parent, value.step(EACH)));
        } else if let Some((to, _)) = parent.binding().filter(|(_, from)| *from == node) {
            self.bind(to, value);
        } else if parent.is(&["for_statement", "for_in_statement", "for_in_clause"])
            && parent.field(&["right"]) == Some(node)
        {
            self.bind(parent.field(&["left"])?, value.step(EACH));
        } else if parent.field(&["operator"]).is_some_and(|operator| matches!(operator.text(), "or" | "||" | "??")) {
            self.pending.push((parent, value));
        } else if parent.is(&UNFOLLOWED) {
            self.escapes.push((node, value.path));
        } else if parent.is(&["return_statement", "arrow_function", "lambda"]) {
            let function = node.function()?;
            self.types.extend(function.field(&["return_type"]).map(|named| (named, value.path.clone())));
            let chained = function.parent()?.parent().and_then(Syntax::call).filter(|call| call.name == "then");
            let callers = chained.map_or_else(|| self.code.callers(function), |call| vec![call]);
            self.pending.extend(callers.into_iter().map(|call| (call.whole, value.clone())));
        } else if let Some(call) = parent.parent()?.call().filter(|call| call.arguments.contains(&node)) {
            if call.name == "await" {
                // Outside a function, the JavaScript grammar reads `await (x)` as a call.
                self.pending.push((call.whole, value));
            } else if DECODERS.contains(&call.name) || SAME_ITEMS.contains(&call.name) {
                self.pending.push((call.whole, Value { enveloped: call.name == "urlopen", ..value }));
            } else {
                let position = call.arguments.iter().position(|argument| *argument == node)?;
                self.bind(*self.code.function_called(&call)?.parameters().get(position)?, value);
            }
        }
        Some(())
    }

    fn read(&mut self, access: Syntax<'a>, value: Value) {
        if access.access().is_none_or(|(_, key)| key.text() != "length")
            && !self.reads.iter().any(|(known, _)| *known == access)
        {
            self.reads.push((access, value.path.clone()));
            self.pending.push((access, value));
        }
    }

    fn bind(&mut self, target: Syntax<'a>, value: Value) {
        if let Some(entries) = target.entries() {
            for entry in entries {
                if self.opens_envelope(&value, entry.key) {
                    self.bind(entry.value, Value::at(value.path.clone()));
                } else {
                    self.reads.push((entry.whole, value.step(entry.name).path));
                    self.bind(entry.value, value.step(entry.name));
                }
            }
        } else if target.is(&["array_pattern"]) {
            target.children().into_iter().for_each(|item| self.bind(item, value.step(EACH)));
        } else {
            self.pending.extend(target.uses().into_iter().map(|used| (used, value.clone())));
        }
    }

    /// The declaration of a field in the TypeScript types that the code gives to the response.
    fn declarations(&self, path: &[String]) -> Vec<Syntax<'a>> {
        let members = |named: Syntax<'a>| -> Vec<Syntax<'a>> {
            let declared = |name: Syntax<'a>| {
                let kinds = ["interface_declaration", "type_alias_declaration"];
                let all = self.code.near(name.text()).filter(move |node| {
                    node.is(&kinds) && node.field(&["name"]).is_some_and(|own| own.text() == name.text())
                });
                all.filter_map(|node| node.field(&["body", "value"]))
            };
            let inline = named.descendants().find(|node| node.is(&["object_type"]));
            let names = named.descendants().filter(|node| node.is(&["type_identifier"]) && inline.is_none());
            inline.into_iter().chain(names.flat_map(declared)).flat_map(Syntax::children).collect()
        };
        let descend = |(named, at): &(Syntax<'a>, Vec<String>)| {
            let mut steps = path.strip_prefix(at.as_slice())?.iter().filter(|step| *step != EACH);
            let member = |owner: Syntax<'a>, step: &String| {
                members(owner)
                    .into_iter()
                    .find(|member| member.field(&["name"]).is_some_and(|name| name.key_name() == step))
            };
            let first = member(*named, steps.next()?)?;
            steps.try_fold(first, |outer, step| member(outer.field(&["type"])?, step))
        };
        self.types.iter().filter_map(descend).collect()
    }
}

/// Every field that the code is seen to read.
pub(super) fn fields<'a>(code: &'a Codebase, site: &Site<'a>) -> Fields<'static> {
    let reads = Reader::run(code, site).reads;
    let kind = |path: &[String]| match reads.iter().find_map(|(_, other)| other.strip_prefix(path)?.first()) {
        Some(step) if step == EACH => Kind::Array,
        Some(_) => Kind::Object,
        None => Kind::Unknown,
    };
    reads.iter().map(|(_, path)| (path.clone(), Field::observed(kind(path)))).collect()
}

pub(super) fn follow<'a>(code: &'a Codebase, site: &Site<'a>, effect: &Effect) -> Outcome {
    let reader = Reader::run(code, site);
    let reads = |from: &Vec<String>| {
        reader.reads.iter().filter(|(_, path)| path == from).map(|(read, _)| *read).collect::<Vec<_>>()
    };
    match effect {
        Effect::Unclear { from, .. } if !reads(from).is_empty() => Err("what should be read in its place?".to_owned()),
        Effect::Mapped { from, to, conversion } => {
            let shared =
                from[..from.len() - 1].iter().zip(&to[..to.len() - 1]).take_while(|(one, other)| one == other).count();
            let mentions = |node: &Syntax<'_>| {
                let is_read = reader
                    .reads
                    .iter()
                    .any(|(read, _)| node.ancestors().take(3).chain([*node]).any(|outer| outer == *read));
                let name = &from[from.len() - 1];
                node.is(&["string_content", "string_fragment", "property_identifier"])
                    && !is_read
                    && (node.text() == name || node.text().contains(&format!("{{{name}}}")))
                    && !node.ancestors().take(2).filter_map(Syntax::entry).any(|entry| entry.name == name)
            };
            let mut escapes =
                reader.escapes.iter().filter(|(_, path)| path.len() < from.len() && from.starts_with(path));
            if let Some(left) = escapes.find_map(|(at, _)| at.file.root().descendants().find(mentions)) {
                return Err(format!("{} may read this field by a way that cannot be followed; does it?", left.place()));
            }
            let rescaled = conversion.as_ref().filter(|_| from == to);
            reads(from)
                .iter()
                .filter_map(|read| read.parent())
                .try_for_each(|around| spelling::is_unscaled(around, rescaled))?;
            let (steps, to) = (from.len() - shared, &to[shared..]);
            let mut edits = reads(from)
                .into_iter()
                .map(|read| reread(read, steps, to, conversion.as_ref()))
                .collect::<Result<Vec<_>, _>>()?;
            if steps == 1 && !edits.is_empty() {
                edits.extend(
                    reader
                        .declarations(from)
                        .into_iter()
                        .filter_map(|member| redeclare(member, to, conversion.as_ref())),
                );
            }
            Ok(edits)
        }
        _ => Ok(Vec::new()),
    }
}

/// Replaces the last `steps` accesses of a read with the path `to`.
fn reread(read: Syntax<'_>, steps: usize, to: &[String], conversion: Option<&Conversion>) -> Result<Edit, String> {
    let unsure = || format!("{} reads it in a way that cannot be rewritten mechanically.", read.place());
    if let Some(entry) = read.entry() {
        let local = if entry.value == entry.key { read.text() } else { entry.value.text() };
        return (steps == 1 && conversion.is_none())
            .then(|| read.replace(spelling::entry(to, local, entry.key)))
            .ok_or_else(unsure);
    }

    let (_, key) = read.access().ok_or_else(unsure)?;
    let base = (0..steps).try_fold(read, |node, _| Some(node.access()?.0)).ok_or_else(unsure)?;
    let tail = &read.file.text[base.end()..read.end()];
    let lenient = read.call().is_some() || tail.contains("?.");
    let accessors: String = match (read.call(), to.split_last()) {
        (Some(_), Some((last, outer))) => {
            let outer: String =
                outer.iter().map(|name| format!(".get({}, {{}})", spelling::quoted(name, key))).collect();
            format!("{outer}.get({}{}", spelling::quoted(last, key), &read.file.text[key.end()..read.end()])
        }
        _ => to.iter().map(|name| spelling::accessor(name, key, lenient)).collect(),
    };
    let Some(conversion) = conversion else { return Ok(read.splice(base.end(), read.end(), accessors)) };
    if lenient {
        return Err(format!("{} allows for its absence, which a conversion would not.", read.place()));
    }
    Ok(read.replace(spelling::restored(&format!("{}{accessors}", base.text()), read.is_python(), conversion)?))
}

fn redeclare(member: Syntax<'_>, to: &[String], conversion: Option<&Conversion>) -> Option<Edit> {
    let (name, declared) = (member.field(&["name"])?, *member.field(&["type"])?.children().first()?);
    let kind = match conversion {
        Some(Conversion::IntegerToString | Conversion::NumberToString) => "string",
        Some(Conversion::StringToInteger | Conversion::StringToNumber) => "number",
        _ => declared.text(),
    };
    let optional = member.file.text[name.end()..].starts_with('?');
    let new = spelling::entry(to, kind, name);
    Some(member.replace(if optional { new.replacen(':', "?:", 1) } else { new }))
}
