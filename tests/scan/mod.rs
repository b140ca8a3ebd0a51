//! End-to-end tests of the scan commands.
