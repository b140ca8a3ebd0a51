//! What a repair reports.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AppStatus {
    /// Something failed before the patch, and everything passes after it.
    Healed,
    /// There is a patch, but nothing shows that it is the whole fix.
    Unproven,
    #[default]
    Unhealed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Drift,
    #[default]
    Error,
    Agent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Location {
    pub file: String,
    pub line: usize,
    pub function: Option<String>,
    /// What points here.
    pub reason: String,
}

/// One step of the proof.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub name: String,
    pub passed: bool,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AppReport {
    pub status: AppStatus,
    /// For `git apply` in the repository's folder. Empty if unhealed.
    pub diff: String,
    pub cause: Cause,
    pub diagnosis: String,
    pub locations: Vec<Location>,
    /// The vendor's changes that reach this code, in plain words.
    pub changes: Vec<String>,
    /// The same as removed and added fields.
    pub schema_diff: String,
    /// What only a person can decide.
    pub questions: Vec<String>,
    pub proof: Vec<Step>,
    /// The model that proposed the patch, if one did.
    pub model: Option<String>,
}

impl AppReport {
    /// What the pull request policy weighs. A model's patch is only as good as the tests that judged it.
    pub fn confidence(&self) -> f64 {
        match (self.status, &self.model) {
            (AppStatus::Healed, None) => 0.95,
            (AppStatus::Healed, Some(_)) => 0.8,
            (AppStatus::Unproven, _) => 0.5,
            (AppStatus::Unhealed, _) => 0.0,
        }
    }

    pub fn title(&self) -> String {
        let place = self.locations.first().map(|at| format!(" in {}", at.function.as_ref().unwrap_or(&at.file)));
        let what = match self.cause {
            Cause::Drift => "Follow a changed interface",
            Cause::Error => "Fix a production error",
            Cause::Agent => "Fix an agent regression",
        };
        format!("{what}{}", place.unwrap_or_default())
    }

    /// The body of its pull request.
    pub fn markdown(&self) -> String {
        let mut text = format!("**{}**\n\n", self.status);
        let mut section = |title: &str, lines: Vec<String>| {
            if !lines.is_empty() {
                // Indented, so that a log's text is never read as Markdown.
                let _ = write!(text, "### {title}\n\n    {}\n\n", lines.join("\n").replace('\n', "\n    "));
            }
        };
        section("Diagnosis", vec![self.diagnosis.clone()]);
        section("What changed", self.changes.clone());
        section("Questions", self.questions.clone());
        let outcome = |step: &Step| format!("{}: {}", step.name, if step.passed { "passed" } else { "failed" });
        section("Proof", self.proof.iter().map(outcome).collect());
        section("Proposed by", self.model.iter().cloned().collect());
        text
    }
}
