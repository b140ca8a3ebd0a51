//! The report that a signer reads.

use salve_core::{HealReport, VerifyReport};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evidence {}

impl Evidence {
    pub fn of_heal(_report: &HealReport) -> Self {
        todo!()
    }

    pub fn of_verify(_report: &VerifyReport) -> Self {
        todo!()
    }

    pub fn markdown(&self) -> String {
        todo!()
    }
}
