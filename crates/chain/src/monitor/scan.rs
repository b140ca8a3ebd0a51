//! Reads the next batch of blocks into a watch, and winds it back after a reorg.

use alloy::sol_types::SolEvent;

use super::{AlertKind, Sample, Watch, WatchEnd, signals::signals};
use crate::{
    Asset, Chain, ChainError, Result, abi,
    rpc::{Block, Filter, Log},
};

const BATCH: u64 = 32;
/// A full node keeps the state of at least this many blocks, so a refusal nearer the head is lag and not pruning.
const RECENT_STATE: u64 = 64;

impl Chain {
    pub(super) fn is_complete(&self, watch: &Watch) -> bool {
        let lasted = watch.samples.last().map_or(0, |sample| sample.timestamp.saturating_sub(watch.memory.started_at));
        watch.blocks_read() >= watch.blocks
            && (self.network.local || lasted >= self.config.monitor.min_seconds)
            && watch.memory.read_at + 1 == watch.next_block()
    }

    /// Drops the samples of blocks that are no longer on the chain.
    pub(super) async fn rewind(&self, watch: &mut Watch, head: u64) -> Result<Option<WatchEnd>> {
        let mut dropped = 0;
        while let Some(sample) = watch.samples.last() {
            if sample.block <= head && self.rpc.header(sample.block).await?.hash == sample.hash {
                break;
            }
            watch.transactions_seen -= u64::from(sample.transactions);
            watch.samples.pop();
            dropped += 1;
        }
        if dropped == 0 {
            return Ok(None);
        }
        let next = watch.next_block();
        watch.alert(
            head,
            AlertKind::Reorg,
            format!("a reorg replaced {dropped} watched blocks; reading again from block {next}"),
        );
        if watch.samples.is_empty() {
            return Ok(Some(WatchEnd::Dropped));
        }
        if watch.harm.take_if(|harm| harm.block >= next).is_some() {
            watch.handover = None;
        }
        watch.memory.readings =
            self.read_books(watch, &Vec::from_iter(watch.memory.passive.iter().copied()), next - 1).await?;
        (watch.memory.read_at, watch.memory.compared_at) = (next - 1, None);
        Ok(None)
    }

    /// Stops early at new harm, so that the recovery does not wait for the rest.
    pub(super) async fn scan(&self, watch: &mut Watch, head: u64) -> Result<Option<WatchEnd>> {
        let (first, last) = (watch.next_block(), head.min(watch.next_block() + BATCH - 1));
        let (blocks, logs) = tokio::try_join!(self.rpc.blocks(first, last), self.related_logs(watch, first, last))?;
        let is_in_blocks = |log: &Log| blocks.iter().any(|block| block.hash == log.block_hash);
        let parents =
            watch.samples.last().map(|sample| sample.hash).into_iter().chain(blocks.iter().map(|block| block.hash));
        // Hardhat gives the blocks that it mines in bulk no parent hash.
        let is_linked = blocks
            .iter()
            .skip(usize::from(watch.samples.is_empty()))
            .zip(parents)
            .all(|(block, parent)| block.parent_hash == parent || block.parent_hash.is_zero());
        if !is_linked || !logs.iter().all(is_in_blocks) {
            return Err(ChainError::MissingBlock(last));
        }
        if let (true, Some(block)) = (watch.samples.is_empty(), blocks.first()) {
            watch.memory.started_at = block.timestamp;
            if watch.memory.transaction.is_some_and(|hash| block.transactions.iter().all(|sent| sent.hash != hash)) {
                return Ok(Some(WatchEnd::Dropped));
            }
        }

        let address = watch.before.address;
        let is_quiet = blocks.len() > 1
            && logs.is_empty()
            && blocks.iter().all(|block| block.transactions.iter().all(|sent| sent.to != Some(address)))
            && watch.memory.read_at + 1 == first
            && self.ending(watch, last).await.is_ok_and(|end| end.is_none())
            && self.read_books(watch, &[], last).await.is_ok_and(|readings| readings == watch.memory.readings);
        for block in &blocks {
            let known_harm = watch.harm.as_ref().map(|harm| harm.kind);
            if let Some(end) = self.scan_block(watch, block, &logs, is_quiet, head).await? {
                return Ok(Some(end));
            }
            if self.is_complete(watch) || watch.harm.as_ref().map(|harm| harm.kind) != known_harm {
                break;
            }
        }
        Ok(None)
    }

