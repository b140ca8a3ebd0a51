//! Generates calls, and compares two versions of a contract on them.

mod call;

pub use call::{Call, Past, RELAYER};
