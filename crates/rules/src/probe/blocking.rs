//! Denial of service: a payee who refuses, ether that is forced in, or a list that anyone can make too long.

use alloy_json_abi::StateMutability;
use alloy_primitives::{Address, Selector, U256};
use salve_evm::{Callback, Evm, Trace, Tx};
use salve_harness::{
    fuzz::{Allowed, Call, Past, Run, Trigger},
    witness::{Check, Harm, Hazard, Hunt, Scene},
    world::{MoveKind, World, mocks::FORCER},
};
use salve_solidity::model::FunctionId;

use super::{
    Author, Rule,
    arguments::borrowed,
    target::{Entries, Pcs, Target, account_name, at_once, function_name, outgoing, same_shape, simulate, trial},
};

/// Less than a storage read for each entry is no loop over them.
const LEAST_GAS_EACH: u64 = 100;

pub(super) struct Blocking {
    entries: Entries,
    site: Pcs,
    author: Author,
}

impl Blocking {
    pub(super) fn new(target: &Target<'_>, author: Author) -> Self {
        Self { entries: target.entries.clone(), site: target.calls_at_site(), author }
    }
}

/// What the call does when every wallet accepts and no ether was forced in.
fn unhindered(world: &World, evm: &mut Evm, history: &[Past], call: &Call) -> Trace {
    let forced =
        history.iter().filter(|past| past.call.to == FORCER).fold(U256::ZERO, |sum, past| sum + past.call.value);
    let mark = evm.mark();
    let accepted = at_once(call).with_callback(Callback::Accept);
    let mut trace = simulate(evm, &accepted);
    if !trace.succeeded() && !forced.is_zero() {
        evm.set_balance(world.target, evm.balance(world.target).saturating_sub(forced));
        trace = accepted.run(evm);
    }
    evm.rollback(mark);
    trace
}

/// Whether some function gives the account this much more than it would have got before.
fn can_collect(world: &World, before: &mut Evm, after: &mut Evm, account: Address, amount: U256) -> bool {
    let functions = world.subject.artifact().abi.functions();
    functions.filter(|function| function.state_mutability == StateMutability::NonPayable).any(|function| {
        let mut call = Call::new(account, world.target, []);
        call.data = borrowed(world, function, Some(&call));
        let [was, is] = [&mut *before, &mut *after].map(|evm| {
            let paid = |trace: &Trace| {
                trace.transfers().filter(|frame| frame.to == account).map(|frame| frame.value).sum::<U256>()
            };
            trial(evm, &[&call], |_, trace| paid(trace)).unwrap_or_default()
        });
        is.checked_sub(was) == Some(amount)
    })
}

impl Rule for Blocking {}

impl Trigger for Blocking {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let (world, call) = (old.world, old.call);
        let pushes = outgoing(world, old.trace).any(|frame| self.site.made(frame) && !frame.value.is_zero());
        let fired = self.entries.entered(world, call, old.trace)
            && if old.trace.succeeded() {
                pushes && (self.author == Author::Person || matches!(call.callback, Callback::Reenter(_)))
            } else {
                unhindered(world, &mut old.before, old.history, call).succeeded()
            };
        if fired { vec![Allowed::Declared] } else { Vec::new() }
    }

    /// Every payment that the old code meant to make is made, or can now be collected in full.
    fn accepts(&self, old: &mut Run<'_>, new: &mut Run<'_>) -> bool {
        let world = old.world;
        let mut meant_state = old.before.clone();
        let meant = unhindered(world, &mut old.before, old.history, old.call);
        at_once(old.call).with_callback(Callback::Accept).run(&mut meant_state);
        let paid = |trace: &Trace| trace.transfers().map(|frame| (frame.to, frame.value)).collect::<Vec<_>>();
        let mut owed = paid(&meant);
        for payment in paid(new.trace) {
            let Some(at) = owed.iter().position(|known| *known == payment) else { return false };
            owed.remove(at);
        }
        if owed.is_empty() {
            return same_shape(&meant, new.trace);
        }
        let due =
            |account: Address| owed.iter().filter(|(to, _)| *to == account).map(|(_, value)| *value).sum::<U256>();
        let keeps_books = meant.changes.iter().filter(|change| change.address == world.target).all(|change| {
            let is = new.after.storage(change.address, change.slot);
            is == change.after || owed.iter().any(|(_, value)| is.abs_diff(change.after) == *value)
        });
        keeps_books
            && owed
                .iter()
                .all(|&(account, _)| can_collect(world, &mut meant_state, &mut new.after, account, due(account)))
    }
}

impl Hazard for Blocking {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let Some((call, trace)) = hunt.working(&self.entries.0, None) else { return Vec::new() };
        let payees = trace.frames.iter().filter(|frame| frame.wallet && frame.to != call.from).take(2);
        let refusals = payees.flat_map(|frame| {
            [Callback::Reject, Callback::Exhaust]
                .map(|callback| vec![Call { callback, callback_of: Some(frame.to), ..call.clone() }])
        });
        let forced =
            hunt.world.moves().into_iter().find(|step| step.kind == MoveKind::Donation && step.call.to == FORCER);
        refusals.chain(forced.map(|step| vec![step.call, call.clone()])).collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let trace =
            Some(simulate(evm, call)).filter(|trace| !trace.succeeded() && self.entries.include(world, call))?;
        let refuser = trace.frames.iter().find(|frame| frame.wallet && !frame.succeeded()).map(|frame| frame.to);
        if refuser == Some(call.from) || !unhindered(world, evm, scene.history, call).succeeded() {
            return None;
        }
        let cause = refuser.map_or("ether was forced in".to_owned(), |wallet| {
            format!("{} refuses a payment", account_name(world, wallet))
        });
        let text =
            format!("{} fails for {} because {cause}", function_name(world, call), account_name(world, call.from));
        Some(Harm { text, check: Check::FAILS })
    }
}

pub(super) struct UnboundedLoop {
    entries: Entries,
    growers: Entries,
}

impl UnboundedLoop {
    pub(super) fn new(target: &Target<'_>, growers: &[FunctionId]) -> Self {
        Self { entries: target.entries.clone(), growers: target.selectors(growers) }
    }
}

impl Rule for UnboundedLoop {}

impl Trigger for UnboundedLoop {
    /// A cap or a batch size changes honest use, which only a person can accept.
    fn fired(&self, _old: &mut Run<'_>) -> Vec<Allowed> {
        Vec::new()
    }
}

impl Hazard for UnboundedLoop {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        let attacker = hunt.attacker();
        let calls = hunt.working(&self.growers.0, Some(attacker)).zip(hunt.working(&self.entries.0, None));
        calls.map(|((grow, _), (call, _))| vec![grow, call]).into_iter().collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let grow = scene
            .history
            .iter()
            .rfind(|past| self.growers.include(world, &past.call) && world.is_attacker(past.call.from))?;
        let by = Some(at_once(&grow.call)).filter(|_| self.entries.include(world, call))?;
        let added = Check::added_gas(evm, &by, call)?.min(Check::added_gas(evm, &by, call)?);
        let each = Some(added / Check::GROWTH).filter(|each| *each >= LEAST_GAS_EACH)?;
        let (function, grower) = (function_name(world, call), function_name(world, &grow.call));
        let text = format!(
            "each {grower} adds {each} gas to {function}, so about {} of them block it for good",
            Tx::MAX_GAS / each
        );
        Some(Harm { text, check: Check::grows(by, (each / 32).max(LEAST_GAS_EACH)) })
    }
}
