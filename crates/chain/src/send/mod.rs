//! Signs, journals and sends transactions, and waits for them under a deadline.

mod fees;
mod tend;

use std::time::Duration;

use alloy::{
    consensus::{SignableTransaction, TxEip1559, TxLegacy},
    eips::Encodable2718,
};
use alloy_primitives::{Address, B256, Bytes, U64, U256, keccak256};
use salve_core::{Event, Events, Phase, Stage};
use salve_evm::Tx;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;
use utoipa::ToSchema;

pub(crate) use self::{fees::Fees, tend::Broadcasts};
use crate::{
    Chain, ChainError, Key, Result, abi,
    journal::{Attempt, Entry, Expectation, Mined, Payload, State},
};

/// One transaction of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SentTransaction {
    pub step: String,
    #[schema(value_type = String)]
    pub hash: B256,
    pub nonce: u64,
    /// Absent until it is mined.
    pub block: Option<u64>,
}

/// Who is sending, and where their events go.
#[derive(Clone, Copy)]
pub(crate) struct Errand<'a> {
    pub(crate) job: &'a str,
    pub(crate) stage: Stage,
    pub(crate) events: &'a Events,
}

#[derive(Default)]
pub(crate) struct Outgoing {
    pub(crate) payload: Payload,
    pub(crate) expects: Option<Expectation>,
    /// Set where an estimate may fail, since the call needs a deployment that is not mined yet.
    pub(crate) simulated_gas: Option<u64>,
}

impl Chain {
    /// The transactions that salve has signed for `job`, in order.
    pub fn transactions(&self, job: &str) -> Result<Vec<SentTransaction>> {
        let sent = self.journal.entries_of(job)?.into_iter().filter_map(|entry| {
            let (hash, block) = match entry.state {
                State::Void => return None,
                State::Mined(mined) => (mined.hash, Some(mined.block)),
                State::Open | State::Unclear(_) => (entry.latest().hash, None),
            };
            Some(SentTransaction { step: entry.step, hash, nonce: entry.nonce, block })
        });
        Ok(sent.collect())
    }

    pub(crate) fn key(&self) -> Result<&Key> {
        self.key.as_ref().ok_or(ChainError::NoKey)
    }

    async fn afford(&self, step: &str, needs: U256, head: u64) -> Result<()> {
        let account = self.key()?.address();
        let has = self.rpc.balance(account, head).await?;
        if has < needs {
            let (step, has, needs) = (step.into(), has.to_string(), needs.to_string());
            return Err(ChainError::Unfunded { account, step, has, needs });
        }
        Ok(())
    }

    /// Refuses unless the key can pay for all of `deployments`, and for a `step` of `gas` after them.
    pub(crate) async fn afford_all(&self, step: &str, deployments: &[Payload], mut gas: u64, head: u64) -> Result<()> {
        for payload in deployments {
            gas += self.estimate(self.key()?.address(), payload, head).await?;
        }
        let fees = self.market_fees(head).await?.capped(self.fee_cap());
        self.afford(step, U256::from(gas) * U256::from(fees.max), head).await
    }

    /// Sends `step`, unless the same transaction is in flight already. Does not wait.
    pub(crate) async fn submit(&self, errand: Errand<'_>, step: &str, outgoing: Outgoing) -> Result<Entry> {
        let key = self.key()?;
        self.check_network().await?;
        let mut broadcasts = self.broadcasts.lock().await;
        self.tend_with(errand, &mut broadcasts).await?;
        if let Some(entry) = self.journal.last_entry(errand.job, step)?
            && matches!(entry.state, State::Open | State::Unclear(_))
            && entry.payload == outgoing.payload
        {
            return Ok(entry);
        }

        let Outgoing { payload, expects, simulated_gas } = outgoing;
        let head = self.rpc.head().await?;
        let gas = match (self.estimate(key.address(), &payload, head).await, simulated_gas) {
            (Err(ChainError::Rejected { .. }), Some(gas)) => (2 * gas + 100_000).min(Tx::MAX_GAS),
            // A call to an address that has no code yet succeeds, on too little gas.
            (estimate, simulated) => estimate?.max(simulated.map_or(0, |gas| gas + gas / 2)),
        };
        let gas = gas.min(self.rpc.header(head).await?.gas_limit);
        let fees = self.market_fees(head).await?.capped(self.fee_cap());
        self.afford(step, (U256::from(gas) * U256::from(fees.max)).saturating_add(payload.value), head).await?;

        let pending = self.rpc.pending_nonce(key.address()).await?;
        let mut entry = self.journal.append(key.address(), pending, |nonce| Entry {
            id: 0,
            job: errand.job.into(),
            step: step.into(),
            nonce,
            first: self.sign(key, &payload, nonce, gas, fees, head),
            payload,
            gas,
            expects,
            replacements: Vec::new(),
            state: State::Open,
        })?;
        let hash = entry.first.hash;
        if let Err(error) = self.broadcast(&entry, head, &mut broadcasts).await {
            // Hardhat mines a transaction that reverts, and answers with an error all the same.
            if error.is_transient() || self.rpc.receipt(hash).await?.is_some() {
                return Ok(entry);
            }
            // The next transaction takes this nonce, so no gap is left.
            entry.state = State::Void;
            self.journal.update(&mut entry)?;
            return Err(error);
        }
        let event = Event::new(errand.stage, Phase::Progress, format!("sent the {step} transaction {hash}"));
        errand.events.emit(event.with("step", step).with("transaction", hash));
        Ok(entry)
    }

