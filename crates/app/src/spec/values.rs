//! What turns an old field's value into its successor's.

use serde_json::Value;

use super::{Conversion, EACH, Field, Fields, Kind, evidence::words};

/// A dimension, and a size in the smallest unit of that dimension.
pub(super) type Unit = (&'static str, u64);

pub(super) fn unit(path: &[String], field: &Field<'_>) -> Option<Unit> {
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
pub(super) fn conversion(
    (from, before): (&[String], &Field<'_>),
    (to, after): (&[String], &Field<'_>),
    new: &Fields<'_>,
) -> Result<Option<Conversion>, String> {
    if from == to && (before.kind, before.description, before.allowed) == (after.kind, after.description, after.allowed)
    {
        return Ok(None);
    }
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
        (Kind::String, Kind::String) => Ok(respelling(before.allowed, after.allowed)),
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

/// The values that are gone and have a new one with the same words.
fn respelling(old: &[Value], new: &[Value]) -> Option<Conversion> {
    let pair = |lost: &str| {
        Some((
            lost.to_owned(),
            new.iter().filter_map(Value::as_str).find(|value| words(value) == words(lost))?.to_owned(),
        ))
    };
    let pairs: Vec<_> =
        old.iter().filter(|value| !new.contains(value)).filter_map(Value::as_str).filter_map(pair).collect();
    (!pairs.is_empty()).then_some(Conversion::Respelt(pairs))
}
