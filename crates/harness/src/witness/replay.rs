//! A witness as data, which runs again with no rule at hand: on another version, or on a fork.

use alloy_primitives::{Address, Bytes};
use salve_core::Witness;
use salve_evm::{Callback, Evm};
use serde::{Deserialize, Serialize};

use super::{Check, Found, Gauge, Hazard};
use crate::{
    export,
    fuzz::{Call, describe},
    world::World,
};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("the witness's record cannot be read: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the fork could not be read: {0}")]
    Unavailable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replay {
    pub calls: Vec<Call>,
    pub check: Check,
    /// It starts before the initializer has run.
    pub uninitialized: bool,
    /// The addresses that are different in another world, each with the getter that gives it.
    pub addresses: Vec<(String, Address)>,
}

impl Found {
    pub fn witness(&self, world: &World, hazard: &dyn Hazard) -> Witness {
        let addresses = addresses(world);
        let uninitialized = hazard.precedes_initializer() && world.uninitialized.is_some();
        let replay = Replay { calls: self.calls.clone(), check: self.harm.check.clone(), uninitialized, addresses };
        Witness {
            calls: self.calls.iter().map(|call| describe(world, call)).collect(),
            harm: self.harm.text.clone(),
            test: Some(export::foundry_test(world, &replay, &self.harm.text)),
            replay: serde_json::json!(replay),
        }
    }
}

impl Replay {
    pub fn of(witness: &Witness) -> Result<Self, ReplayError> {
        Ok(Self::deserialize(&witness.replay)?)
    }

    /// Makes the calls from this state, and says whether the last did the harm. The others may fail.
    pub fn harms(&self, evm: &mut Evm) -> bool {
        let Some((last, first)) = self.calls.split_last() else { return false };
        first.iter().for_each(|call| drop(call.run(evm)));
        self.check.run(evm, last)
    }

    /// The same witness with the contract, its roles and its tokens at the addresses that they have in `world`.
    pub fn moved_to(mut self, world: &World) -> Self {
        let theirs = addresses(world);
        let find = |name: &str| theirs.iter().find(|(known, _)| known == name).map(|(_, address)| *address);
        let pairs: Vec<(Address, Address)> =
            self.addresses.iter().filter_map(|(name, ours)| Some((*ours, find(name)?))).collect();
        let account = |address: &mut Address| {
            *address = pairs.iter().find(|(ours, _)| ours == address).map_or(*address, |(_, theirs)| *theirs);
        };
        let data = |data: &mut Bytes| {
            let mut bytes = data.to_vec();
            for word in bytes.get_mut(4..).unwrap_or_default().chunks_exact_mut(32) {
                let mut address = Address::from_slice(&word[12..]);
                account(&mut address);
                word[12..].copy_from_slice(address.as_slice());
            }
            *data = bytes.into();
        };
        for call in &mut self.calls {
            [&mut call.from, &mut call.to]
                .into_iter()
                .chain(&mut call.origin)
                .chain(&mut call.callback_of)
                .for_each(account);
            data(&mut call.data);
            if let Callback::Reenter(reentry) = &mut call.callback {
                account(&mut reentry.to);
                data(&mut reentry.data);
            }
        }
        for reading in &mut self.check.readings {
            match &mut reading.gauge {
                Gauge::Ether { account: address } | Gauge::Slot { address, .. } => account(address),
                Gauge::View { to, data: input, .. } => {
                    account(to);
                    data(input);
                }
            }
        }
        self
    }
}

/// The contract and its code come first, under names that no getter can have.
fn addresses(world: &World) -> Vec<(String, Address)> {
    let own = [("(contract)", world.target), ("(implementation)", world.implementation)];
    own.into_iter().map(|(name, address)| (name.to_owned(), address)).chain(world.named_addresses()).collect()
}

/// Whether the witness does its harm in this world, which is left unchanged.
///
/// On a fork, `false` for the old code means that the witness does not fit the live state, and so shows nothing.
pub fn replay(world: &World, witness: &Witness) -> Result<bool, ReplayError> {
    let replay = Replay::of(witness)?.moved_to(world);
    let start = world.uninitialized.as_ref().filter(|_| replay.uninitialized).map_or(&world.evm, |(evm, _)| evm);
    let mut evm = start.clone();
    let harmed = replay.harms(&mut evm);
    evm.fault().map_or(Ok(harmed), |fault| Err(ReplayError::Unavailable(fault.to_string())))
}
