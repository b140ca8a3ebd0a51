//! Sets contracts up, fuzzes them, compares two versions and measures harm.

pub mod export;
pub mod fuzz;
pub mod witness;
pub mod world;
