//! The search for a call sequence that does harm.
