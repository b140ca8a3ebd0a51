//! The five gates.
