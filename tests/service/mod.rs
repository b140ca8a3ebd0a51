//! The server, its workers and the whole loop, on a real anvil and a real Redis.

mod access;
mod approvals;
mod bad_input;
mod commands;
mod local;
mod queue;
mod restarts;
mod rig;
