//! Freezing by the contract's own `pause()`, where salve's key may call it and it stops the harm.

use alloy::sol_types::SolCall;
use alloy_primitives::{Address, Bytes, Selector, U256};
use salve_evm::{Evm, Tx};

use crate::{
    Call, Chain, ChainError, Proxy, Result, abi, bytecode,
    fork::{Calls, STRANGER, has_effects, sample_calls, transaction},
    journal::Mined,
    ledger::{Book, Effect, honest},
    rpc::{Block, Transaction},
    send::Errand,
};

pub(super) const PAUSE: &str = "pause";

/// The transactions that did the harm, for trying them again on a paused contract.
pub(crate) struct PauseTest {
    /// Holds only those transactions.
    pub(crate) block: Block<Transaction>,
    pub(crate) books: Vec<Book>,
}

impl Chain {
    pub(super) async fn pause_suffices(&self, proxy: &Proxy, harm: Option<PauseTest>) -> Result<bool> {
        let (Some(key), true) = (self.sender(), has_pause(proxy)) else { return Ok(false) };
        let (at_head, views) = (proxy.clone(), self.known_views(proxy.implementation)?.unwrap_or_default());
        let sealed = self.simulate(proxy.block, move |evm| {
            let before = evm.clone();
            let works = evm.call(key, &Call::new(at_head.address, &abi::pauseCall {})).succeeded();
            (works && can_unpause(evm, &at_head, key)).then(|| is_sealed(before, evm, &at_head, key, &views))
        });
        match (sealed.await?, harm) {
            (Some(false), Some(harm)) => {
                let proxy = proxy.clone();
                match self.simulate(harm.block.number - 1, move |evm| stops(evm, &proxy, key, &harm)).await {
                    // That state is pruned, and the full freeze needs no such proof.
                    Err(ChainError::Rejected { .. }) => Ok(false),
                    outcome => outcome,
                }
            }
            (sealed, _) => Ok(sealed == Some(true)),
        }
    }

    pub(super) async fn pause(&self, errand: Errand<'_>, proxy: &Proxy) -> Result<Mined> {
        Ok(self.send(errand, PAUSE, Call::new(proxy.address, &abi::pauseCall {}).into()).await?.1)
    }

    /// The call that ends a pause, if the contract is paused and salve's key may end that.
    pub(super) async fn unpause_call(&self, proxy: &Proxy) -> Result<Option<Call>> {
        let (Some(key), true, None) = (self.sender(), has_pause(proxy), proxy.frozen_from) else { return Ok(None) };
        let call = Call::new(proxy.address, &abi::unpauseCall {});
        self.simulate(proxy.block, move |evm| (!evm.call(key, &call).changes.is_empty()).then_some(call)).await
    }

    pub(super) async fn unpause(&self, errand: Errand<'_>, proxy: &Proxy) -> Result<Mined> {
        Ok(self.send(errand, "unpause", Call::new(proxy.address, &abi::unpauseCall {}).into()).await?.1)
    }
}

fn has_pause(proxy: &Proxy) -> bool {
    bytecode::selectors(&proxy.code).contains(&abi::pauseCall::SELECTOR.into())
}

/// Whether salve or the authority, and no stranger, can end the pause.
fn can_unpause(evm: &mut Evm, proxy: &Proxy, key: Address) -> bool {
    let call = Call::new(proxy.address, &abi::unpauseCall {});
    let holder = proxy.authority.as_ref().map(|authority| authority.holder);
    let mut can = |account| !evm.try_call(account, &call).changes.is_empty();
    !can(STRANGER) && (can(key) || holder.is_some_and(can))
}

/// Whether the pause leaves a stranger no function to call. Each must show itself to be a view, refused for the
/// pause, kept for a privileged account, or used up; one that only rejects the sample arguments might take others.
fn is_sealed(mut before: Evm, paused: &mut Evm, proxy: &Proxy, key: Address, views: &[Selector]) -> bool {
    let upgrade = abi::upgradeToAndCallCall { implementation: proxy.implementation, data: Bytes::new() };
    let privileged = [Call::new(proxy.address, &abi::pauseCall {}), Call::new(proxy.address, &upgrade)];
    let denials = privileged.map(|call| before.try_call(STRANGER, &call).output);
    let harmless = [abi::proxiableUUIDCall::SELECTOR, abi::renounceRoleCall::SELECTOR].map(Selector::from);
    let implementation = proxy.implementation_on(paused);
    paused.cover(implementation);

    let (mut refusals, mut doubtful): (Vec<Bytes>, Vec<Vec<Bytes>>) = Default::default();
    for selector in
        bytecode::selectors(&proxy.code).into_iter().filter(|it| !views.contains(it) && !harmless.contains(it))
    {
        let (mut is_accounted_for, mut reverts) = (false, Vec::new());
        for call in sample_calls(proxy.address, selector, key) {
            let was = before.try_call(STRANGER, &call);
            let is = paused.simulate(&Tx { comparisons: true, ..transaction(STRANGER, &call) });
            if is.succeeded() && (has_effects(&is) || is.output.is_empty()) {
                return false;
            }
            let word = U256::from_be_slice(selector.as_slice());
            let is_function = is.comparisons.iter().any(|compared| compared.left == word && compared.right == word);
            let is_denied = denials.iter().any(|denial| abi::is_same_error(denial, &is.output));
            is_accounted_for |= !is_function || is.succeeded() || is_denied || abi::is_already_initialized(&is.output);
            if !is.succeeded() && !is.output.is_empty() {
                refusals.extend(was.succeeded().then(|| is.output.clone()));
                reverts.push(is.output);
            }
        }
        doubtful.extend((!is_accounted_for).then_some(reverts));
    }
    !refusals.is_empty() && doubtful.iter().all(|reverts| reverts.iter().any(|revert| refusals.contains(revert)))
}

/// Whether, on the state before the harm, a pause stops both those transactions and any honest way out. The second
/// matters since a pause of deposits alone would also stop an attack that begins with one.
fn stops(evm: &mut Evm, proxy: &Proxy, key: Address, harm: &PauseTest) -> bool {
    evm.enter(&harm.block);
    let pause = Call::new(proxy.address, &abi::pauseCall {});
    let shuts_exits = harm.books.iter().all(|book| honest::is_shut_by(evm, book, |evm| evm.call(key, &pause)));
    shuts_exits
        && evm.call(key, &pause).succeeded()
        && harm.block.transactions.iter().all(|transaction| {
            let mut before = evm.clone();
            let trace = evm.replay(transaction);
            harm.books.iter().all(|book| Effect::measure(book, &mut before, evm, &trace, &[]).is_none())
        })
}
