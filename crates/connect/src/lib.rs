//! GitHub, Slack, Discord and incoming webhooks. Each call is one attempt: storing and retrying are the caller's.

pub mod clicks;
mod failure;
pub mod inbound;
pub mod notify;
pub mod pulls;
mod signing;

pub use failure::Failure;

/// Reads a variable from the environment.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;
