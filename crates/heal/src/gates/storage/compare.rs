//! Whether new code reads old storage as the old code wrote it.
//!
//! Fields are matched by position, since that is all the EVM knows. Names and types must then agree.

use std::collections::HashSet;

use alloy_primitives::U256;

use super::layout::{Anchor, Field, Layout, Shape, Size, Stored, erc7201};
use crate::gates::Problem;

/// `accepted` says whether a person has accepted the `oz-renamed-from` or `oz-retyped-from` tag on a variable.
pub fn compare(old: &Layout, new: &Layout, accepted: &dyn Fn(&str) -> bool) -> Vec<Problem> {
    let mut comparison = Comparison { old, new, accepted, entered: HashSet::new() };
    let mut problems = comparison.fields(&old.variables, &new.variables, true);
    for (location, members) in &old.namespaces {
        match new.namespaces.get(location) {
            Some(updated) => {
                let changes = comparison.fields(members, updated, true);
                problems.extend(changes.into_iter().map(|problem| problem.within(&format!("namespace `{location}`"))));
            }
            None => problems.push(
                Problem::new("delete-namespace", format!("namespace `{location}` is gone, and its state with it"))
                    .help("keep the struct and its `@custom:storage-location` tag"),
            ),
        }
    }
    if problems.is_empty() {
        problems.extend(old.anchors.iter().filter_map(|anchor| comparison.kept_anchor(anchor)));
        problems.extend(new.anchors.iter().filter_map(|anchor| added_anchor(anchor, old, new)));
    }
    problems
}

/// What lies behind a value in storage.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    None,
    /// Nothing is declared after it.
    AtEnd,
    /// It is a mapping's value, far from everything else.
    Hashed,
}

struct Comparison<'a> {
    old: &'a Layout,
    new: &'a Layout,
    accepted: &'a dyn Fn(&str) -> bool,
    /// Pairs of structs that are being compared, or were found equal.
    entered: HashSet<(usize, usize)>,
}

