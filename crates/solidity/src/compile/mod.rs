//! Project to bytecode.
