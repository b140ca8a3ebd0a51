//! Points a proxy at other code: the part that an upgrade, a rollback, a freeze and an unfreeze share.

use alloy_primitives::{Address, Bytes};
use jiff::Timestamp;
use salve_evm::Evm;

use crate::{
    Call, Chain, ChainError, Handover, Proxy, Result, Step, Subject, abi,
    contracts::{self, FACTORY},
    fork::{Calls, STRANGER},
    handover::Heading,
    journal::{Expectation, Mined, State},
    send::{Errand, Outgoing},
};

/// Code that a switch needs on the chain.
#[derive(Clone)]
pub(crate) struct Deployment {
    pub(crate) step: &'static str,
    pub(crate) address: Address,
    /// The factory call that puts it there, unless it is there.
    pub(crate) pending: Option<Call>,
}

#[derive(Clone)]
pub(crate) struct Switch {
    pub(crate) step: &'static str,
    pub(crate) proxy: Proxy,
    pub(crate) target: Address,
    pub(crate) migration: Bytes,
    pub(crate) deployments: Vec<Deployment>,
    /// Calls that end a handover's last batch.
    pub(crate) afterwards: Vec<Call>,
    /// The step and the target of the recovery that a handover includes.
    pub(crate) recovery: Option<(&'static str, Address)>,
}

impl Switch {
    pub(crate) fn new(step: &'static str, proxy: &Proxy, target: Address) -> Self {
        let (migration, deployments, afterwards, recovery) = Default::default();
        Self { step, proxy: proxy.clone(), target, migration, deployments, afterwards, recovery }
    }

    fn pending_calls(&self) -> Vec<Call> {
        self.deployments.iter().filter_map(|deployment| deployment.pending.clone()).collect()
    }

    /// Makes the switch on a fork. Returns the call that does it and its gas.
    fn run(&self, evm: &mut Evm) -> Result<(Call, u64)> {
        let unsafe_because = |reason| ChainError::UnsafeRemedy { remedy: self.step.into(), reason };
        for deployment in &self.deployments {
            if let (Some(call), true) = (&deployment.pending, evm.code(deployment.address).is_empty()) {
                let trace = evm.call(STRANGER, call);
                if !trace.succeeded() {
                    return Err(unsafe_because(format!(
                        "deploying the {}: {}",
                        deployment.step,
                        abi::revert_text(&trace.output)
                    )));
                }
            }
        }
        self.proxy.upgrade_on(evm, self.target, &self.migration).map_err(unsafe_because)
    }
}

/// Deploys on a fork as `by` would: through the factory, or from that key.
pub(crate) fn deploy_on(evm: &mut Evm, creation: &Bytes, by: Option<Address>) -> Result<Address, String> {
    let (address, trace) = match by {
        Some(key) => (key.create(evm.nonce(key)), evm.deploy(key, creation.clone(), Default::default())),
        None => match contracts::factory_address(creation) {
            address if !evm.code(address).is_empty() => return Ok(address),
            address => (address, evm.call(STRANGER, &contracts::factory_call(creation))),
        },
    };
    if trace.succeeded() { Ok(address) } else { Err(abi::revert_text(&trace.output)) }
}

impl Chain {
    pub(crate) async fn has_factory(&self, block: u64) -> Result<bool> {
        Ok(!self.rpc.code(FACTORY, block).await?.is_empty())
    }

    /// Where `creation` is, or through the factory will be.
    pub(crate) fn locate(&self, job: &str, step: &str, creation: &Bytes, by_factory: bool) -> Result<Option<Address>> {
        if by_factory {
            return Ok(Some(contracts::factory_address(creation)));
        }
        let entry = self.journal.last_entry(job, step)?.filter(|entry| {
            entry.payload.data == *creation && matches!(entry.state, State::Mined(Mined { succeeded: true, .. }))
        });
        Ok(entry.zip(self.sender()).map(|(entry, key)| key.create(entry.nonce)))
    }

    /// With the factory this sends nothing, since the address is bound to the code and the switch can follow the
    /// deployment without waiting. Without it, another transaction of the key could take the address, so the code
    /// is deployed now, and waited for.
    pub(crate) async fn provide(
        &self,
        errand: Errand<'_>,
        step: &'static str,
        creation: &Bytes,
        by_factory: bool,
    ) -> Result<Deployment> {
        if let Some(address) = self.locate(errand.job, step, creation, by_factory)? {
            let is_there = !self.rpc.code(address, self.rpc.head().await?).await?.is_empty();
            if is_there || by_factory {
                return Ok(Deployment {
                    step,
                    address,
                    pending: (!is_there).then(|| contracts::factory_call(creation)),
                });
            }
        }
        Ok(Deployment { step, address: self.create(errand, step, creation.clone()).await?, pending: None })
    }

