//! Rewrites what a call sends.

use salve_core::Edit;

use super::{Outcome, sites::Site, spelling};
use crate::{
    code::{Codebase, Entry, Syntax},
    spec::{Conversion, EACH, Effect, Field, Fields, Kind, Side},
};

const ENCODERS: [&str; 4] = ["dumps", "stringify", "urlencode", "URLSearchParams"];
const DEPTH: usize = 8;

/// The places where one object or list of a payload is written.
#[derive(Default)]
struct Written<'a> {
    /// Object literals, or the literals and comprehensions of a list.
    literals: Vec<Syntax<'a>>,
    /// Later statements such as `payload["note"] = note`, as entries whose `whole` is the target.
    assigned: Vec<Entry<'a>>,
    /// The keys that the code reads back from it.
    read: Vec<&'a str>,
    /// Some of it comes from where it cannot be followed.
    partial: bool,
}

impl<'a> Written<'a> {
    fn of(code: &'a Codebase, expressions: impl IntoIterator<Item = Syntax<'a>>) -> Self {
        let mut written = Self::default();
        expressions.into_iter().for_each(|expression| written.add(code, expression, DEPTH));
        written
    }

    fn add(&mut self, code: &'a Codebase, expression: Syntax<'a>, depth: usize) {
        let node = expression.bare();
        let is_literal = node.entries().is_some() || node.is(&["list", "array", "list_comprehension"]);
        let sources: Vec<Syntax<'a>> = if is_literal || node.call().is_some_and(|call| call.name == "map") {
            self.literals.push(node);
            let spreads = node.children().into_iter().filter(|child| child.is(&["dictionary_splat", "spread_element"]));
            spreads.flat_map(Syntax::children).for_each(|spread| self.add(code, spread, depth.saturating_sub(1)));
            return;
        } else if let Some(call) = node.call() {
            match call.name {
                name if ENCODERS.contains(&name) => call.arguments.into_iter().take(1).collect(),
                "encode" | "toString" => call.receiver().into_iter().collect(),
                _ => code.function_called(&call).map(Syntax::returned).unwrap_or_default(),
            }
        } else {
            let values = code.values_of(node);
            let variables = values.iter().filter_map(|value| value.parent()?.binding()).map(|(to, _)| to);
            for used in variables.flat_map(Syntax::uses) {
                let accessed =
                    || used.ancestors().take(2).find_map(Syntax::access).filter(|(object, _)| *object == used);
                match assignment_to(used) {
                    Some(entry) => self.assigned.push(entry),
                    None => self.read.extend(accessed().map(|(_, key)| key.key_name())),
                }
            }
            values
        };
        self.partial |= sources.is_empty() || depth == 0;
        sources.into_iter().filter(|_| depth > 0).for_each(|source| self.add(code, source, depth - 1));
    }

    fn entries(&self) -> Vec<Entry<'a>> {
        self.literals
            .iter()
            .filter_map(|literal| literal.entries())
            .flatten()
            .chain(self.assigned.iter().copied())
            .collect()
    }

    fn items(&self) -> Vec<Syntax<'a>> {
        let items = |list: &Syntax<'a>| match list.call() {
            Some(map) => map.arguments.first().map(|callback| callback.returned()).unwrap_or_default(),
            None if list.is(&["list_comprehension"]) => list.field(&["body"]).into_iter().collect(),
            None => list.children(),
        };
        self.literals.iter().filter(|literal| literal.entries().is_none()).flat_map(items).collect()
    }

    fn below(&self, code: &'a Codebase, step: &str) -> Self {
        let named = self.entries().into_iter().filter(|entry| entry.name == step).map(|entry| entry.value);
        let mut below = if step == EACH { Self::of(code, self.items()) } else { Self::of(code, named) };
        below.partial |= self.partial;
        below
    }

    fn at(self, code: &'a Codebase, path: &[String]) -> Self {
        path.iter().fold(self, |written, step| written.below(code, step))
    }
}

