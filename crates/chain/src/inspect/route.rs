//! The calls with which an authority upgrades, chosen each time by trying them on the live code.

use alloy::sol_types::{SolEvent, SolValue};
use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use salve_evm::{Evm, Trace};

use super::{Authority, Delay, Proxy, ProxyKind, Signer};
use crate::{
    Call,
    abi::{self, manager, timelock},
    fork::{Calls, STRANGER},
};

/// A call as the signer has to make it.
#[derive(Clone, Debug)]
pub(crate) struct Routed {
    /// What comes first, unless there is no delay or it is scheduled already.
    pub(crate) schedule: Option<Call>,
    /// When a scheduled call may run, in Unix time.
    pub(crate) ready_at: Option<u64>,
    pub(crate) execute: Call,
    pub(crate) executor: Address,
}

impl Authority {
    /// `name` keeps a timelock's operation the same from one look to the next.
    pub(crate) fn route(&self, evm: &mut Evm, call: &Call, name: &str) -> Routed {
        let (target, data, signer) = (call.to, call.data.clone(), self.signer.address());
        let routed = |schedule: Call, time: U256, execute: Call, executor: Address| Routed {
            schedule: time.is_zero().then_some(schedule),
            ready_at: (!time.is_zero()).then(|| time.saturating_to()),
            execute,
            executor,
        };
        match self.delay {
            None => Routed { schedule: None, ready_at: None, execute: call.clone(), executor: self.holder },
            Some(Delay::Manager { manager, .. }) => {
                let id = keccak256((signer, target, data.clone()).abi_encode_params());
                let time = evm.ask(manager, &manager::getScheduleCall { id }).unwrap_or_default();
                let schedule = manager::scheduleCall { target, data: data.clone(), when: Default::default() };
                routed(
                    Call::new(manager, &schedule),
                    time,
                    Call::new(manager, &manager::executeCall { target, data }),
                    signer,
                )
            }
            Some(Delay::Timelock { seconds, executor }) => {
                let (value, predecessor, mut salt) = (U256::ZERO, B256::ZERO, keccak256(name));
                let mut time = U256::ZERO;
                // An operation that is done, at time 1, cannot be scheduled again.
                for _ in 0..64 {
                    let id = keccak256((target, value, data.clone(), predecessor, salt).abi_encode_params());
                    time = evm.ask(self.holder, &timelock::getTimestampCall { id }).unwrap_or_default();
                    if time != U256::ONE {
                        break;
                    }
                    salt = keccak256(salt);
                }
                let delay = U256::from(seconds);
                let schedule = timelock::scheduleCall { target, value, data: data.clone(), predecessor, salt, delay };
                let execute = timelock::executeCall { target, value, data, predecessor, salt };
                routed(
                    Call::new(self.holder, &schedule),
                    time,
                    Call::new(self.holder, &execute),
                    executor.unwrap_or(signer),
                )
            }
        }
    }

    /// Makes the call on a fork as the real signer would, through any delay, and puts the clock back.
    pub(crate) fn perform(&self, evm: &mut Evm, call: &Call) -> Trace {
        let routed = self.route(evm, call, "simulation");
        if let Some(schedule) = &routed.schedule {
            let trace = evm.call(self.signer.address(), schedule);
            if !trace.succeeded() {
                return trace;
            }
        }
        let now = evm.block;
        evm.advance(self.delay_seconds(), 0);
        let trace = evm.call(routed.executor, &routed.execute);
        evm.block = now;
        trace
    }

    /// An account that calls for itself.
    pub(super) fn direct(holder: Address) -> Self {
        Self { guard: super::Guard::Owner, holder, delay: None, signer: Signer::Key { address: holder } }
    }
}

impl Proxy {
    /// Upgrades a fork's proxy as its authority. Returns the call that did it and its gas, or why none does.
    pub(crate) fn upgrade_on(&self, evm: &mut Evm, to: Address, migration: &Bytes) -> Result<(Call, u64), String> {
        let authority = self.authority.as_ref().ok_or("nobody is known who can upgrade")?;
        if matches!(self.kind, ProxyKind::Beacon { .. }) && !migration.is_empty() {
            return Err("a beacon cannot run a migration in the transaction that upgrades it".into());
        }
        self.try_upgrade(evm, authority, to, migration).map_err(|output| abi::revert_text(&output))
    }

    /// Whether an account with no rights can upgrade a fork's proxy.
    pub(crate) fn is_open_on(&self, evm: &Evm, to: Address) -> bool {
        self.try_upgrade(&mut evm.clone(), &Authority::direct(STRANGER), to, &Bytes::new()).is_ok()
    }

    /// The error is the most telling revert data.
    pub(super) fn try_upgrade(
        &self,
        evm: &mut Evm,
        authority: &Authority,
        to: Address,
        migration: &Bytes,
    ) -> Result<(Call, u64), Bytes> {
        let mut refusal = Bytes::new();
        for call in self.upgrade_calls(authority.holder, to, migration) {
            let mark = evm.mark();
            let trace = authority.perform(evm, &call);
            // A fallback function accepts any call, so success alone proves nothing.
            let announced = trace.logs.iter().any(|log| {
                log.address == self.announcer() && log.data.topics().first() == Some(&abi::Upgraded::SIGNATURE_HASH)
            });
            if trace.succeeded() && announced && self.implementation_on(evm) == to {
                return Ok((call, trace.gas_used));
            }
            evm.rollback(mark);
            if !trace.succeeded() && !trace.output.is_empty() {
                refusal = trace.output;
            }
        }
        Err(refusal)
    }

    /// OpenZeppelin 5 has only the second of each pair. In 4 the second makes a call even with no data.
    fn upgrade_calls(&self, holder: Address, implementation: Address, data: &Bytes) -> Vec<Call> {
        let (proxy, migrates, data) = (self.address, !data.is_empty(), data.clone());
        let calls = match self.kind {
            ProxyKind::Beacon { beacon } => vec![Call::new(beacon, &abi::upgradeToCall { implementation })],
            ProxyKind::Transparent { admin } if admin != holder => vec![
                Call::new(admin, &abi::upgradeCall { proxy, implementation }),
                Call::new(admin, &abi::upgradeAndCallCall { proxy, implementation, data }),
            ],
            _ => vec![
                Call::new(proxy, &abi::upgradeToCall { implementation }),
                Call::new(proxy, &abi::upgradeToAndCallCall { implementation, data }),
            ],
        };
        calls.into_iter().skip(usize::from(migrates)).collect()
    }
}
