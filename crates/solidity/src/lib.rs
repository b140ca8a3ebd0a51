//! Reads a Solidity project into a typed model, and compiles it.

pub mod compile;
pub mod model;
pub mod project;
