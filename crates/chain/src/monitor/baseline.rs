//! How the contract stood, and how it was used, before the upgrade.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use alloy::sol_types::SolEvent;
use alloy_primitives::{Address, Selector};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Level, traffic::Traffic};
use crate::{
    Book, Chain, MonitorSettings, Proxy, Result, abi, bytecode,
    fork::Calls,
    ledger::{Learnt, Reading, Study, learn},
    rpc::{Block, Filter, Transaction},
};

/// Accounts whose claims are looked up, newest first.
const MAX_CANDIDATES: usize = 20_000;
/// Recent transactions that a rehearsal replays.
const MAX_RECENT: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Baseline {
    /// The last block before the upgrade, or the one that was rehearsed on.
    pub block: u64,
    /// How many blocks the traffic figures cover.
    pub blocks: u64,
    pub transactions: u32,
    pub reverts: u32,
    /// The mean of the direct calls that succeeded.
    pub gas: Option<u64>,
    /// The same by function.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub gas_by_function: BTreeMap<Selector, u64>,
    pub books: Vec<Book>,
    /// One for each book.
    pub levels: Vec<Level>,
    /// The accounts that may move assets and claims as part of running the contract.
    #[schema(value_type = Vec<String>)]
    pub operators: BTreeSet<Address>,
    /// The accounts that may be paid with no claim.
    #[schema(value_type = Vec<String>)]
    pub payees: BTreeSet<Address>,
}

/// A baseline with what else was read on the way.
pub(crate) struct Survey {
    pub(crate) baseline: Baseline,
    /// One for each book.
    pub(crate) readings: Vec<Reading>,
    /// The last transactions that reached the contract and succeeded, in their blocks.
    pub(crate) recent: Vec<Block<Transaction>>,
}

impl Baseline {
    /// The least loss in a book that counts as harm, in whole units.
    pub(crate) fn threshold(&self, book: usize, settings: &MonitorSettings) -> f64 {
        settings.min_loss.max(self.levels[book].assets * settings.min_loss_percent / 100.0)
    }
}

impl Chain {
    /// Surveys the proxy at the block at which it was inspected.
    pub(crate) async fn survey(&self, proxy: &Proxy, allow_change: &[String]) -> Result<Survey> {
        let (address, block) = (proxy.address, proxy.block);
        let mut settings = self.config.contract(address);
        settings.allow_change.extend_from_slice(allow_change);
        let first = (block + 1).saturating_sub(self.config.monitor.baseline_blocks);
        let to_proxy = vec![Some(abi::Transfer::SIGNATURE_HASH), None, Some(address.into_word())];
        let (own_filter, token_filter) = (Filter::of(address), Filter { addresses: Vec::new(), topics: to_proxy });
        let (blocks, own_logs, token_logs) = tokio::try_join!(
            self.rpc.blocks(first, block),
            self.rpc.log_history(&own_filter, block),
            self.rpc.log_history(&token_filter, block),
        )?;

        let mut seen = HashSet::new();
        let received_tokens = token_logs.iter().map(|log| log.address).filter(|token| seen.insert(*token)).collect();
        let study = Study {
            contract: address,
            selectors: bytecode::selectors(&proxy.code),
            settings: settings.clone(),
            received_tokens,
        };
        let simulated = proxy.clone();
        let studied = self.simulate(block, move |evm| {
            simulated.swap_code(evm, &simulated.code);
            let Learnt { books, named, paid } = learn(evm, &study);
            // A contract that it names may pass on anyone's calls, as a router does; a plain account cannot.
            let mut operators: BTreeSet<Address> =
                named.iter().copied().filter(|account| evm.code(*account).is_empty()).collect();
            operators.extend(evm.ask_address(address, &abi::ownerCall {}));
            (books, &named | &paid, operators)
        });
        let (books, mut payees, mut operators) = studied.await?;
        let granted = own_logs.iter().filter(|log| log.topics.first() == Some(&abi::RoleGranted::SIGNATURE_HASH));
        // A role that an account gave itself is open to anyone.
        let granted = granted
            .filter(|log| log.topics.get(2) != log.topics.get(3) || log.block_number == own_logs[0].block_number);
        operators.extend(granted.filter_map(|log| abi::address_in(log.topics.get(2)?.as_slice())));
        operators.extend(proxy.authority.iter().flat_map(|authority| [authority.holder, authority.signer.address()]));
        operators.extend(&settings.trusted);
        payees.extend(&operators);

        let logs = [own_logs, token_logs].concat();
        let from_logs = logs.iter().rev().flat_map(|log| log.addresses());
        let from_blocks =
            blocks.iter().rev().flat_map(|block| &block.transactions).flat_map(|sent| sent.accounts(address));
        let mut seen = HashSet::new();
        let candidates = settings.holders.into_iter().chain(from_logs.take(MAX_CANDIDATES)).chain(from_blocks);
        let candidates: Vec<Address> =
            candidates.filter(|account| seen.insert(*account)).take(MAX_CANDIDATES).collect();
        let mut readings = Vec::new();
        for book in &books {
            let mut reading = Reading::default().next(&self.rpc, book, &candidates, block).await?;
            reading.keep_largest(self.config.monitor.max_holders);
            readings.push(reading);
        }

        let (mut traffic, mut recent, mut room) = (Traffic::default(), Vec::new(), MAX_RECENT);
        let count = blocks.len() as u64;
        for mut block in blocks.into_iter().rev() {
            let in_block = self.traffic(address, &block, &logs).await?;
            block.transactions.retain(|sent| in_block.succeeded().any(|hash| hash == sent.hash));
            block.transactions.truncate(room);
            room -= block.transactions.len();
            recent.extend((!block.transactions.is_empty()).then_some(block));
            traffic.calls.extend(in_block.calls);
        }
        recent.reverse();

        let baseline = Baseline {
            block,
            blocks: count,
            transactions: traffic.calls.len() as u32,
            reverts: traffic.reverts(),
            gas: traffic.mean_gas(None),
            gas_by_function: traffic.gas_by_function(),
            levels: books.iter().zip(&readings).map(|(book, reading)| Level::of(book, reading)).collect(),
            books,
            operators,
            payees,
        };
        Ok(Survey { baseline, readings, recent })
    }
}
