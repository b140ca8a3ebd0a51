//! Candidates, and the rounds that prove them.

use salve_core::{Events, HealReport};
use salve_solidity::project::Project;

use crate::{HealError, HealOptions};

/// Finds the bugs in the project's selected files, and looks for one patch that passes the gates.
pub fn heal(_project: &Project, _options: &HealOptions, _events: &Events) -> Result<HealReport, HealError> {
    todo!()
}
