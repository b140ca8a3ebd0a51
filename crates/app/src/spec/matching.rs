//! Which new field took an old one's place. Anything that the documents leave open becomes a question.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Conversion, EACH, Effect, Field, Fields, Kind, Side, dotted};

type Path = Vec<String>;

/// Grounds for taking two fields to be one, strongest first.
#[derive(Clone, Copy)]
enum Evidence {
    Stated,
    SameName,
    SameDescription,
    SameChildren,
    Wrapped,
    SharedWord,
    OnlyOneLeft,
}

pub(crate) fn compare<'a>(mut old: Fields<'a>, new: &Fields<'a>, side: Side) -> Vec<Effect> {
    let mut effects = Vec::new();
    let mut taken: BTreeSet<Path> = BTreeSet::new();
    // Each pairing may settle others, so the search starts again from the strongest evidence.
    while let Some(Pairing { from, options, contested }) = next_pairing(&old, new, &taken, side) {
        let Some(before) = old.remove(&from) else { break };
        let below: Vec<_> =
            old.extract_if(.., |path, _| before.kind.is_container() && path.starts_with(&from)).collect();
        taken.extend(options.iter().cloned());
        let outcome = match &options[..] {
            [to] if !contested => conversion((&from, &before), (to, &new[to]), new).map(|how| (to.clone(), how)),
            _ => Err("is gone".to_owned()),
        };
        match outcome {
            Ok((to, conversion)) => {
                old.extend(below.into_iter().map(|(path, field)| ([&to[..], &path[from.len()..]].concat(), field)));
                old.insert(to.clone(), new[&to].clone());
                for (path, field) in (1..to.len()).filter_map(|depth| new.get_key_value(&to[..depth])) {
                    old.entry(path.clone()).or_insert_with(|| field.clone());
                }
                // A value is wrapped in an object before others move into that object.
                let moves_in = |effect: &Effect| matches!(effect, Effect::Mapped { to, .. } if to.starts_with(&from));
                let place = effects.iter().position(moves_in).filter(|_| !before.kind.is_container());
                effects.insert(place.unwrap_or(effects.len()), Effect::Mapped { from, to, conversion });
            }
            Err(reason) => {
                let names: Vec<String> = options.iter().map(|path| format!("`{}`", dotted(path))).collect();
                effects.push(Effect::Unclear {
                    from,
                    reason: format!("{reason}; it may have become {}", names.join(" or ")),
                });
            }
        }
    }

    for (path, field) in &old {
        let has_children = || old.keys().any(|other| other.len() > path.len() && other.starts_with(path));
        let converted = match new.get(path) {
            Some(successor) => conversion((path, field), (path, successor), new),
            // An object whose members all moved out needs no word of its own.
            None if has_children()
                || effects
                    .iter()
                    .any(|effect| matches!(effect, Effect::Mapped { from, .. } if from.starts_with(path))) =>
            {
                Ok(None)
            }
            None => Err("is gone".to_owned()),
        };
        match converted {
            Ok(None) => {}
            Ok(conversion) => effects.push(Effect::Mapped { from: path.clone(), to: path.clone(), conversion }),
            Err(reason) => effects.push(Effect::Unclear { from: path.clone(), reason }),
        }
    }
    if side != Side::Response {
        let was_optional = |path: &Path| old.get(path).is_none_or(|before| !before.required && !before.observed);
        let needed = new.iter().filter(|(path, field)| field.required && was_optional(path) && !taken.contains(*path));
        effects.extend(needed.map(|(path, _)| Effect::Required { path: path.clone() }));
    }
    effects
}

/// An old field that lost its place, and the new fields that equally well may have taken it.
struct Pairing {
    from: Path,
    options: Vec<Path>,
    /// Another old field has an equal claim.
    contested: bool,
}

