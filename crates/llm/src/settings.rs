//! Which models are named, and how they are reached.

use serde::Deserialize;

use crate::LlmError;

/// The `[model]` section of `salve.toml`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// `provider:model`, for both roles.
    pub name: Option<String>,
    pub review: Option<String>,
    pub code: Option<String>,
    /// Replaces the provider's own address.
    pub base_url: Option<String>,
    /// `None` leaves it to the provider.
    pub structured: Option<Structured>,
    pub max_output_tokens: u32,
    /// For one request.
    pub timeout_seconds: u64,
    /// How often to wait and try again.
    pub retries: usize,
}

/// How a reply is held to its form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Structured {
    /// The server enforces the schema.
    Schema,
    /// The server enforces JSON, and the schema is only in the prompt.
    Json,
    /// The reply is the argument of a tool call.
    Tool,
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            name: None,
            review: None,
            code: None,
            base_url: None,
            structured: None,
            max_output_tokens: 8192,
            timeout_seconds: 180,
            retries: 4,
        }
    }
}

impl ModelSettings {
    /// The models for review and for code: the flag, then the environment, then the file.
    pub(crate) fn names(
        &self,
        flag: Option<&str>,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Option<[String; 2]>, LlmError> {
        let choose = |variable, in_file: &Option<String>| {
            let from_env = || env(variable).or_else(|| env("SALVE_MODEL"));
            flag.map(str::to_owned).or_else(from_env).or_else(|| in_file.clone()).or_else(|| self.name.clone())
        };
        match (choose("SALVE_REVIEW_MODEL", &self.review), choose("SALVE_CODE_MODEL", &self.code)) {
            (Some(review), Some(code)) => Ok(Some([review, code])),
            (None, None) => Ok(None),
            _ => Err(LlmError::Settings(
                "a model is named for only one of `review` and `code`; name the other too, or set `name`".into(),
            )),
        }
    }
}
