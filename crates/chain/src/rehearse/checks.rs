//! The upgrade, the witnesses, the way back and the freeze, on one fork.

use std::sync::Arc;

use alloy::json_abi::StateMutability;
use alloy_primitives::{Address, Bytes};
use salve_evm::Evm;
use salve_harness::{
    witness,
    world::{Subject, World},
};
use salve_solidity::compile::Build;

use super::{Rehearsal, Upgrade};
use crate::{
    Book, Call, Guard, HarmKind, abi, bytecode,
    fork::{Calls, STRANGER, sample_calls},
    monitor::Trial,
    remedy::check_freeze,
    switch::deploy_on,
};

/// Each costs a request or two.
const HOLDERS_CHECKED: usize = 50;

pub(super) struct Script {
    pub(super) upgrade: Upgrade,
    pub(super) creation: Bytes,
    /// `None` for the factory.
    pub(super) deployer: Option<Address>,
    pub(super) max_code_bytes: usize,
    pub(super) trial: Trial,
    /// Each with its holders, largest first.
    pub(super) books: Vec<(Book, Vec<Address>)>,
}

impl Script {
    /// The error says what fails.
    pub(super) fn run(&self, live: &Evm) -> Result<Rehearsal, String> {
        let proxy = &self.upgrade.proxy;
        let authority = proxy.authority().map_err(|error| error.to_string())?;
        let mut report = Rehearsal { block: proxy.block, ..Default::default() };
        let (mut old, (mut new, implementation)) = (self.unfrozen(live), self.upgraded(live)?);
        let with = if self.upgrade.migration.is_empty() { "" } else { ", with its migration" };
        report.checks.push(format!("{authority} can upgrade{with}"));

        let mut back = new.clone();
        let way_back = proxy.upgrade_on(&mut back, proxy.logic(), &Bytes::new());
        way_back.map_err(|reason| format!("after the upgrade, {authority} could not upgrade again: {reason}"))?;
        proxy
            .upgrade_on(&mut back.clone(), implementation, &Bytes::new())
            .map_err(|reason| format!("a rollback would be final: {reason}"))?;
        if authority.guard != Guard::Anyone && proxy.is_open_on(&new, proxy.logic()) {
            return Err("after the upgrade, anyone could upgrade".into());
        }
        self.check_administration(&mut old, &mut new)?;

        let holders = self.check_claims(&mut old, &mut new).map_err(|lost| format!("the upgrade {lost}"))?;
        report.checks.push(format!("the owner, the initialised version and the claims of {holders} holders are kept"));
        self.note_changed_views(&mut old, &mut new, &mut report);
        match self.check_claims(&mut old, &mut back) {
            Ok(_) => report.checks.push("a rollback works, and can be undone".into()),
            Err(lost) => return Err(format!("a rollback {lost}")),
        }
        self.check_honest_calls(&old, &new, &mut report)?;
        self.check_witnesses(&old, &new, &mut report)?;

        let views =
            check_freeze(&new, proxy, &self.upgrade.release.views).map_err(|reason| format!("the freeze: {reason}"))?;
        report.checks.push(format!("a freeze works, answers {views} views, and only the authority can undo it"));
        Ok(report)
    }

    /// A copy of the fork that runs the contract's own code, even if it is frozen.
    pub(super) fn unfrozen(&self, live: &Evm) -> Evm {
        let (mut evm, proxy) = (live.clone(), &self.upgrade.proxy);
        if proxy.frozen_from.is_some() {
            proxy.swap_code(&mut evm, &proxy.code);
        }
        evm
    }

    /// A copy of the fork after the deployment and the upgrade, and the new implementation.
    pub(super) fn upgraded(&self, live: &Evm) -> Result<(Evm, Address), String> {
        let mut evm = live.clone();
        let implementation =
            deploy_on(&mut evm, &self.creation, self.deployer).map_err(|reason| format!("the deployment: {reason}"))?;
        let (size, limit) = (evm.code(implementation).len(), self.max_code_bytes);
        if size > limit {
            return Err(format!(
                "the new code has {size} bytes, and the chain's limit is {limit} (`max_code_bytes` in [chain])"
            ));
        }
        let upgrade = self.upgrade.proxy.upgrade_on(&mut evm, implementation, &self.upgrade.migration);
        upgrade.map_err(|reason| format!("the upgrade: {reason}"))?;
        Ok((evm, implementation))
    }

