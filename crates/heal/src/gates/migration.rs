//! The one new state-changing function that a patch may have: a step that runs once, in the upgrade transaction.

use alloy_json_abi::StateMutability;
use alloy_primitives::Bytes;
use itertools::Itertools;
use salve_evm::{Evm, Tx};
use salve_harness::world::{Actor, ActorKind, World};
use salve_solidity::model::{Callee, Env, ExprKind};

use super::{Checks, Problem, names::entry_name, pairs::Pair, powers::new_selectors, trial::Trial};

const YEAR: u64 = 365 * 24 * 3600;

/// The call that the author names, if it is to a new or changed function; else the only new one, if it needs no arguments.
pub(super) fn find(trial: &Trial, pair: &Pair) -> Option<Bytes> {
    let added = new_selectors(&pair.old.artifact().abi, &pair.new.artifact().abi);
    let is_new = |calldata: &&Bytes| {
        pair.new.function(calldata).is_some_and(|it| added.iter().chain(&pair.changed).contains(&it.signature()))
    };
    let inferred = || {
        let only = added.iter().filter(|signature| !trial.is_exempt(signature)).exactly_one().ok()?;
        let function = pair.new.artifact().abi.functions().find(|function| function.signature() == *only)?;
        (function.inputs.is_empty() && function.state_mutability == StateMutability::NonPayable)
            .then(|| function.selector().into())
    };
    let calldata = trial.claim.migration.as_ref().filter(is_new).cloned().or_else(inferred)?;
    // What can run twice is no migration, and the gates then treat it as any other new function.
    let repeats = |world: &World| {
        world.upgraded(pair.new.clone(), Some(&calldata)).is_ok_and(|mut upgraded| {
            let at_once = caller(&mut upgraded.evm, world, &calldata, |_| true).is_some();
            upgraded.evm.advance(YEAR, YEAR / 12);
            at_once || caller(&mut upgraded.evm, world, &calldata, |_| true).is_some()
        })
    };
    (pair.upgradeable && !pair.world.as_deref().is_ok_and(repeats)).then_some(calldata)
}

pub(super) fn signature(pair: &Pair) -> Option<String> {
    Some(pair.new.function(pair.migration.as_ref()?)?.signature())
}

/// A stranger must not be able to run it, on a proxy that missed it or on a new one, unless the caller makes no difference.
pub(super) fn check_guard(trial: &Trial, pair: &Pair, checks: &mut Checks) {
    let (Some(calldata), Some(signature)) = (&pair.migration, signature(pair)) else { return };
    let world = match &pair.world {
        Ok(world) => world,
        Err(reason) => return checks.gap(format!("the guard of `{signature}` could not be tried: {reason}")),
    };
    let unmigrated = [world.upgraded(pair.new.clone(), None), world.redeploy(pair.new.clone())];
    let is_stranger = |actor: &Actor| actor.kind != ActorKind::Privileged;
    let stranger =
        unmigrated.into_iter().flatten().find_map(|mut it| caller(&mut it.evm, world, calldata, is_stranger));
    match stranger.filter(|_| calldata.len() > 4 || depends_on_caller(trial, pair, &signature)) {
        Some(actor) => checks.fail(
            Problem::new("open-migration", format!("{} can run `{signature}` before its owner does", actor.name))
                .help("give it the same guard as the upgrade"),
        ),
        None => checks.held(format!("`{signature}` runs once, in the upgrade")),
    }
}

fn caller<'a>(evm: &mut Evm, world: &'a World, calldata: &Bytes, among: impl Fn(&Actor) -> bool) -> Option<&'a Actor> {
    let mut actors = world.actors.iter().filter(|actor| among(actor));
    actors.find(|actor| evm.simulate(&Tx::new(actor.address, world.target, calldata.clone())).succeeded())
}

/// Whether it reads who calls it, or acts outside the contract, where the moment of the call may matter.
fn depends_on_caller(trial: &Trial, pair: &Pair, signature: &str) -> bool {
    let model = &trial.new.model;
    let entries = model.entries(pair.new_id).into_iter().filter(|entry| entry_name(model, entry) == signature);
    let mut depends = false;
    for function in entries.flat_map(|entry| model.reach(pair.new_id, entry.id)) {
        model[function].walk_exprs(&mut |expr| {
            depends |= matches!(expr.kind, ExprKind::Env(Env::MsgSender | Env::TxOrigin | Env::MsgData))
                || expr.as_call().is_some_and(|call| {
                    matches!(call.callee, Callee::External { .. } | Callee::LowLevel { .. } | Callee::Opcode("call"))
                });
        });
    }
    depends
}
