//! Analyses that the rules share.
