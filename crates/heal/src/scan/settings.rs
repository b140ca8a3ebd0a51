//! The `[scan]` section of `salve.toml`.

use regex::Regex;
use salve_core::{Class, Severity};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScanSettings {
    pub rules: Vec<PatternRule>,
    /// For each run of Slither. Zero turns it off.
    pub slither_seconds: u32,
    /// For Mythril's search of each contract. Zero turns it off.
    pub mythril_seconds: u32,
}

impl Default for ScanSettings {
    fn default() -> Self {
        Self { rules: Vec::new(), slither_seconds: 300, mythril_seconds: 90 }
    }
}

/// A user's own rule: a regular expression over the code, comments aside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PatternRule {
    pub id: RuleId,
    pub pattern: Pattern,
    pub message: String,
    #[serde(default = "default_severity")]
    pub severity: Severity,
    #[serde(default = "default_class")]
    pub class: Class,
}

fn default_severity() -> Severity {
    Severity::Medium
}

fn default_class() -> Class {
    Class::Logic
}

/// One that a `salve-ignore` comment can name, and that no built-in rule has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RuleId(pub String);

impl TryFrom<String> for RuleId {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_')) {
            Err(format!("the rule id `{id}` must be made of letters, digits, `-` and `_`"))
        } else if salve_rules::detect::rules().any(|rule| rule.id == id) {
            Err(format!("`{id}` is a built-in rule; choose another id"))
        } else {
            Ok(Self(id))
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let regex = regex::RegexBuilder::new(&text).multi_line(true).crlf(true).build().map_err(|e| e.to_string())?;
        if regex.is_match("") {
            return Err(format!("the pattern `{text}` matches empty text, and so would match everywhere"));
        }
        Ok(Self(regex))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}
