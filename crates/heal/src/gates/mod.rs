//! The five gates.

use salve_core::{Events, VerifyReport};
use salve_solidity::project::Project;

use crate::{HealError, VerifyOptions};

/// Runs the gates on the change from `old` to `new`.
pub fn verify(_old: &Project, _new: &Project, _options: &VerifyOptions, _events: &Events) -> Result<VerifyReport, HealError> {
    todo!()
}
