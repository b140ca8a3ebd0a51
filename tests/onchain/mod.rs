//! End-to-end tests of the onchain commands.
