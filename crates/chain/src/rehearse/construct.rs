//! Finds the constructor arguments, and the way to deploy, that give the new code the live code's immutables.

use alloy::json_abi::Param;
use alloy_primitives::{Address, B256, Bytes, U256};
use salve_evm::Evm;

use super::Upgrade;
use crate::{
    Chain, ChainError, Release, Result, abi,
    contracts::FACTORY,
    fork::{PROBE, STRANGER},
    source::{CodeVersion, immutable_values},
};

/// Assignments of live values to parameters that are tried.
const MAX_TRIES: usize = 4096;

impl Chain {
    /// Returns the creation code, and whether the factory can deploy it.
    pub(super) async fn construct(&self, upgrade: &Upgrade) -> Result<(Bytes, bool)> {
        let proxy = &upgrade.proxy;
        let factory = self.has_factory(proxy.block).await?.then_some(FACTORY);
        // A constructor that keeps `msg.sender` gives the live value only to the account that deployed it.
        let deployers: Vec<Address> = factory.into_iter().chain(self.sender()).collect();
        if deployers.is_empty() {
            return Err(ChainError::NoKey);
        }
        let (release, live) = (upgrade.release.clone(), proxy.code.clone());
        let configured = self.config.contract(proxy.address).constructor_args;
        let search = self.simulate(proxy.block, move |evm| {
            let live = immutable_values(&release.old.artifact.runtime, &live);
            let choices = configured.map_or_else(|| assignments(&release, &live), |arguments| vec![arguments]);
            let mut problem = None;
            for (arguments, deployer) in
                deployers.iter().flat_map(|deployer| choices.iter().map(move |it| (it, *deployer)))
            {
                match keeps_immutables(evm, &release, &live, arguments, deployer) {
                    Ok(true) => {
                        return Ok(([&release.new.creation[..], arguments].concat().into(), deployer == FACTORY));
                    }
                    Ok(false) => {}
                    Err(reason) => problem = Some(reason),
                }
            }
            Err(problem)
        });
        search.await?.map_err(|problem| {
            ChainError::Rehearsal(problem.unwrap_or_else(|| {
                format!(
                    "salve finds no constructor arguments that give the live code's immutables. Set \
                     `constructor_args` under [contracts.\"{}\"]; a value such as the time of deployment cannot be kept",
                    proxy.address
                )
            }))
        })
    }
}

fn parameters(version: &CodeVersion) -> &[Param] {
    version.artifact.abi.constructor.as_ref().map_or(&[], |constructor| &constructor.inputs)
}

/// Ways to fill the parameters with live values that fit their types, the declared order first.
fn assignments(release: &Release, live: &[B256]) -> Vec<Bytes> {
    let mut found: Vec<Vec<B256>> = vec![Vec::new()];
    for parameter in parameters(&release.old) {
        let fits = |value: &&B256| match &*parameter.ty {
            "address" => value[..12] == [0; 12],
            "bool" => U256::from_be_bytes(value.0) <= U256::ONE,
            _ => true,
        };
        let extend = |chosen: &Vec<B256>| {
            let mut values: Vec<B256> = live.iter().filter(fits).copied().collect();
            values.sort_by_key(|value| chosen.contains(value));
            // A parameter that no immutable keeps only sets up the implementation's own storage, which is unused.
            values.extend([B256::ZERO, B256::with_last_byte(1)]);
            values.into_iter().map(|value| [&chosen[..], &[value]].concat()).collect::<Vec<_>>()
        };
        found = found.iter().flat_map(extend).take(MAX_TRIES).collect();
    }
    found.into_iter().map(|words| words.concat().into()).collect()
}

/// The error is about the new code, given arguments that are right for the old.
fn keeps_immutables(
    evm: &mut Evm,
    release: &Release,
    live: &[B256],
    arguments: &Bytes,
    deployer: Address,
) -> Result<bool, String> {
    let mut values = |version: &CodeVersion, at: Address| {
        let mark = evm.mark();
        let trace = evm.deploy_at(at, deployer, [&version.creation[..], arguments].concat(), U256::ZERO);
        let values = immutable_values(&version.artifact.runtime, &evm.code(at));
        evm.rollback(mark);
        if trace.succeeded() { Ok(values) } else { Err(abi::revert_text(&trace.output)) }
    };
    let (Ok(here), Ok(there)) = (values(&release.old, PROBE), values(&release.old, STRANGER)) else { return Ok(false) };
    // A value that follows the contract's own address is meant to differ.
    if !here.iter().zip(&there).zip(live).all(|((here, there), live)| here == live || here != there) {
        return Ok(false);
    }
    let types = |version| parameters(version).iter().map(Param::selector_type).collect::<Vec<_>>();
    if types(&release.old) != types(&release.new) {
        return Err("the patch changes the constructor's parameters, so the live immutables cannot be kept".into());
    }
    let mut new =
        values(&release.new, PROBE).map_err(|reason| format!("the new constructor fails: {reason}"))?.into_iter();
    match here.iter().find(|value| !new.any(|kept| kept == **value)) {
        Some(lost) => Err(format!("the new code does not keep the live immutable {lost}")),
        None => Ok(true),
    }
}