/// For a use of a variable in `variable.key = value`, that entry.
fn assignment_to(variable: Syntax<'_>) -> Option<Entry<'_>> {
    let target = variable.parent()?;
    let ((object, key), (to, value)) = (target.access()?, target.parent()?.binding()?);
    (object == variable && to == target).then(|| Entry { whole: target, key, name: key.key_name(), value })
}

/// The names in a query that is written into the address, each with the offset of its name.
fn in_address<'a>(site: &Site<'a>) -> Vec<(Syntax<'a>, usize, &'a str)> {
    let names = |literal: Syntax<'a>| {
        let starts = literal.text().match_indices(['?', '&']).map(|(at, _)| at + 1);
        starts.filter_map(move |at| Some((literal, literal.start() + at, literal.text()[at..].split_once('=')?.0)))
    };
    site.literals.iter().copied().flat_map(names).collect()
}

/// Every field that the call is seen to send.
pub(super) fn fields<'a>(code: &'a Codebase, site: &Site<'a>, side: Side) -> Fields<'static> {
    let mut fields = Fields::new();
    let mut pending = vec![(Vec::new(), Written::of(code, site.payload(side)))];
    while let Some((path, written)) = pending.pop() {
        let steps = written.entries().into_iter().map(|entry| (entry.name, entry.value));
        for (step, value) in steps.chain(written.items().into_iter().map(|item| (EACH, item))) {
            let (path, below) = ([path.as_slice(), &[step.to_owned()]].concat(), written.below(code, step));
            let kind = match below.literals.first() {
                Some(literal) if literal.entries().is_some() => Kind::Object,
                Some(_) => Kind::Array,
                None if side == Side::Query => Kind::Unknown,
                None if value.is(&["string", "template_string"]) => Kind::String,
                None => serde_json::from_str(value.text()).map(|value| Kind::of(&value)).unwrap_or_default(),
            };
            if fields.insert(path.clone(), Field::observed(kind)).is_none() && path.len() < DEPTH {
                pending.push((path, below));
            }
        }
    }
    let named = in_address(site).into_iter().filter(|_| side == Side::Query);
    fields.extend(named.map(|(.., name)| (vec![name.to_owned()], Field::observed(Kind::Unknown))));
    fields
}

pub(super) fn follow<'a>(code: &'a Codebase, site: &Site<'a>, side: Side, effect: &Effect) -> Outcome {
    let payload = || Written::of(code, site.payload(side));
    let sent = fields(code, site, side);
    match effect {
        Effect::Unclear { from, .. } if sent.contains_key(from) => Err("what should be sent in its place?".to_owned()),
        Effect::Required { path }
            if !sent.contains_key(path) && (path.len() == 1 || sent.contains_key(&path[..path.len() - 1])) =>
        {
            Err("what value should be sent?".to_owned())
        }
        Effect::Narrowed { from, lost } => {
            let entries = payload().at(code, &from[..from.len() - 1]).entries();
            let mut values = entries
                .iter()
                .filter(|entry| from.ends_with(&[entry.name.to_owned()]))
                .map(|entry| entry.value.string());
            let may_be_lost = values.any(|value| value.is_none_or(|value| lost.iter().any(|lost| lost == value)));
            if may_be_lost {
                Err("can the code send one of those, and what should it send instead?".to_owned())
            } else {
                Ok(Vec::new())
            }
        }
        Effect::Mapped { from, to, conversion } => {
            let conversion = conversion.as_ref().filter(|how| side != Side::Query || !is_only_text(how));
            let shared =
                from[..from.len() - 1].iter().zip(&to[..to.len() - 1]).take_while(|(one, other)| one == other).count();
            let holder = payload().at(code, &from[..from.len() - 1]);
            let entries: Vec<Entry<'a>> = holder
                .entries()
                .into_iter()
                .filter(|entry| Some(entry.name) == from.last().map(String::as_str))
                .collect();
            if holder.read.contains(&from[from.len() - 1].as_str()) {
                return Err("the code also reads this field back from the payload; what should it read now?".to_owned());
            }
            let mut edits = Vec::new();
            for entry in &entries {
                let mut written = code.values_of(entry.value).into_iter().chain([entry.value]);
                written.try_for_each(|value| spelling::is_unscaled(value, conversion.filter(|_| from == to)))?;
                edits.extend(move_entry(*entry, from.len() - 1 - shared, &to[shared..], conversion)?);
            }
            for (literal, start, name) in
                in_address(site).into_iter().filter(|(.., name)| side == Side::Query && from[..] == [*name])
            {
                let new = to.first().filter(|new| {
                    to.len() == 1 && conversion.is_none() && spelling::is_identifier(&new.replace(['-', '.'], "_"))
                });
                edits.push(literal.splice(
                    start,
                    start + name.len(),
                    new.ok_or("how should the address be built now?")?,
                ));
            }
            if edits.is_empty() && entries.is_empty() && holder.partial {
                return Err("the payload is built where it cannot be followed; does it hold this field?".to_owned());
            }
            edits.retain(|edit| edit.old != edit.new);
            Ok(edits)
        }
        _ => Ok(Vec::new()),
    }
}

