//! End-to-end tests of the repair commands.