fn next_pairing(old: &Fields<'_>, new: &Fields<'_>, taken: &BTreeSet<Path>, side: Side) -> Option<Pairing> {
    let is_object = |field: &Field<'_>| field.kind == Kind::Object;
    let stays = |path: &Path, field: &Field<'_>, others: &Fields<'_>| {
        let comparable = |other: &Field<'_>| {
            is_object(field) == is_object(other) || [field.kind, other.kind].contains(&Kind::Unknown)
        };
        others.get(path).is_some_and(comparable) || path.last().is_some_and(|step| step == EACH)
    };
    let removed: Vec<_> = old.iter().filter(|(path, field)| !stays(path, field, new)).collect();
    if removed.is_empty() {
        return None;
    }
    let added: Vec<_> = new.iter().filter(|(path, field)| !stays(path, field, old) && !taken.contains(*path)).collect();

    let fits = |evidence: Evidence, (from, before): (&Path, &Field<'_>), (to, after): (&Path, &Field<'_>)| {
        let list = |path: &[String]| path.iter().rposition(|step| step == EACH).map(|index| path[..index].to_vec());
        let same_kind = before.kind == after.kind || (before.kind == Kind::Unknown && !after.kind.is_container());
        if list(from) != list(to) || (is_object(before) != is_object(after) && before.kind != Kind::Unknown) {
            return false;
        }
        let (name, successor) = (&from[from.len() - 1], &to[to.len() - 1]);
        let siblings = from[..from.len() - 1] == to[..to.len() - 1];
        // A field seen in a request can only have been displaced by one that is needed, or is named like it.
        let same_need =
            if before.observed { after.required && side != Side::Response } else { before.required == after.required };
        match evidence {
            Evidence::Stated => {
                says(after.description, &["formerly", "previously", "renamed", "replaces"], name)
                    || says(before.description, &["use", "renamed", "replaced"], successor)
            }
            Evidence::SameName => {
                words(name).concat() == words(successor).concat() || words(&from.join("_")) == words(&to.join("_"))
            }
            Evidence::SameDescription => before.description.len() > 8 && before.description == after.description,
            Evidence::SameChildren => {
                is_object(before) && children(old, from).len() > 1 && children(old, from) == children(new, to)
            }
            Evidence::Wrapped => same_kind && (to.starts_with(from) || from.starts_with(to)),
            Evidence::SharedWord => {
                let (one, other) =
                    (words(name), words(if siblings { successor.clone() } else { to.join("_") }.as_str()));
                let within = one.iter().all(|word| other.contains(word)) || other.iter().all(|word| one.contains(word));
                within && (same_kind || unit(from, before) != unit(to, after)) && !contradict(before, after)
            }
            Evidence::OnlyOneLeft => {
                siblings && same_kind && same_need && before.format == after.format && !contradict(before, after)
            }
        }
    };
    use Evidence::*;
    [Stated, SameName, SameDescription, SameChildren, Wrapped, SharedWord, OnlyOneLeft].into_iter().find_map(
        |evidence| {
            removed.iter().find_map(|from| {
                let options: Vec<_> = added.iter().filter(|to| fits(evidence, *from, **to)).collect();
                let first = **options.first()?;
                let contested = removed.iter().filter(|rival| fits(evidence, **rival, first)).count() > 1;
                Some(Pairing {
                    from: from.0.clone(),
                    options: options.iter().map(|(to, _)| (*to).clone()).collect(),
                    contested,
                })
            })
        },
    )
}

fn children<'a>(fields: &'a Fields<'_>, parent: &Path) -> Vec<&'a String> {
    let below = fields.range(parent.clone()..).map(|(path, _)| path).take_while(|path| path.starts_with(parent));
    below.filter(|path| path.len() == parent.len() + 1).filter_map(|path| path.last()).collect()
}

/// The lower-case words of a name in any style, or of a sentence, without plural endings.
pub(super) fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (previous, letter) in " ".chars().chain(text.chars()).zip(text.chars()) {
        if letter.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
    }
    let singular = |word: &str| word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word).to_owned();
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(singular).collect()
}

/// Whether a description names a field within a few words after one of the verbs.
fn says(description: &str, verbs: &[&str], name: &str) -> bool {
    let tokens: Vec<&str> =
        description.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|token| !token.is_empty()).collect();
    let is_verb = |token: &&str| verbs.contains(&token.to_lowercase().as_str());
    (0..tokens.len()).any(|at| tokens[at] == name && tokens[at.saturating_sub(3)..at].iter().any(is_verb))
}

/// Both are described, in words that have little in common.
fn contradict(before: &Field<'_>, after: &Field<'_>) -> bool {
    let telling = |text: &str| words(text).into_iter().filter(|word| word.len() > 3).collect::<BTreeSet<_>>();
    let (one, other) = (telling(before.description), telling(after.description));
    one.intersection(&other).count() * 3 < one.len().min(other.len())
}

