//! Logs from providers that cap the range, each with an error of its own.

use alloy_primitives::{Address, B256, U64};
use serde_json::json;

use super::{Log, Rpc};
use crate::{ChainError, Result};

/// What a look into history may cost on a provider with a narrow cap.
const HISTORY_REQUESTS: usize = 64;
/// More would add nothing: the monitor keeps a bounded number of holders.
const HISTORY_LOGS: usize = 50_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    /// Empty for any.
    pub(crate) addresses: Vec<Address>,
    pub(crate) topics: Vec<Option<B256>>,
}

impl Filter {
    pub(crate) fn of(address: Address) -> Self {
        Self { addresses: vec![address], topics: Vec::new() }
    }

    pub(crate) fn event(address: Address, signature: B256) -> Self {
        Self { addresses: vec![address], topics: vec![Some(signature)] }
    }
}

impl Rpc {
    /// Every log from `first` to `last`, both included, or an error.
    pub(crate) async fn logs(&self, filter: &Filter, mut first: u64, last: u64) -> Result<Vec<Log>> {
        let (mut logs, mut span) = (Vec::new(), u64::MAX);
        while first <= last {
            let end = last.min(first.saturating_add(span - 1));
            match self.logs_once(filter, first, end).await {
                Ok(found) => {
                    logs.extend(found);
                    first = end + 1;
                }
                Err(ChainError::Rejected { .. }) if end > first => span = (end - first).div_ceil(2),
                Err(error) => return Err(error),
            }
        }
        Ok(logs)
    }

    /// The newest logs up to `last`, oldest first, as far back as a bounded number of requests reaches.
    pub(crate) async fn log_history(&self, filter: &Filter, last: u64) -> Result<Vec<Log>> {
        let (mut end, mut span) = (last, last + 1);
        let mut pages: Vec<Vec<Log>> = Vec::new();
        for _ in 0..HISTORY_REQUESTS {
            let first = (end + 1).saturating_sub(span);
            match self.logs_once(filter, first, end).await {
                Ok(found) => {
                    pages.push(found);
                    if first == 0 || pages.iter().map(Vec::len).sum::<usize>() > HISTORY_LOGS {
                        break;
                    }
                    end = first - 1;
                }
                Err(ChainError::Rejected { .. }) if span > 1 => span /= if span > 10_000 { 8 } else { 2 },
                Err(ChainError::Rejected { .. }) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(pages.into_iter().rev().flatten().collect())
    }

    async fn logs_once(&self, filter: &Filter, first: u64, last: u64) -> Result<Vec<Log>> {
        let mut query = json!({ "fromBlock": U64::from(first), "toBlock": U64::from(last), "topics": filter.topics });
        if !filter.addresses.is_empty() {
            query["address"] = json!(filter.addresses);
        }
        self.request("eth_getLogs", json!([query])).await
    }
}