impl Comparison<'_> {
    fn fields(&mut self, old: &[Field], new: &[Field], open_ended: bool) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, before) in old.iter().enumerate() {
            let room = if open_ended && index + 1 == old.len() { Room::AtEnd } else { Room::None };
            let problem =
                if before.is_gap() { gap_problem(before, old, new) } else { self.field(before, old, new, room) };
            let Some(mut problem) = problem else { continue };

            // One cause shifts everything behind it, and only the cause is worth reading.
            let moved = old[index + 1..].iter().filter(|later| !later.is_gap() && has_moved(later, new)).count();
            if moved > 0 {
                problem.message +=
                    &format!("; {moved} later {} too", if moved == 1 { "one moves" } else { "ones move" });
                problems.push(problem);
                break;
            }
            problems.push(problem);
        }
        problems
    }

    fn field(&mut self, before: &Field, old: &[Field], new: &[Field], room: Room) -> Option<Problem> {
        let name = &before.name;
        let there = new.iter().find(|field| field.position() == before.position());
        if let Some(after) = there.filter(|after| self.is_same(before, after)) {
            let (kind, how) = if self.is_retyped(before, after) {
                (before.ty.size != after.ty.size).then(|| ("layoutchange", "its size changes".to_owned()))?
            } else {
                ("typechange", self.change(&before.ty, &after.ty, room)?)
            };
            let problem = Problem::new(kind, format!("`{name}` would be read as another type: {how}"));
            return Some(problem.at(&after.place).help("keep the type, and add a new variable at the end"));
        }

        let newcomer = there.filter(|after| old.iter().all(|field| field.name != after.name));
        let problem = match (new.iter().find(|after| self.is_same(before, after)), newcomer) {
            (Some(after), Some(newcomer)) => {
                let last = old.iter().rfind(|field| !field.is_gap()).unwrap_or(before);
                let message =
                    format!("new `{}` takes the place of `{name}`, which {}", newcomer.name, shift(before, after));
                Problem::new("insert", message)
                    .at(&newcomer.place)
                    .help(format!("declare `{}` after `{}`, or in an ERC-7201 namespace", newcomer.name, last.name))
            }
            (Some(after), None) => Problem::new("layoutchange", format!("`{name}` {}", shift(before, after)))
                .at(&after.place)
                .help("keep the order of variables and base contracts, and the layout's base"),
            (None, Some(after)) if self.change(&before.ty, &after.ty, room).is_none() => {
                Problem::new("rename", format!("`{name}` becomes `{}`, which inherits its value", after.name))
                    .at(&after.place)
                    .help(format!(
                        "keep the name, or tag it `@custom:oz-renamed-from {name}` and pass `--allow-change {}`",
                        after.name
                    ))
            }
            (None, Some(after)) => {
                Problem::new("replace", format!("`{}` replaces `{name}`, and would start with its bytes", after.name))
                    .at(&after.place)
                    .help(format!("keep `{name}`, and declare `{}` at the end", after.name))
            }
            (None, None) => Problem::new("delete", format!("`{name}` is deleted, but its value stays in storage"))
                .at(&before.place)
                .help("keep the declaration, even if nothing uses it"),
        };
        Some(problem)
    }

    fn kept_anchor(&mut self, Anchor { field: before, location }: &Anchor) -> Option<Problem> {
        let fields = || self.new.anchors.iter().map(|anchor| &anchor.field);
        let there: Vec<_> = fields().filter(|after| after.slot == before.slot).collect();
        let namesake = fields().find(|after| after.name == before.name);
        let Some(after) = there.iter().copied().find(|after| after.name == before.name).or(there.first().copied())
        else {
            // A tagged struct that is still declared keeps its place reserved.
            let unused = || location.is_none().then(|| "is no longer used".to_owned());
            let what = namesake.map(|after| shift(before, after)).or_else(unused)?;
            let problem = Problem::new("namespace-slot", format!("`{}` {what}, so its state is lost", before.name));
            return Some(problem.at(&namesake.unwrap_or(before).place).help("keep the slot constant"));
        };
        let how = self.change(&before.ty, &after.ty, Room::AtEnd)?;
        Some(
            Problem::new("typechange", format!("`{}` would be read as another type: {how}", before.name))
                .at(&after.place),
        )
    }

    fn is_same(&self, before: &Field, after: &Field) -> bool {
        after.name == before.name || (after.renamed_from.as_ref() == Some(&before.name) && (self.accepted)(&after.name))
    }

    fn is_retyped(&self, before: &Field, after: &Field) -> bool {
        let bare = |label: &str| label.rsplit([' ', '.']).next().map(str::to_owned);
        after.retyped_from.as_ref().is_some_and(|from| bare(from) == bare(&before.ty.label))
            && (self.accepted)(&after.name)
    }

    /// How the type changed, if old values would be misread.
    fn change(&mut self, old: &Stored, new: &Stored, room: Room) -> Option<String> {
        let told = |kind: &str| Some(format!("{kind}, from `{}` to `{}`", old.label, new.label));
        match (&old.shape, &new.shape) {
            (Shape::Unknown, _) | (_, Shape::Unknown) => told("unknown type"),
            (Shape::Elementary(a), Shape::Elementary(b)) | (Shape::Wrapped(a), Shape::Wrapped(b)) if a == b => None,
            (Shape::Wrapped(_), Shape::Wrapped(_)) | (Shape::Enum(_), Shape::Enum(_)) if old.size != new.size => {
                told("type resize")
            }
            (Shape::Wrapped(a), Shape::Wrapped(b)) => {
                Some(format!("obvious mismatch: `{}` was `{a}`, and is `{b}`", new.label))
            }
            (Shape::Enum(a), Shape::Enum(b)) => {
                let (_, member) = a.iter().enumerate().find(|(index, member)| b.get(*index) != Some(member))?;
                Some(format!("enum members of `{}`: `{member}` loses its number", old.label))
            }
            (Shape::Function { external: a }, Shape::Function { external: b }) => {
                (a != b).then(|| told("visibility change"))?
            }
            (Shape::Mapping { key: old_key, value: old_value }, Shape::Mapping { key, value }) => {
                match self.change(old_key, key, Room::None) {
                    Some(how) => Some(format!("mapping key: {how}")),
                    None => Some(format!("mapping value: {}", self.change(old_value, value, Room::Hashed)?)),
                }
            }
            (Shape::Array { element: old_element, length: old_length }, Shape::Array { element, length }) => {
                match (old_length, length) {
                    (Some(_), None) | (None, Some(_)) => told("array dynamic"),
                    (Some(a), Some(b)) if b < a => told("array shrink"),
                    (Some(a), Some(b)) if b > a && room != Room::Hashed => told("array grow"),
                    _ => Some(format!("array value: {}", self.change(old_element, element, Room::None)?)),
                }
            }
            (&Shape::Struct(a), &Shape::Struct(b)) => {
                if self.entered.insert((a, b)) {
                    let (old_members, members) = (&self.old.structs[a], &self.new.structs[b]);
                    if let Some(problem) = self.fields(old_members, members, true).into_iter().next() {
                        self.entered.remove(&(a, b));
                        return Some(format!("struct members of `{}`: {}", old.label, problem.message));
                    }
                }
                (room == Room::None && old.size != new.size).then(|| {
                    format!(
                        "struct members of `{}`: it grows from {} to {} slots",
                        old.label,
                        old.size.slots(),
                        new.size.slots()
                    )
                })
            }
            _ => told("obvious mismatch"),
        }
    }
}