/// A query's values are text whatever their declared type.
fn is_only_text(conversion: &Conversion) -> bool {
    !matches!(conversion, Conversion::Finer(_) | Conversion::Coarser(_) | Conversion::Respelt(_))
}

/// Moves an entry `up` levels out, and from there down the path `to`.
fn move_entry(entry: Entry<'_>, up: usize, to: &[String], conversion: Option<&Conversion>) -> Outcome {
    let unsure = || "the field is set in a way that cannot be moved mechanically; how should it be built?".to_owned();
    let value = conversion.map_or(Ok(entry.value.text().to_owned()), |how| spelling::converted(entry.value, how))?;
    if let Some((object, _)) = entry.whole.access() {
        let [name] = to else { return Err(unsure()) };
        let accessor = entry.whole.splice(object.end(), entry.whole.end(), spelling::accessor(name, entry.key, false));
        return if up == 0 { Ok(vec![accessor, entry.value.replace(value)]) } else { Err(unsure()) };
    }

    // `leaving` is the entry to take out: the field itself, or the outermost object that it alone fills.
    let (mut object, mut leaving) = (entry.whole.parent().ok_or_else(unsure)?, entry);
    let mut holder = entry;
    for _ in 0..up {
        holder = object.parent().and_then(Syntax::entry).ok_or_else(unsure)?;
        if object.children() == [leaving.whole] {
            leaving = holder;
        }
        object = holder.whole.parent().ok_or_else(unsure)?;
    }
    let sibling = |object: Syntax<'_>, name: &str| -> Option<(usize, usize)> {
        let found = object
            .children()
            .into_iter()
            .filter_map(Syntax::entry)
            .find(|other| other.name == name && other.whole.start() != leaving.whole.start())?;
        Some((found.value.start(), found.value.end()))
    };
    let mut rest = to;
    while let Some(span) = sibling(object, &rest[0]) {
        object = object
            .descendants()
            .find(|node| (node.start(), node.end()) == span && node.entries().is_some())
            .filter(|_| rest.len() > 1)
            .ok_or_else(unsure)?;
        rest = &rest[1..];
    }

    if leaving.whole.parent() == Some(object) {
        return Ok(vec![leaving.whole.replace(spelling::entry(rest, &value, leaving.key))]);
    }
    let list = object.field(&["arguments"]).unwrap_or(object);
    let after =
        if holder.whole.parent() == Some(object) { Some(holder.whole) } else { list.children().last().copied() };
    let after = after.and_then(Syntax::entry).ok_or_else(unsure)?;
    let added = format!(",{}{}", gap_before(after.whole), spelling::entry(rest, &value, after.key));
    Ok(vec![removal(leaving.whole), after.whole.splice(after.whole.end(), after.whole.end(), added)])
}

/// The line break and indentation before an entry that starts its line, or a space.
fn gap_before(entry: Syntax<'_>) -> &str {
    let before = &entry.file.text[..entry.start()];
    let gap = &before[before.trim_end().len()..];
    gap.rfind('\n').map_or(" ", |at| &gap[gap[..at].strip_suffix('\r').map_or(at, str::len)..])
}

/// Takes an entry out with one of the commas beside it.
fn removal(entry: Syntax<'_>) -> Edit {
    let text = &entry.file.text;
    let (before, after) = (text[..entry.start()].trim_end(), &text[entry.end()..]);
    match after.trim_start().strip_prefix(',') {
        Some(rest) if gap_before(entry) == " " => {
            entry.splice(entry.start(), text.len() - rest.trim_start_matches(' ').len(), "")
        }
        Some(rest) => entry.splice(entry.start() - gap_before(entry).len(), text.len() - rest.len(), ""),
        None => entry.splice(before.strip_suffix(',').unwrap_or(before).len(), entry.end(), ""),
    }
}
