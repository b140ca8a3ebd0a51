//! Freezing by an upgrade to `contracts/Frozen.sol`.

use alloy_primitives::{Address, Bytes, Selector};
use salve_evm::Evm;

use crate::{
    Chain, ChainError, Proxy, Result, bytecode, contracts,
    fork::{Calls, STRANGER, has_effects, sample_calls},
    send::Errand,
    switch::{Switch, deploy_on},
};

pub(crate) const FREEZE_CODE: &str = "freeze code";

/// The creation code of a freeze of `implementation`, under the proxy's present authority.
pub(crate) fn freeze_code(proxy: &Proxy, implementation: Address, views: &[Selector]) -> Result<Bytes> {
    Ok(contracts::frozen(implementation, views.iter().flat_map(|view| view.0).collect(), proxy.freeze_guard()?))
}

/// Freezes a copy of the fork, and checks that the views answer as before and that only the authority can undo it.
/// Returns how many views answered.
pub(crate) fn check_freeze(evm: &Evm, proxy: &Proxy, views: &[Selector]) -> Result<usize, String> {
    let (mut before, mut frozen) = (evm.clone(), evm.clone());
    let implementation = proxy.implementation_on(&mut before);
    let creation = freeze_code(proxy, implementation, views).map_err(|error| error.to_string())?;
    let code = deploy_on(&mut frozen, &creation, Some(STRANGER))?;
    proxy.upgrade_on(&mut frozen, code, &Bytes::new())?;

    let mut answered = 0;
    // The freeze has a few views of its own, which are about upgrading.
    let its_own = bytecode::selectors(&frozen.code(code));
    for view in views.iter().filter(|view| !its_own.contains(view)) {
        let [call, ..] = sample_calls(proxy.address, *view, STRANGER);
        if before.word(&call).is_some() {
            if !frozen.try_call(STRANGER, &call).succeeded() {
                return Err(format!("the view {view} would no longer answer"));
            }
            answered += 1;
        }
    }
    if proxy.is_open_on(&frozen, implementation) {
        return Err("anyone could undo it".into());
    }
    proxy
        .upgrade_on(&mut frozen, implementation, &Bytes::new())
        .map_err(|reason| format!("it could not be undone: {reason}"))?;
    Ok(answered)
}

/// With no ABI, a view is a function that answers some sample call and tries to change nothing in any. A mistake
/// cannot change state: the freeze undoes whatever a forwarded call does.
fn probe_views(evm: &mut Evm, proxy: &Proxy) -> Vec<Selector> {
    let holder = proxy.authority.as_ref().map_or(STRANGER, |authority| authority.holder);
    let is_view = |selector: &Selector| {
        let calls = sample_calls(proxy.address, *selector, holder);
        let traces: Vec<_> =
            calls.iter().flat_map(|call| [STRANGER, holder].map(|from| evm.try_call(from, call))).collect();
        traces.iter().any(|trace| trace.word().is_some()) && !traces.iter().any(has_effects)
    };
    bytecode::selectors(&proxy.code).into_iter().filter(is_view).collect()
}

impl Chain {
    /// Tells later freezes of `implementation` which of its functions are views.
    pub fn remember_views(&self, implementation: Address, views: &[Selector]) -> Result<()> {
        self.journal.set_note(&format!("views of {implementation}"), &views)
    }

    pub(super) fn known_views(&self, implementation: Address) -> Result<Option<Vec<Selector>>> {
        self.journal.note(&format!("views of {implementation}"))
    }

    pub(super) async fn freeze_switch(&self, errand: Errand<'_>, proxy: &Proxy, by_factory: bool) -> Result<Switch> {
        let (known, simulated) = (self.known_views(proxy.implementation)?, proxy.clone());
        let checked = self.simulate(proxy.block, move |evm| {
            let views = known.unwrap_or_else(|| probe_views(evm, &simulated));
            check_freeze(evm, &simulated, &views).map(|_| views)
        });
        let views = checked.await?.map_err(|reason| ChainError::UnsafeRemedy { remedy: "freeze".into(), reason })?;
        // Probing gives other answers as the state changes, and a prepared batch must stay the same.
        self.remember_views(proxy.implementation, &views)?;
        let creation = freeze_code(proxy, proxy.implementation, &views)?;
        let code = self.provide(errand, FREEZE_CODE, &creation, by_factory).await?;
        Ok(Switch { deployments: vec![code.clone()], ..Switch::new("freeze", proxy, code.address) })
    }
}