fn added_anchor(Anchor { field, location }: &Anchor, old: &Layout, new: &Layout) -> Option<Problem> {
    let is_kept = |anchor: &Anchor| anchor.field.slot == field.slot && anchor.field.name == field.name;
    if old.anchors.iter().any(is_kept) {
        return None;
    }
    let expected = location.as_ref().and_then(|location| location.strip_prefix("erc7201:")).map(erc7201);
    let others = new.anchors.iter().filter(|anchor| !is_kept(anchor)).map(|anchor| &anchor.field);
    let mut neighbours = new.variables.iter().chain(others);
    let problem = match (neighbours.find(|other| other.slot < field.end() && field.slot < other.end()), expected) {
        (Some(other), _) => Problem::new("insert", format!("`{}` is placed on top of `{}`", field.name, other.name))
            .help("give it an ERC-7201 namespace of its own"),
        (None, Some(slot)) if slot != field.slot => {
            Problem::new("namespace-slot", format!("`{}` is not at the slot that its tag names", field.name))
                .help(format!("use {slot:#066x}"))
        }
        _ => return None,
    };
    Some(problem.at(&field.place))
}

fn has_moved(before: &Field, new: &[Field]) -> bool {
    let mut namesakes = new.iter().filter(|after| after.name == before.name).peekable();
    namesakes.peek().is_some() && namesakes.all(|after| after.position() != before.position())
}

fn shift(before: &Field, after: &Field) -> String {
    let slot = |slot: U256| if slot > U256::from(u32::MAX) { format!("{slot:#066x}") } else { slot.to_string() };
    if before.slot == after.slot {
        format!("moves from byte {} to {} of slot {}", before.offset, after.offset, slot(before.slot))
    } else {
        format!("moves from slot {} to {}", slot(before.slot), slot(after.slot))
    }
}

/// A gap may be used up, as long as what takes its place ends where it ended.
fn gap_problem(gap: &Field, old: &[Field], new: &[Field]) -> Option<Problem> {
    let is_old_variable = |field: &Field| !field.is_gap() && old.iter().any(|before| before.name == field.name);
    if new.iter().any(|field| field.end() == gap.end() && !is_old_variable(field)) {
        return None;
    }
    let problem =
        Problem::new("gap", format!("`{}` no longer ends before slot {}", gap.name, gap.end())).at(&gap.place);
    let Some(after) = new.iter().find(|field| field.is_gap() && field.end() > gap.slot && field.slot < gap.end())
    else {
        return Some(problem.help(format!("keep the gap, or fill exactly its {} slots", gap.ty.size.slots())));
    };
    let slots = gap.end() - after.slot;
    let length = match &after.ty.shape {
        Shape::Array { element, .. } => match element.size {
            Size::Bytes(bytes) => slots.saturating_mul(U256::from(32 / bytes)),
            Size::Slots(each) => slots / each.max(U256::ONE),
        },
        _ => slots,
    };
    Some(problem.at(&after.place).help(format!("give `{}` a length of {length}", after.name)))
}
