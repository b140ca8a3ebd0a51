//! Freezing by the contract's own `pause()`, where salve's key may call it and it stops the harm.

use alloy_primitives::{Address, Bytes, Selector, U256};
use salve_evm::Evm;

use crate::{
    Call, Chain, Proxy, Result, abi, bytecode,
    fork::{Calls, STRANGER, has_effects, sample_calls},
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
                self.simulate(harm.block.number - 1, move |evm| stops(evm, &proxy, key, &harm)).await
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
    use alloy::sol_types::SolCall;
    bytecode::selectors(&proxy.code).contains(&abi::pauseCall::SELECTOR.into())
}

/// Whether salve or the authority, and no stranger, can end the pause.
fn can_unpause(evm: &mut Evm, proxy: &Proxy, key: Address) -> bool {
    let call = Call::new(proxy.address, &abi::unpauseCall {});
    let holder = proxy.authority.as_ref().map(|authority| authority.holder);
    let mut can = |account| !evm.try_call(account, &call).changes.is_empty();
    !can(STRANGER) && (can(key) || holder.is_some_and(can))
}

/// Whether the pause leaves a stranger no function to call: each is a view, is refused for the pause, is for a
/// privileged account, or has been used up.
fn is_sealed(mut before: Evm, paused: &mut Evm, proxy: &Proxy, key: Address, views: &[Selector]) -> bool {
    let privileged = [key, proxy.authority.as_ref().map_or(key, |authority| authority.holder)];
    let mut refusals: Vec<Bytes> = Vec::new();
    let mut unexplained: Vec<Bytes> = Vec::new();
    paused.set_balance(STRANGER, U256::MAX >> 1);
    for selector in bytecode::selectors(&proxy.code).into_iter().filter(|selector| !views.contains(selector)) {
        for call in sample_calls(proxy.address, selector, key) {
            let (was, is) = (before.try_call(STRANGER, &call), paused.try_call(STRANGER, &call));
            let read_state = is.accesses.len() > 1;
            if is.succeeded() {
                if has_effects(&is) || is.output.is_empty() {
                    return false;
                }
            } else if was.succeeded() || was.output != is.output {
                refusals.push(is.output);
            } else if read_state
                && !abi::is_already_initialized(&is.output)
                && privileged.iter().all(|account| paused.try_call(*account, &call).output == is.output)
            {
                unexplained.push(is.output);
            }
        }
    }
    !refusals.is_empty() && unexplained.iter().all(|refusal| refusals.contains(refusal))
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
