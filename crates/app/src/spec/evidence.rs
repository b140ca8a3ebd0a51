//! The grounds for taking an old field and a new one to be the same.

use std::collections::BTreeSet;

use super::{
    EACH, Field, Fields, Kind, Side,
    values::{Unit, unit},
};

/// Names that nearly every object has, so that they say nothing of which object one came from.
const COMMONPLACE: [&str; 10] =
    ["id", "type", "object", "name", "url", "status", "created", "metadata", "description", "value"];

/// Two names that differ in one of these words mean different things.
const CONTRASTS: [&str; 16] = [
    "no", "not", "non", "skip", "disable", "disabled", "exclude", "without", "hide", "min", "max", "net", "gross",
    "first", "last", "previous",
];

#[derive(Clone, Copy)]
pub(super) enum Evidence {
    Stated,
    SameName,
    SameDescription,
    SameMembers,
    Wrapped,
    SharedWord,
    OnlyOneLeft,
}

/// A field that only one of the two versions has.
pub(super) struct Stray<'a> {
    pub(super) path: &'a [String],
    field: &'a Field<'a>,
    name: &'a str,
    parent: &'a [String],
    name_words: Vec<String>,
    path_words: Vec<String>,
    /// The longer words of its description.
    telling: BTreeSet<String>,
    unit: Option<Unit>,
    members: Vec<&'a String>,
    siblings: Vec<&'a String>,
}

fn members<'a>(fields: &'a Fields<'_>, parent: &[String]) -> Vec<&'a String> {
    let below = fields.range(parent.to_vec()..).map(|(path, _)| path).take_while(|path| path.starts_with(parent));
    below.filter(|path| path.len() == parent.len() + 1).filter_map(|path| path.last()).collect()
}

impl<'a> Stray<'a> {
    pub(super) fn new(path: &'a [String], field: &'a Field<'a>, all: &'a Fields<'a>) -> Self {
        let (name, parent) = path.split_last().map_or(("", path), |(name, parent)| (name, parent));
        Self {
            path,
            field,
            name,
            parent,
            name_words: words(name),
            path_words: words(&path.join("_")),
            telling: words(field.description).into_iter().filter(|word| word.len() > 3).collect(),
            unit: unit(path, field),
            members: members(all, path),
            siblings: if parent.is_empty() { Vec::new() } else { members(all, parent) },
        }
    }

    fn list(&self) -> Option<&[String]> {
        self.path.iter().rposition(|step| step == EACH).map(|index| &self.path[..index])
    }

    fn is_object(&self) -> bool {
        self.field.kind == Kind::Object
    }

    /// A field may go deeper or come up. It goes over to another object only if its own is still there and its name
    /// is telling, or if most of its siblings went there too.
    pub(super) fn could_move_to(&self, to: &Stray<'_>, new: &Fields<'_>) -> bool {
        let along = to.parent.starts_with(self.parent) || self.parent.starts_with(to.parent);
        let alone = || new.contains_key(self.parent) && !COMMONPLACE.contains(&self.name);
        let together = || {
            let telling = self.siblings.iter().filter(|name| !COMMONPLACE.contains(&name.as_str()));
            telling.clone().filter(|name| to.siblings.contains(name)).count() * 2 > telling.count()
        };
        let same_shape = self.is_object() == to.is_object() || self.field.kind == Kind::Unknown;
        same_shape && self.list() == to.list() && (along || alone() || together())
    }

    fn contrasts(&self, other: &Stray<'_>) -> bool {
        let has = |stray: &Stray<'_>, word: &str| stray.name_words.iter().any(|own| own == word);
        CONTRASTS.iter().any(|word| has(self, word) != has(other, word))
    }

    /// They share a word, or one name abbreviates the other.
    fn is_named_like(&self, other: &Stray<'_>) -> bool {
        let abbreviates = |short: &str, long: &str| {
            let mut letters = long.chars();
            short.chars().next() == long.chars().next()
                && short.chars().all(|letter| letters.any(|next| next == letter))
        };
        let alike = |one: &String| other.name_words.iter().any(|word| abbreviates(one, word) || abbreviates(word, one));
        self.name_words.iter().any(alike)
    }

    /// Both are described, in words that have little in common.
    fn contradicts(&self, other: &Stray<'_>) -> bool {
        self.telling.intersection(&other.telling).count() * 3 < self.telling.len().min(other.telling.len())
    }
}

impl Evidence {
    pub(super) const STRONGEST_FIRST: [Self; 7] = [
        Self::Stated,
        Self::SameName,
        Self::SameDescription,
        Self::SameMembers,
        Self::Wrapped,
        Self::SharedWord,
        Self::OnlyOneLeft,
    ];

    pub(super) fn is_doubtful(self, from: &Stray<'_>, to: &Stray<'_>) -> bool {
        matches!(self, Self::SharedWord | Self::OnlyOneLeft) && from.contrasts(to)
    }

    pub(super) fn joins(self, from: &Stray<'_>, to: &Stray<'_>, side: Side) -> bool {
        let (before, after) = (from.field, to.field);
        let same_kind = before.kind == after.kind || (before.kind == Kind::Unknown && !after.kind.is_container());
        let are_siblings = from.parent == to.parent;
        let letters = |words: &'_ [String]| words.concat();
        match self {
            Self::Stated => {
                says(after.description, &["formerly", "previously", "renamed", "replaces"], from.name)
                    || says(before.description, &["use", "renamed", "replaced"], to.name)
            }
            Self::SameName if are_siblings => letters(&from.name_words) == letters(&to.name_words),
            Self::SameName => {
                from.path_words == to.path_words || (from.name_words == to.name_words && !from.contradicts(to))
            }
            Self::SameDescription => before.description.len() > 8 && before.description == after.description,
            Self::SameMembers => from.members.len() > 1 && from.members == to.members,
            Self::Wrapped => same_kind && (to.parent == from.path || from.parent == to.path),
            Self::SharedWord => {
                let (one, other) =
                    if are_siblings { (&from.name_words, &to.name_words) } else { (&from.path_words, &to.path_words) };
                let within = one.iter().all(|word| other.contains(word)) || other.iter().all(|word| one.contains(word));
                within && (same_kind || from.unit != to.unit) && !from.contradicts(to)
            }
            Self::OnlyOneLeft => {
                // A field seen in a request can only have been displaced by one that is needed.
                let same_need = if before.observed {
                    after.required && side != Side::Response
                } else {
                    before.required == after.required
                };
                // Vendors add and drop optional fields all the time, so described ones must be described alike.
                let shared = from.telling.intersection(&to.telling).count();
                let alike = shared * 3 >= from.telling.len().max(to.telling.len()) * 2;
                let same_form = before.format == after.format && before.allowed.is_empty() == after.allowed.is_empty();
                // An amount or a switch sent under the wrong name is accepted, and does harm.
                let is_risky = side == Side::Request && after.kind != Kind::String && from.telling.is_empty();
                let is_plausible =
                    if after.required { !from.contradicts(to) } else { alike && (!is_risky || from.is_named_like(to)) };
                are_siblings && same_kind && same_need && (same_form || before.observed) && is_plausible
            }
        }
    }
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
    if !description.contains(name) {
        return false;
    }
    let tokens: Vec<&str> =
        description.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|token| !token.is_empty()).collect();
    let is_verb = |token: &&str| verbs.contains(&token.to_lowercase().as_str());
    (0..tokens.len()).any(|at| tokens[at] == name && tokens[at.saturating_sub(3)..at].iter().any(is_verb))
}
