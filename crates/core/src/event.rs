//! What a stage says while it runs.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Inspect,
    Detect,
    Route,
    Patch,
    Verify,
    Rehearse,
    Approve,
    Upgrade,
    Monitor,
    Recover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Started,
    Progress,
    /// Something that a person should look at; the stage goes on.
    Alert,
    Finished,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub stage: Stage,
    pub phase: Phase,
    /// One line for a person.
    pub message: String,
    /// The same for a program. Its keys depend on the stage.
    #[schema(value_type = Object)]
    pub data: serde_json::Map<String, serde_json::Value>,
}

impl Event {
    pub fn new(stage: Stage, phase: Phase, message: impl Into<String>) -> Self {
        Self { stage, phase, message: message.into(), data: serde_json::Map::new() }
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.data.insert(key.to_owned(), serde_json::json!(value));
        self
    }
}

/// Where a stage sends its events. The default drops them.
#[derive(Clone, Default)]
pub struct Events(Option<Arc<dyn Fn(Event) + Send + Sync>>);

impl Events {
    pub fn new(sink: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(sink)))
    }

    pub fn emit(&self, event: Event) {
        if let Some(sink) = &self.0 {
            sink(event);
        }
    }

    pub fn say(&self, stage: Stage, phase: Phase, message: impl Into<String>) {
        self.emit(Event::new(stage, phase, message));
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Events")
    }
}
