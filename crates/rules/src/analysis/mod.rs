//! Analyses that the rules share.

mod site;

pub use site::{Guard, LockUse, Protection, Site};
