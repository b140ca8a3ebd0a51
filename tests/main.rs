//! End-to-end tests, through the binary.

mod knowledge;
mod onchain;
mod repair;
mod scan;
mod service;
mod settings;
mod support;
