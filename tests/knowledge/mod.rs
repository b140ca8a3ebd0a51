//! End-to-end tests of the knowledge commands.
