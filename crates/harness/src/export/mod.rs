//! Witnesses as Foundry tests.
