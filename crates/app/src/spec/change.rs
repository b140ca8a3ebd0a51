//! One change to an interface, and how to say it.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::dotted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    Query,
    Request,
    Response,
    /// The operation or function itself.
    Endpoint,
}

/// What turns an old value into the new one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conversion {
    IntegerToString,
    NumberToString,
    StringToInteger,
    StringToNumber,
    IntoList,
    /// Multiplied by this, as from seconds to milliseconds.
    Finer(u32),
    Coarser(u32),
    /// Old and new spellings of an enum's values.
    Respelt(Vec<(String, String)>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "effect")]
pub enum Effect {
    /// Renamed, moved, nested or retyped. Changes apply in order, so `from` is the path after those before it.
    Mapped { from: Vec<String>, to: Vec<String>, conversion: Option<Conversion> },
    /// Gone, or changed in a way that the documents do not settle.
    Unclear { from: Vec<String>, reason: String },
    /// An enum that no longer takes these values.
    Narrowed { from: Vec<String>, lost: Vec<String> },
    /// A value that callers must now supply.
    Required { path: Vec<String> },
    /// An operation's new path, or a function's new name.
    Relocated { to: String },
    /// A function's arguments: for each new position, the old one.
    Reordered { positions: Vec<usize> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// `POST /v1/charges`, or a function's signature.
    pub operation: String,
    pub side: Side,
    #[serde(flatten)]
    pub effect: Effect,
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IntegerToString | Self::NumberToString => f.write_str("a string instead of a number"),
            Self::StringToInteger | Self::StringToNumber => f.write_str("a number instead of a string"),
            Self::IntoList => f.write_str("a list"),
            Self::Finer(factor) => write!(f, "in units {factor} times smaller"),
            Self::Coarser(factor) => write!(f, "in units {factor} times larger"),
            Self::Respelt(pairs) => {
                let pairs: Vec<String> = pairs.iter().map(|(old, new)| format!("{new} for {old}")).collect();
                write!(f, "spelt {}", pairs.join(", "))
            }
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operation, side, effect } = self;
        write!(f, "{operation}: ")?;
        match effect {
            Effect::Mapped { from, to, conversion } => {
                let verb = if from.split_last().map(|(_, up)| up) == to.split_last().map(|(_, up)| up) {
                    "was renamed"
                } else {
                    "moved"
                };
                let moved = (from != to).then(|| format!("{verb} to `{}`", dotted(to)));
                let parts: Vec<String> =
                    moved.into_iter().chain(conversion.iter().map(|how| format!("is now {how}"))).collect();
                write!(f, "the {side} field `{}` {}", dotted(from), parts.join(" and "))
            }
            Effect::Unclear { from, reason } if from.is_empty() => f.write_str(reason),
            Effect::Unclear { from, reason } => write!(f, "the {side} field `{}` {reason}", dotted(from)),
            Effect::Narrowed { from, lost } => {
                write!(f, "the {side} field `{}` no longer allows {}", dotted(from), lost.join(", "))
            }
            Effect::Required { path } => write!(f, "the {side} now needs a value for `{}`", dotted(path)),
            Effect::Relocated { to } => write!(f, "it is now `{to}`"),
            Effect::Reordered { .. } => f.write_str("its arguments are in a new order"),
        }
    }
}

impl Change {
    /// As lines of a diff, under a heading for each operation and side.
    pub(crate) fn as_diff(changes: &[Self]) -> String {
        let groups = changes.chunk_by(|one, other| (&one.operation, one.side) == (&other.operation, other.side));
        let section = |group: &[Self]| {
            let lines: Vec<String> = group.iter().map(Self::diff_lines).collect();
            format!("@@ {} {} @@\n{}\n", group[0].operation, group[0].side, lines.join("\n"))
        };
        groups.map(section).collect()
    }

    fn diff_lines(&self) -> String {
        match &self.effect {
            Effect::Mapped { from, to, conversion } => {
                let how = conversion.as_ref().map(|how| format!("  ({how})")).unwrap_or_default();
                format!("-{}\n+{}{how}", dotted(from), dotted(to))
            }
            Effect::Unclear { from, .. } if !from.is_empty() => format!("-{}", dotted(from)),
            Effect::Narrowed { from, lost } => format!("-{} = {}", dotted(from), lost.join(" | ")),
            Effect::Required { path } => format!("+{}  (required)", dotted(path)),
            Effect::Relocated { to } => format!("-{}\n+{to}", self.operation),
            Effect::Unclear { .. } | Effect::Reordered { .. } => format!("-{}", self.operation),
        }
    }
}