/// A unit as its dimension and its size in the smallest of that dimension.
fn unit(path: &[String], field: &Field<'_>) -> Option<(&'static str, u64)> {
    let named = |word: &str| match word {
        "cent" | "minor" | "smallest" => Some(("money", 1)),
        "dollar" | "euro" | "major" => Some(("money", 100)),
        "ms" | "milli" | "millisecond" => Some(("time", 1)),
        "sec" | "second" => Some(("time", 1_000)),
        "min" | "minute" => Some(("time", 60_000)),
        "hour" => Some(("time", 3_600_000)),
        "day" => Some(("time", 86_400_000)),
        "bps" => Some(("share", 1)),
        "percent" | "pct" => Some(("share", 100)),
        "gram" => Some(("weight", 1)),
        "kg" | "kilogram" => Some(("weight", 1_000)),
        "wei" => Some(("ether", 1)),
        "gwei" => Some(("ether", 1_000_000_000)),
        _ => None,
    };
    let in_name = words(path.last()?).last().and_then(|word| named(word));
    let said = words(field.description);
    let after_in = said.iter().skip_while(|word| *word != "in").take(5).find_map(|word| named(word));
    in_name.or(after_in).filter(|_| !field.kind.is_container() && field.kind != Kind::Boolean)
}

/// What turns the old value into the new, or why that cannot be told.
fn conversion(
    (from, before): (&[String], &Field<'_>),
    (to, after): (&[String], &Field<'_>),
    new: &Fields<'_>,
) -> Result<Option<Conversion>, String> {
    let numeric = |field: &Field<'_>| matches!(field.kind, Kind::Integer | Kind::Number | Kind::Unknown);
    let scale = |old: u64, new: u64| match (u32::try_from(old / new), u32::try_from(new / old)) {
        (Ok(factor @ 2..), _) if numeric(before) && numeric(after) => Ok(Some(Conversion::Finer(factor))),
        (_, Ok(factor @ 2..)) if numeric(before) && after.kind == Kind::Number => Ok(Some(Conversion::Coarser(factor))),
        _ => Err("changed its unit".to_owned()),
    };
    match (unit(from, before), unit(to, after)) {
        (Some(old), Some(new)) if old != new && old.0 == new.0 => return scale(old.1, new.1),
        (old, new) if old == new || from == to && (old.is_none() || new.is_none()) => {}
        _ if before.example.is_some() && before.example == after.example => {}
        _ if before.description.len() > 8 && before.description == after.description => {}
        _ => return Err("may have changed its unit".to_owned()),
    }

    let item = new.get(&[to, &[EACH.to_owned()]].concat()).map(|item| item.kind);
    let plain_text =
        |field: &Field<'_>| matches!(field.format, "" | "decimal" | "int64" | "uint64") && field.allowed.is_empty();
    match (before.kind, after.kind) {
        (Kind::String, Kind::String) => respelling(before.allowed, after.allowed),
        (old, new) if old == new || old == Kind::Unknown || new == Kind::Unknown => Ok(None),
        (Kind::Integer, Kind::Number) => Ok(None),
        (Kind::Integer, Kind::String) if plain_text(after) => Ok(Some(Conversion::IntegerToString)),
        (Kind::Number, Kind::String) if plain_text(after) => Ok(Some(Conversion::NumberToString)),
        (Kind::String, Kind::Integer) if plain_text(before) => Ok(Some(Conversion::StringToInteger)),
        (Kind::String, Kind::Number) if plain_text(before) => Ok(Some(Conversion::StringToNumber)),
        (old, Kind::Array) if item == Some(old) => Ok(Some(Conversion::IntoList)),
        (old, new) => Err(format!("changed from {old} to {new} {}", after.format).trim_end().to_owned()),
    }
}

fn respelling(old: &[Value], new: &[Value]) -> Result<Option<Conversion>, String> {
    let mut pairs = Vec::new();
    for lost in old.iter().filter(|value| !new.is_empty() && !new.contains(value)).filter_map(Value::as_str) {
        let alike = new.iter().filter_map(Value::as_str).find(|value| words(value) == words(lost));
        pairs.push((lost.to_owned(), alike.ok_or(format!("no longer allows `{lost}`"))?.to_owned()));
    }
    Ok((!pairs.is_empty()).then_some(Conversion::Respelt(pairs)))
}
