//! Brings the journal up to date with the chain: finds receipts, resends, raises fees and cancels.

use std::{collections::HashMap, time::Duration};

use alloy_primitives::B256;
use jiff::Timestamp;
use salve_core::Phase;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Errand;
use crate::{
    Chain, ChainError, Result,
    journal::{Attempt, Entry, Mined, Payload, State},
};

/// A node that makes no blocks may still have dropped a transaction.
const RESEND_AFTER: Duration = Duration::from_secs(3);
/// How long a used nonce may go without a receipt before it counts as another transaction's.
const RECEIPT_LAG_SECONDS: i64 = 120;
/// How far back to look for the transaction that used a nonce.
const NONCE_SEARCH_BLOCKS: u64 = 16;
/// What nodes say of a transaction that may yet be mined, or whose fate the nonce will tell.
const HARMLESS_REFUSALS: [&str; 8] =
    ["known", "already imported", "nonce too low", "underpriced", "base fee", "basefee", "is too low for", "fee cap"];

/// What this process has sent of each signed transaction.
#[derive(Default)]
pub(crate) struct Broadcasts(HashMap<B256, Broadcast>);

struct Broadcast {
    head: u64,
    at: Instant,
    alerted: bool,
}

impl Chain {
    pub(crate) async fn tend(&self, errand: Errand<'_>) -> Result<()> {
        self.tend_with(errand, &mut *self.broadcasts.lock().await).await
    }

    pub(super) async fn tend_with(&self, errand: Errand<'_>, broadcasts: &mut Broadcasts) -> Result<()> {
        let Some(sender) = self.sender() else { return Ok(()) };
        let head = self.rpc.head().await?;
        let next_nonce = self.rpc.nonce(sender, head).await?;
        let entries = self.journal.unsettled(sender, next_nonce)?;
        broadcasts.0.retain(|hash, _| entries.iter().any(|entry| entry.latest().hash == *hash));
        for mut entry in entries {
            let state = match self.find_receipt(&entry).await? {
                Some(state) => state,
                None if entry.nonce < next_nonce => self.without_receipt(&entry, head).await?,
                // A finished job's transaction that was undone, as a local node's snapshots do, stays undone.
                None if matches!(entry.state, State::Mined(_))
                    && entry.job != errand.job
                    && !self.journal.holds_a_proxy(&entry.job)? =>
                {
                    State::Void
                }
                None => State::Open,
            };
            if state != entry.state {
                entry.state = state;
                self.journal.update(&mut entry)?;
            }
            if state == State::Open {
                self.push(errand, &mut entry, head, broadcasts).await?;
            }
        }
        Ok(())
    }

    /// Looks under every hash that was ever signed with the entry's nonce.
    pub(crate) async fn find_receipt(&self, entry: &Entry) -> Result<Option<State>> {
        for attempt in entry.replacements.iter().rev().chain([&entry.first]) {
            if let Some(receipt) = self.rpc.receipt(attempt.hash).await? {
                let mined = Mined { hash: attempt.hash, block: receipt.block_number, succeeded: receipt.status };
                return Ok(Some(if attempt.cancels { State::Void } else { State::Mined(mined) }));
            }
        }
        Ok(None)
    }

    async fn without_receipt(&self, entry: &Entry, head: u64) -> Result<State> {
        let now = Timestamp::now().as_second();
        if let State::Unclear(since) = entry.state {
            return Ok(if now - since > RECEIPT_LAG_SECONDS { State::Void } else { entry.state });
        }
        let blocks = self.rpc.blocks(head.saturating_sub(NONCE_SEARCH_BLOCKS).max(entry.first.block), head).await?;
        let mut transactions = blocks.iter().flat_map(|block| &block.transactions);
        let user = transactions.find(|sent| Some(sent.from) == self.sender() && sent.nonce == Some(entry.nonce));
        let is_ours = |hash| entry.replacements.iter().chain([&entry.first]).any(|attempt| attempt.hash == hash);
        Ok(if user.is_some_and(|sent| !is_ours(sent.hash)) { State::Void } else { State::Unclear(now) })
    }

    async fn push(&self, errand: Errand<'_>, entry: &mut Entry, head: u64, broadcasts: &mut Broadcasts) -> Result<()> {
        let latest = entry.latest().clone();
        let last = broadcasts.0.get(&latest.hash);
        if last.is_some_and(|last| last.head == head && last.at.elapsed() < RESEND_AFTER) {
            return Ok(());
        }
        let alerted = last.is_some_and(|last| last.alerted);
        self.check_network().await?;
        let say = |phase, message: String| errand.events.say(errand.stage, phase, message);
        let (step, mut problem) = (entry.step.clone(), None);

        let cancels = latest.cancels || !self.is_still_wanted(entry, head).await?;
        if cancels != latest.cancels || head >= latest.block + self.config.chain.replace_after_blocks {
            let market = self.market_fees(head).await?;
            // A cancellation costs little gas, and must outbid what it replaces even past the cap.
            let cap = if cancels && !latest.cancels { u128::MAX } else { self.fee_cap() };
            if let Some(fees) = latest.fees.raised(market, cap) {
                let key = self.key()?;
                let nothing = Payload { to: Some(key.address()), ..Default::default() };
                let (payload, gas) =
                    if cancels { (&nothing, entry.gas.min(100_000)) } else { (&entry.payload, entry.gas) };
                entry.replacements.push(Attempt { cancels, ..self.sign(key, payload, entry.nonce, gas, fees, head) });
                self.journal.update(entry)?;
                if cancels {
                    say(Phase::Alert, format!("cancelling the {step} transaction: the implementation has changed"));
                } else {
                    say(Phase::Progress, format!("the {step} transaction is stuck; replacing it at a higher fee"));
                }
            } else {
                let cap = self.config.chain.max_fee_gwei;
                problem = Some(format!("is stuck at the fee cap of {cap} gwei; raise `max_fee_gwei` in [chain]"));
            }
        }

        match self.broadcast(entry, head, broadcasts).await {
            Err(error) if !error.is_transient() => problem = Some(format!("is not accepted: {error}")),
            other => other?,
        }
        if let (Some(problem), false) = (&problem, alerted) {
            say(Phase::Alert, format!("the {step} transaction {problem}"));
        }
        broadcasts.0.entry(entry.latest().hash).and_modify(|last| last.alerted = problem.is_some());
        Ok(())
    }

    async fn is_still_wanted(&self, entry: &Entry, head: u64) -> Result<bool> {
        let Some(expects) = &entry.expects else { return Ok(true) };
        Ok(expects.implementation == self.implementation_at(expects.proxy, &expects.kind, head).await?)
    }

    /// A private endpoint that fails is never passed over for the public node.
    pub(super) async fn broadcast(&self, entry: &Entry, head: u64, broadcasts: &mut Broadcasts) -> Result<()> {
        let attempt = entry.latest();
        broadcasts.0.insert(attempt.hash, Broadcast { head, at: Instant::now(), alerted: false });
        let node = self.private.as_ref().unwrap_or(&self.rpc);
        match node.request::<Value>("eth_sendRawTransaction", json!([attempt.raw])).await {
            Err(ChainError::Rejected { message, .. }) if is_harmless(&message) => Ok(()),
            other => other.map(drop),
        }
    }
}

fn is_harmless(refusal: &str) -> bool {
    let refusal = refusal.to_lowercase().replace("unknown", "");
    HARMLESS_REFUSALS.iter().any(|phrase| refusal.contains(phrase))
}