    /// Sees an earlier try at `step` through. Returns it if it succeeded.
    pub(crate) async fn resume(&self, errand: Errand<'_>, step: &str) -> Result<Option<Mined>> {
        if self.journal.last_entry(errand.job, step)?.is_none() {
            return Ok(None);
        }
        self.tend(errand).await?;
        match self.wait(errand, step).await {
            Ok(mined) => Ok(self.refreshed(errand.job, step, mined).await?.filter(|mined| mined.succeeded)),
            Err(ChainError::Displaced { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A reorg can move a mined transaction to another block, or put another in its place.
    async fn refreshed(&self, job: &str, step: &str, mined: Mined) -> Result<Option<Mined>> {
        let Some(mut entry) = self.journal.last_entry(job, step)? else { return Ok(None) };
        let state = match self.find_receipt(&entry).await? {
            Some(state) => state,
            None => match self.rpc.header(mined.block).await {
                // Nodes forget old receipts.
                Ok(block) if block.transactions.contains(&mined.hash) => entry.state,
                Ok(_) | Err(ChainError::MissingBlock(_)) => State::Void,
                Err(error) => return Err(error),
            },
        };
        if state != entry.state {
            entry.state = state;
            self.journal.update(&mut entry)?;
        }
        Ok(if let State::Mined(mined) = state { Some(mined) } else { None })
    }

    /// Sends the switch, and uses up the approval of `subject` once it is in the journal.
    pub(crate) async fn send_switch(
        &self,
        errand: Errand<'_>,
        switch: Switch,
        subject: Option<&Subject>,
    ) -> Result<Mined> {
        let (step, proxy, simulated) = (switch.step, &switch.proxy, switch.clone());
        let head = self.rpc.head().await?;
        self.expect_implementation(proxy, proxy.implementation, head).await?;
        let (call, gas) = self.simulate(head, move |evm| simulated.run(evm)).await??;

        let expects = Expectation { proxy: proxy.address, kind: proxy.kind, implementation: proxy.implementation };
        // Code that is deployed and then not switched to would show the bug and leave it open.
        let deployments: Vec<_> = switch.pending_calls().into_iter().map(Into::into).collect();
        if !deployments.is_empty() && self.transactions(errand.job)?.is_empty() {
            self.afford_all(step, &deployments, gas + gas / 2, head).await?;
        }
        let mut simulated_gas = None;
        for Deployment { step, pending, .. } in switch.deployments {
            if let Some(call) = pending {
                let outgoing = Outgoing { payload: call.into(), expects: Some(expects.clone()), simulated_gas: None };
                self.submit(errand, step, outgoing).await?;
                simulated_gas = Some(gas);
            }
        }
        self.expect_implementation(proxy, proxy.implementation, self.rpc.head().await?).await?;
        self.submit(errand, step, Outgoing { payload: call.into(), expects: Some(expects), simulated_gas }).await?;
        if let Some(subject) = subject {
            self.close(subject)?;
        }
        match self.wait(errand, step).await? {
            mined if mined.succeeded => Ok(mined),
            mined => Err(ChainError::Reverted { step: step.into(), hash: mined.hash }),
        }
    }

    /// Prepares the switch for the authority. From then on `subject` needs no fresh approval: a timelock may well
    /// outlast one.
    pub(crate) async fn hand_over<T>(&self, job: &str, switch: Switch, subject: &Subject) -> Result<Step<T>> {
        let created_at_ms =
            self.journal.note(&handed_note(subject))?.unwrap_or_else(|| Timestamp::now().as_millisecond());
        let (chain_id, job) = (self.network.chain_id, job.to_owned());
        let prepare = move |evm: &mut Evm| -> Result<Handover> {
            let (step, authority) = (switch.step, switch.proxy.authority()?);
            let heading = Heading { authority, chain_id, proxy: switch.proxy.address, created_at_ms };
            let mut after = evm.clone();
            let (call, _) = switch.run(&mut after)?;
            let routed = authority.route(evm, &call, &format!("{job} {step}"));
            let batches = heading.batches(step, routed, &switch.pending_calls(), &switch.afterwards);
            let mut recovery = Vec::new();
            if let Some((step, target)) = switch.recovery {
                let (call, _) = Switch::new(step, &switch.proxy, target).run(&mut after)?;
                recovery = heading.batches(step, authority.route(evm, &call, &format!("{job} {step}")), &[], &[]);
            }
            let summary = format!("the {step} of {} waits for {authority}", switch.proxy.address);
            Ok(Handover { summary, batches, recovery })
        };
        let handover = self.simulate(self.rpc.head().await?, prepare).await??;
        self.journal.set_note(&handed_note(subject), &created_at_ms)?;
        Ok(Step::Waiting(handover))
    }

    pub(crate) fn is_handed_over(&self, subject: &Subject) -> Result<bool> {
        Ok(self.journal.note::<i64>(&handed_note(subject))?.is_some())
    }

    /// After this, `subject` needs a new approval.
    pub(crate) fn close(&self, subject: &Subject) -> Result<()> {
        self.journal.spend(subject.id())?;
        self.journal.remove_note(&handed_note(subject))
    }

    pub(crate) async fn expect_implementation(&self, proxy: &Proxy, expected: Address, block: u64) -> Result<()> {
        match self.implementation_at(proxy.address, &proxy.kind, block).await? {
            found if found == expected => Ok(()),
            found => Err(ChainError::ImplementationChanged { proxy: proxy.address, expected, found }),
        }
    }
}

fn handed_note(subject: &Subject) -> String {
    format!("handed over {}", subject.id())
}
