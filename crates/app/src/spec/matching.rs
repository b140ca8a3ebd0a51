//! Which new field took an old one's place. Anything that the documents leave open becomes a question.

use std::collections::BTreeSet;

use super::{
    EACH, Effect, Field, Fields, Kind, Side, dotted,
    evidence::{Evidence, Stray},
    values::conversion,
};

type Path = Vec<String>;

/// An old field that lost its place, and the new fields that equally well may have taken it.
struct Pairing {
    from: Path,
    options: Vec<Path>,
    /// Another old field has an equal claim, or the names suggest different things.
    contested: bool,
}

pub(crate) fn compare<'a>(mut old: Fields<'a>, new: &Fields<'a>, side: Side) -> Vec<Effect> {
    let mut effects = Vec::new();
    let mut taken: BTreeSet<Path> = BTreeSet::new();
    // Each round of pairings may settle others, so the search starts again from the strongest evidence.
    while let Some(pairings) = strongest_pairings(&old, new, &taken, side) {
        for pairing in pairings {
            // It may have gone along with its parent earlier in this round.
            if let Some(before) = old.remove(&pairing.from) {
                taken.extend(pairing.options.iter().cloned());
                settle(pairing, &before, &mut old, new, &mut effects);
            }
        }
    }

    for (path, field) in &old {
        let moved_out = |effect: &Effect| matches!(effect, Effect::Mapped { from, .. } if from.starts_with(path));
        let from = || path.clone();
        match new.get(path).map(|successor| (successor, conversion((path, field), (path, successor), new))) {
            Some((_, Ok(Some(how)))) => {
                effects.push(Effect::Mapped { from: from(), to: from(), conversion: Some(how) })
            }
            Some((_, Err(reason))) => effects.push(Effect::Unclear { from: from(), reason }),
            Some((successor, Ok(None))) => {
                let lost = field
                    .allowed
                    .iter()
                    .filter(|value| !successor.allowed.is_empty() && !successor.allowed.contains(value));
                let lost: Vec<String> = lost.filter_map(|value| value.as_str().map(str::to_owned)).collect();
                // A value that a response no longer holds breaks no reader.
                effects.extend(
                    (!lost.is_empty() && side != Side::Response).then(|| Effect::Narrowed { from: from(), lost }),
                );
            }
            // An object whose members all moved out needs no word of its own.
            None if field.kind == Kind::Object && effects.iter().any(moved_out) => {}
            None => effects.push(Effect::Unclear { from: from(), reason: "is gone".to_owned() }),
        }
    }
    if side != Side::Response {
        let was_optional = |path: &Path| old.get(path).is_none_or(|before| !before.required && !before.observed);
        // Inside a new object that may be left out, nothing is needed.
        let is_reached = |path: &Path| path.len() == 1 || old.contains_key(&path[..path.len() - 1]);
        let needed = new
            .iter()
            .filter(|(path, field)| field.required && was_optional(path) && is_reached(path) && !taken.contains(*path));
        effects.extend(needed.map(|(path, _)| Effect::Required { path: path.clone() }));
    }
    effects
}

/// Records a pairing, and moves the old field and all below it to their new place.
fn settle<'a>(pairing: Pairing, before: &Field<'a>, old: &mut Fields<'a>, new: &Fields<'a>, effects: &mut Vec<Effect>) {
    let Pairing { from, options, contested } = pairing;
    let below: Vec<_> =
        old.extract_if(from.clone().., |path, _| before.kind.is_container() && path.starts_with(&from)).collect();
    let outcome = match &options[..] {
        [to] if !contested => conversion((&from, before), (to, &new[to]), new).map(|how| (to.clone(), how)),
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
            effects
                .push(Effect::Unclear { from, reason: format!("{reason}; it may have become {}", names.join(" or ")) });
        }
    }
}

fn strongest_pairings(old: &Fields<'_>, new: &Fields<'_>, taken: &BTreeSet<Path>, side: Side) -> Option<Vec<Pairing>> {
    let stays = |path: &Path, field: &Field<'_>, others: &Fields<'_>| {
        let comparable = |other: &Field<'_>| {
            (field.kind == Kind::Object) == (other.kind == Kind::Object)
                || [field.kind, other.kind].contains(&Kind::Unknown)
        };
        others.get(path).is_some_and(comparable) || path.last().is_some_and(|step| step == EACH)
    };
    let removed: Vec<Stray<'_>> = old
        .iter()
        .filter(|(path, field)| !stays(path, field, new))
        .map(|(path, field)| Stray::new(path, field, old))
        .collect();
    removed.first()?;
    let added = new.iter().filter(|(path, field)| !stays(path, field, old) && !taken.contains(*path));
    let added: Vec<Stray<'_>> = added.map(|(path, field)| Stray::new(path, field, new)).collect();
    let reachable: Vec<Vec<&Stray<'_>>> =
        removed.iter().map(|from| added.iter().filter(|to| from.could_move_to(to, new)).collect()).collect();

    Evidence::STRONGEST_FIRST.into_iter().find_map(|evidence| {
        let options = |(from, reachable): (&Stray<'_>, &Vec<&Stray<'_>>)| -> Vec<Path> {
            reachable.iter().filter(|to| evidence.joins(from, to, side)).map(|to| to.path.to_vec()).collect()
        };
        let all: Vec<Vec<Path>> = removed.iter().zip(&reachable).map(options).collect();
        let pairing = |(from, options): (&Stray<'_>, &Vec<Path>)| {
            let first = options.first()?;
            let rivals = all.iter().filter(|rival| rival.contains(first)).count();
            let contested = rivals > 1 || added.iter().any(|to| to.path == first && evidence.is_doubtful(from, to));
            Some(Pairing { from: from.path.to_vec(), options: options.clone(), contested })
        };
        Some(removed.iter().zip(&all).filter_map(pairing).collect::<Vec<_>>()).filter(|pairings| !pairings.is_empty())
    })
}
