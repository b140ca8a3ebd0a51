//! Model providers behind one client.

use serde::{Deserialize, de::DeserializeOwned};

/// The `[model]` section of `salve.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Review,
    Code,
}

#[derive(Debug, thiserror::Error)]
pub enum LlmError {
    #[error("{0}")]
    Settings(String),
}

#[derive(Clone, Debug)]
pub struct Prompt {}

impl Prompt {
    /// `schema` is the JSON Schema of the reply: an object, all properties required, no additional ones.
    pub fn new(_instructions: impl Into<String>, _schema: serde_json::Value) -> Self {
        todo!()
    }

    /// Adds users' text, fenced as data.
    pub fn data(self, _label: &str, _text: &str) -> Self {
        todo!()
    }
}

#[derive(Clone, Debug)]
pub struct Models {}

pub struct SelfTest {
    pub role: Role,
    pub model: String,
    pub result: Result<(), LlmError>,
}

impl Models {
    /// `named` is `--model`. `None` unless a model is named there, in `SALVE_MODEL` or in `settings`.
    pub fn configure(
        _named: Option<&str>,
        _settings: &ModelSettings,
        _env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, LlmError> {
        Ok(None)
    }

    pub fn name(&self, _role: Role) -> &str {
        todo!()
    }

    /// Blocks; safe to call from any thread.
    pub fn ask<T: DeserializeOwned>(&self, _role: Role, _prompt: &Prompt) -> Result<T, LlmError> {
        todo!()
    }

    pub fn self_test(&self) -> Vec<SelfTest> {
        todo!()
    }
}
