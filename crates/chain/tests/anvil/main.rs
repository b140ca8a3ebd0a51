//! The chain steps against a real anvil, with the real Safe and OpenZeppelin contracts.

mod approvals;
mod authorities;
mod contracts;
mod harm;
mod harmless;
mod providers;
mod rehearsal;
mod sending;
mod sources;
mod support;
