//! Model providers behind one client.
//!
//! Nothing here runs unless a model is named. A reply that is cut, blocked or malformed is an error, and a model that
//! fails is never replaced by another.

mod client;
mod error;
mod failure;
mod prompt;
mod provider;
mod settings;

use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use crate::client::Client;
pub use crate::{
    error::LlmError,
    prompt::Prompt,
    settings::{ModelSettings, Structured},
};

/// What a model is asked to do. Each role may have a model of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Reads code and reports findings.
    Review,
    /// Writes patches.
    Code,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Review => "review",
            Self::Code => "code",
        })
    }
}

/// The models that the user named. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Models {
    review: Arc<Client>,
    code: Arc<Client>,
}

/// Whether one model answered a small question in the form that was asked for.
#[derive(Debug)]
pub struct SelfTest {
    pub role: Role,
    pub model: String,
    pub result: Result<(), LlmError>,
}

impl Models {
    /// `named` is `--model`. `None` unless a model is named there, in `SALVE_MODEL` or in `settings`.
    pub fn configure(
        named: Option<&str>,
        settings: &ModelSettings,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, LlmError> {
        let Some([review_name, code_name]) = settings.names(named, env)? else { return Ok(None) };
        let review = Arc::new(Client::new(&review_name, settings, env)?);
        let code =
            if code_name == review_name { review.clone() } else { Arc::new(Client::new(&code_name, settings, env)?) };
        Ok(Some(Self { review, code }))
    }

    pub fn name(&self, role: Role) -> &str {
        self.client(role).name()
    }

    /// Blocks until the model answers or the retries run out. It may be called from any thread.
    pub fn ask<T: DeserializeOwned>(&self, role: Role, prompt: &Prompt) -> Result<T, LlmError> {
        let reply = self.client(role).ask(prompt)?;
        serde_json::from_str(unfenced(&reply))
            .map_err(|error| LlmError::Malformed { model: self.name(role).to_owned(), cause: error.to_string() })
    }

    /// Asks each distinct model one question that holds none of the user's source.
    pub fn self_test(&self) -> Vec<SelfTest> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(rename = "ready")]
            _ready: bool,
        }
        let schema = json!({
            "type": "object",
            "properties": {"ready": {"type": "boolean"}},
            "required": ["ready"],
            "additionalProperties": false,
        });
        let prompt = Prompt::new("Say that you are ready.", schema);
        let distinct = if Arc::ptr_eq(&self.review, &self.code) { 1 } else { 2 };
        let test = |role| {
            let result = self.ask::<Reply>(role, &prompt).map(drop);
            SelfTest { role, model: self.name(role).to_owned(), result }
        };
        [Role::Review, Role::Code].into_iter().take(distinct).map(test).collect()
    }

    fn client(&self, role: Role) -> &Client {
        match role {
            Role::Review => &self.review,
            Role::Code => &self.code,
        }
    }
}

/// Models that are not held to a schema often wrap their JSON in a Markdown fence.
fn unfenced(reply: &str) -> &str {
    let reply = reply.trim();
    let inside = reply.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(reply, |inside| inside.strip_prefix("json").unwrap_or(inside))
}
