//! Transactions that salve prepares for an authority that it does not hold.

mod safe_file;

use alloy_primitives::Address;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{Authority, Call, Signer, inspect::Routed};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Handover {
    /// Who must do what.
    pub summary: String,
    /// In order. A batch that has been sent is no longer listed.
    pub batches: Vec<Batch>,
    /// To keep at hand for the watch. Never schedule it in advance: an open executor lets anyone run it.
    pub recovery: Vec<Batch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Batch {
    pub title: String,
    #[schema(value_type = String)]
    pub from: Address,
    /// In order.
    pub calls: Vec<Call>,
    /// The Unix time from which a scheduled operation can run.
    pub ready_at: Option<u64>,
    /// The same calls as a file for Safe's Transaction Builder, when `from` is a Safe.
    #[schema(value_type = Option<Object>)]
    pub safe_file: Option<Value>,
}

/// What every batch of one handover shares.
pub(crate) struct Heading<'a> {
    pub(crate) authority: &'a Authority,
    pub(crate) chain_id: u64,
    pub(crate) proxy: Address,
    pub(crate) created_at_ms: i64,
}

impl Heading<'_> {
    /// Deployments go with the execution, so that scheduling shows an address and no code.
    pub(crate) fn batches(&self, step: &str, routed: Routed, before: &[Call], after: &[Call]) -> Vec<Batch> {
        let (proxy, signer) = (self.proxy, self.authority.signer.address());
        let schedule =
            routed.schedule.map(|call| self.batch(format!("Schedule the {step} of {proxy}"), signer, vec![call]));
        let calls = [before, &[routed.execute], after].concat();
        let execute = self.batch(format!("Execute the {step} of {proxy}"), routed.executor, calls);
        schedule.into_iter().chain([Batch { ready_at: routed.ready_at, ..execute }]).collect()
    }

    fn batch(&self, title: String, from: Address, calls: Vec<Call>) -> Batch {
        let is_safe = matches!(self.authority.signer, Signer::Safe { address, .. } if address == from);
        let safe_file = is_safe.then(|| safe_file::build(self.chain_id, self.created_at_ms, from, &title, &calls));
        Batch { title, from, calls, ready_at: None, safe_file }
    }
}
