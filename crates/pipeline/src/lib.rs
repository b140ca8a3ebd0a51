//! The state machine, its store and its queue.

pub mod analysis;
mod engine;
mod error;
pub mod integrations;
pub mod queue;
mod request;
mod state;
pub mod store;

pub use engine::{ApprovalRequest, Command, Controlled, Engine, EngineOptions, Submitter};
pub use error::PipelineError;
pub use request::{HealRequest, MAX_BODY_BYTES, MAX_FILES, MAX_NESTING, Submission, parse_address};
pub use state::{AuditEntry, Pipeline, RecordedEvent, Recovery, RecoveryKind, StageState, Status, Summary};
