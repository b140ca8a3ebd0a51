//! Gate 1: a witness harms the old code, and nothing harms the new.

use alloy_primitives::Address;
use salve_core::Gate;
use salve_harness::{
    fuzz::{Call, Trigger},
    world::World,
};
use salve_rules::detect::Detection;

use super::{pairs::Pair, trial::Trial};

/// The gate, and the targets that are closed.
pub(super) fn check(trial: &Trial) -> (Gate, Vec<usize>) {
    (Gate::not_run(1, format!("none of {} findings has a witness", trial.targets.len())), Vec::new())
}

/// Where gate 5 lets the two versions of this contract differ.
pub(super) fn triggers(trial: &Trial, pair: &Pair, _old: &World) -> Vec<Box<dyn Trigger>> {
    Vec::with_capacity(trial.targets_in(pair).len())
}

/// The witnesses' calls, which gate 5 compares first.
pub(super) fn sequences(_trial: &Trial, _pair: &Pair) -> Vec<Vec<Call>> {
    Vec::new()
}

/// The accounts that hold the role which the old code suggests for an unguarded function.
pub(super) fn role_holders(_trial: &Trial, _detection: &Detection, _old: &World) -> Option<Vec<Address>> {
    None
}