    /// Keeps `step` going until it is mined, reverted or not.
    pub(crate) async fn wait(&self, errand: Errand<'_>, step: &str) -> Result<Mined> {
        let seconds = self.config.chain.wait_seconds;
        let started = Instant::now();
        loop {
            match self.tend(errand).await {
                Err(error) if !error.is_transient() => return Err(error),
                _ => {}
            }
            let Some(entry) = self.journal.last_entry(errand.job, step)?.filter(|entry| entry.state != State::Void)
            else {
                return Err(ChainError::Displaced { step: step.into() });
            };
            if let State::Mined(mined) = entry.state {
                return Ok(mined);
            }
            if started.elapsed() >= Duration::from_secs(seconds) {
                return Err(ChainError::Pending { step: step.into(), hash: entry.latest().hash, seconds });
            }
            self.rpc.tick().await;
        }
    }

    /// Sends `step` and waits for it to succeed.
    pub(crate) async fn send(&self, errand: Errand<'_>, step: &str, payload: Payload) -> Result<(Entry, Mined)> {
        let entry = self.submit(errand, step, Outgoing { payload, ..Default::default() }).await?;
        match self.wait(errand, step).await? {
            mined if mined.succeeded => Ok((entry, mined)),
            mined => Err(ChainError::Reverted { step: step.into(), hash: mined.hash }),
        }
    }

    /// Creates a contract from salve's key, and waits for it.
    pub(crate) async fn create(&self, errand: Errand<'_>, step: &str, creation: Bytes) -> Result<Address> {
        let (entry, _) = self.send(errand, step, Payload { data: creation, ..Default::default() }).await?;
        Ok(self.key()?.address().create(entry.nonce))
    }

    async fn estimate(&self, from: Address, payload: &Payload, head: u64) -> Result<u64> {
        let Payload { to, data, value } = payload.clone();
        let method = "eth_estimateGas";
        let estimate: u64 = if self.private.is_some() {
            // Asking the node would show it what the private endpoint is there to hide.
            let trace = self
                .simulate(head, move |evm| match to {
                    Some(to) => evm.run(&Tx::new(from, to, data).with_value(value)),
                    None => evm.deploy(from, data, value),
                })
                .await?;
            if !trace.succeeded() {
                return Err(ChainError::Rejected {
                    method: method.into(),
                    code: 3,
                    message: abi::revert_text(&trace.output),
                });
            }
            // Refunds, and the gas that each nested call holds back, are not in the amount used.
            trace.gas_used + trace.gas_used / 3
        } else {
            let mut call = json!({ "from": from, "data": data, "value": value });
            if let Some(to) = to {
                call["to"] = json!(to);
            }
            self.rpc.request::<U64>(method, json!([call])).await?.to()
        };
        Ok(estimate.saturating_add(estimate / 4).min(Tx::MAX_GAS.max(estimate)))
    }

    fn sign(&self, key: &Key, payload: &Payload, nonce: u64, gas_limit: u64, fees: Fees, block: u64) -> Attempt {
        let (chain_id, to, value, input) =
            (self.network.chain_id, payload.to.into(), payload.value, payload.data.clone());
        let raw = if let Some(max_priority_fee_per_gas) = fees.tip {
            let (max_fee_per_gas, access_list) = (fees.max, Default::default());
            let transaction = TxEip1559 {
                chain_id,
                nonce,
                gas_limit,
                max_fee_per_gas,
                max_priority_fee_per_gas,
                to,
                value,
                access_list,
                input,
            };
            let signature = key.sign_hash(transaction.signature_hash());
            transaction.into_signed(signature).encoded_2718()
        } else {
            let transaction =
                TxLegacy { chain_id: Some(chain_id), nonce, gas_price: fees.max, gas_limit, to, value, input };
            let signature = key.sign_hash(transaction.signature_hash());
            transaction.into_signed(signature).encoded_2718()
        };
        Attempt { hash: keccak256(&raw), raw: raw.into(), fees, block, cancels: false }
    }
}
