//! The rules that find bugs.

mod detection;
mod rule;

pub use detection::{Detection, Facts, Replay, Wrap};
pub use rule::Rule;
use salve_solidity::model::Model;

/// Runs every rule of the static, semantic and governance lanes on the reported files, on all cores.
/// The result is in a stable order, with one detection for each rule and faulty line.
pub fn detect(_model: &Model) -> Vec<Detection> {
    todo!()
}

/// Every rule, by class.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [].into_iter()
}

/// A rule's page as Markdown, for `salve explain`.
pub fn explain(_id: &str) -> Option<String> {
    todo!()
}