    async fn scan_block(
        &self,
        watch: &mut Watch,
        block: &Block,
        logs: &[Log],
        is_quiet: bool,
        head: u64,
    ) -> Result<Option<WatchEnd>> {
        let (number, traffic) = (block.number, self.traffic(watch.before.address, block, logs).await?);
        let mut sample = Sample {
            block: number,
            hash: block.hash,
            timestamp: block.timestamp,
            transactions: traffic.calls.len() as u32,
            reverts: traffic.reverts(),
            gas: traffic.mean_gas(None),
            levels: watch.levels().to_vec(),
            signals: Vec::new(),
        };
        // An empty block changes nothing, and Hardhat has no state for those that it mines in bulk.
        if is_quiet || (block.transactions.is_empty() && number < head && watch.memory.read_at + 1 == number) {
            watch.memory.read_at = number;
        } else {
            let measured = match self.ending(watch, number).await {
                Ok(Some(end)) => return Ok(Some(end)),
                Ok(None) => self.measure(watch, block, logs, &traffic).await,
                Err(error) => Err(error),
            };
            match measured {
                Ok((levels, unlisted)) => {
                    (sample.levels, sample.transactions) = (levels, sample.transactions + unlisted)
                }
                Err(ChainError::Rejected { .. }) if head - number > RECENT_STATE => {
                    let message = "the node has pruned the state of some blocks; they are measured as one, at the next that it has";
                    watch.alert(number, AlertKind::Notice, message.into());
                }
                Err(error) => return Err(error),
            }
        }
        let standing = watch.samples.last().map(|sample| sample.signals.clone()).unwrap_or_default();
        for (kind, message) in signals(watch, &sample, &traffic, &self.config.monitor) {
            sample.signals.push(kind);
            if !standing.contains(&kind) {
                watch.alert(number, kind, message);
            }
        }
        watch.record(sample);
        Ok(None)
    }

    /// How the watch ends, if the proxy runs other code at `block`.
    pub(super) async fn ending(&self, watch: &Watch, block: u64) -> Result<Option<WatchEnd>> {
        let found = self.implementation_at(watch.before.address, &watch.before.kind, block).await?;
        if found.is_zero() && self.rpc.code(watch.before.address, block).await?.is_empty() {
            return Err(ChainError::MissingBlock(block));
        }
        Ok(if found == watch.implementation {
            None
        } else if self.frozen_from(found, block).await?.is_some() {
            Some(WatchEnd::Frozen)
        } else if found == watch.before.implementation {
            Some(WatchEnd::RolledBack)
        } else {
            Some(WatchEnd::Superseded)
        })
    }

    /// The contract's own logs, and those of its tokens moving to or from it.
    async fn related_logs(&self, watch: &Watch, first: u64, last: u64) -> Result<Vec<Log>> {
        let address = watch.before.address;
        let tokens = watch.baseline.books.iter().filter_map(|book| match book.asset {
            Asset::Token { address } => Some(address),
            Asset::Ether | Asset::Supply => None,
        });
        let addresses: Vec<_> = tokens.collect();
        let mut filters = vec![Filter::of(address)];
        if !addresses.is_empty() {
            let (transfer, party) = (Some(abi::Transfer::SIGNATURE_HASH), Some(address.into_word()));
            let topics = [vec![transfer, party], vec![transfer, None, party]];
            filters.extend(topics.map(|topics| Filter { addresses: addresses.clone(), topics }));
        }
        let mut logs = Vec::new();
        for filter in &filters {
            logs.extend(self.rpc.logs(filter, first, last).await?);
        }
        Ok(logs)
    }
}