    fn check_administration(&self, old: &mut Evm, new: &mut Evm) -> Result<(), String> {
        let proxy = &self.upgrade.proxy;
        let [was, is] = [&mut *old, &mut *new].map(|evm| evm.ask_address(proxy.address, &abi::ownerCall {}));
        if let Some(owner) = was.filter(|_| was != is) {
            return Err(format!(
                "the upgrade loses the owner {owner}, as a move between major releases of OpenZeppelin does"
            ));
        }
        for selector in bytecode::selectors(&proxy.code) {
            let calls = sample_calls(proxy.address, selector, STRANGER);
            let was_used_up = abi::is_already_initialized(&old.try_call(STRANGER, &calls[0]).output);
            if was_used_up && calls.iter().any(|call| new.try_call(STRANGER, call).succeeded()) {
                return Err(format!("after the upgrade, anyone could run the initializer {selector} again"));
            }
        }
        Ok(())
    }

    /// Returns how many holders were looked at.
    fn check_claims(&self, old: &mut Evm, new: &mut Evm) -> Result<usize, String> {
        let mut checked = 0;
        for (book, holders) in &self.books {
            for holder in holders.iter().take(HOLDERS_CHECKED) {
                let (was, is) = (book.claim_on(old, *holder), book.claim_on(new, *holder));
                if was != is {
                    let [was, is] =
                        [was, is].map(|claim| claim.map_or("unreadable".into(), |claim| book.units(claim).to_string()));
                    return Err(format!("changes the claim of {holder} from {was} to {is} {}", book.name()));
                }
                checked += 1;
            }
        }
        Ok(checked)
    }

    fn note_changed_views(&self, old: &mut Evm, new: &mut Evm, report: &mut Rehearsal) {
        let functions = self.upgrade.release.old.artifact.abi.functions();
        for view in functions
            .filter(|function| function.inputs.is_empty() && function.state_mutability == StateMutability::View)
        {
            let call = Call::raw(self.upgrade.proxy.address, view.selector().to_vec());
            if old.view(call.to, call.data.clone()) != new.view(call.to, call.data) {
                report.notes.push(format!("{} answers differently after the upgrade", view.signature()));
            }
        }
    }

    fn check_honest_calls(&self, old: &Evm, new: &Evm, report: &mut Rehearsal) -> Result<(), String> {
        let breakages = self.trial.run(old, new);
        if !self.books.iter().any(|(book, _)| !book.exits.is_empty()) {
            report.notes.push("salve found no deposit and withdrawal to try on the live state".into());
        } else if breakages.is_empty() {
            report.checks.push("honest deposits and withdrawals work as before".into());
        }
        for breakage in breakages {
            if breakage.harm.is_some_and(|kind| kind == HarmKind::Gas || !self.upgrade.intends_refusals()) {
                let (text, proxy) = (breakage.text, self.upgrade.proxy.address);
                return Err(format!(
                    "{text}. If that is meant, name the function in `allow_change` under [contracts.\"{proxy}\"]"
                ));
            }
            report.notes.push(breakage.text);
        }
        Ok(())
    }

    fn check_witnesses(&self, old: &Evm, new: &Evm, report: &mut Rehearsal) -> Result<(), String> {
        let (release, address) = (&self.upgrade.release, self.upgrade.proxy.address);
        let artifact = &release.old.artifact;
        let build =
            Build { compiler: release.compiler.clone(), artifacts: vec![artifact.clone()], sources: Vec::new() };
        let subject =
            Subject::new(Arc::new(build), &artifact.file, &artifact.name).map_err(|error| error.to_string())?;
        let worlds =
            std::cell::LazyCell::new(|| [old, new].map(|evm| World::attach(evm.clone(), address, subject.clone())));
        for (finding, witness) in self.upgrade.closed().filter_map(|finding| Some((finding, finding.witness.as_ref()?)))
        {
            let name = format!("the witness of {} in {}", finding.class, finding.function);
            match worlds.each_ref().map(|world| witness::replay(world, witness)) {
                [Ok(true), Ok(false)] => {
                    report.checks.push(format!("{name} does harm before the upgrade, and none after"))
                }
                [Ok(true), Ok(true)] => return Err(format!("{name} still does harm after the upgrade")),
                [Ok(false), _] => {
                    report.notes.push(format!("{name} does not fit the live state, so it shows nothing here"))
                }
                [Err(error), _] | [_, Err(error)] => report.notes.push(format!("{name} was not replayed: {error}")),
            }
        }
        Ok(())
    }
}
