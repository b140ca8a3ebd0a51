//! The chain as its users see it.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use alloy_primitives::{Address, B256, Bytes, U256};

use crate::{
    Backing, BackingError, Change, Trace, Tx,
    frames::{self, Entry},
    state::{Remote, State, analyse},
    wallet,
};

/// Enough to deploy any contract, even an unoptimised one far past the size limit.
const DEPLOY_GAS: u64 = 200_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub number: u64,
    pub timestamp: u64,
    pub chain_id: u64,
    pub coinbase: Address,
    pub base_fee: u64,
    pub gas_limit: u64,
    pub prevrandao: B256,
}

impl Default for Block {
    fn default() -> Self {
        Self {
            number: 20_000_000,
            timestamp: 1_750_000_000,
            chain_id: 31_337,
            coinbase: Address::repeat_byte(0xc0),
            base_fee: 0,
            gas_limit: 30_000_000,
            prevrandao: B256::repeat_byte(0x5a),
        }
    }
}

/// A moment that [`Evm::rollback`] can return to, until the next [`Evm::commit`] or a rollback to an earlier one.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    position: usize,
    block: Block,
}

/// What is recorded of the code at one address.
#[derive(Clone, Default)]
pub(crate) struct Instruments {
    pub(crate) code: Address,
    pub(crate) covered: bool,
    /// By pc.
    pub(crate) watched: Vec<bool>,
}

/// A clone is a full, independent snapshot, and costs about as much as a call. [`Evm::mark`] costs nothing.
#[derive(Clone, Default)]
pub struct Evm {
    pub block: Block,
    pub(crate) state: State,
    pub(crate) instruments: Arc<Vec<Instruments>>,
}

impl Evm {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn fork(backing: Arc<dyn Backing>, block: Block) -> Self {
        let mut evm = Self { block, ..Self::default() };
        evm.state.remote = Some(Arc::new(Remote { backing, fault: OnceLock::new() }));
        evm
    }

    /// The first error that the backing gave to this fork or a copy of it. A value that could not be read counts as
    /// zero, so nothing learnt from the fork holds once there is one, and every later call is `Unavailable`.
    pub fn fault(&self) -> Option<&BackingError> {
        self.state.remote.as_ref()?.fault.get()
    }

    pub fn run(&mut self, tx: &Tx) -> Trace {
        frames::transact(self, tx, Entry::Call)
    }

    /// Runs the transaction and undoes it.
    pub fn simulate(&mut self, tx: &Tx) -> Trace {
        let mark = self.mark();
        let trace = self.run(tx);
        self.rollback(mark);
        trace
    }

    /// What a call from nobody in particular returns, if it succeeds. It changes nothing.
    pub fn view(&mut self, to: Address, data: impl Into<Bytes>) -> Option<Bytes> {
        let trace = self.simulate(&Tx::new(Address::repeat_byte(0x0b), to, data));
        trace.succeeded().then_some(trace.output)
    }

    /// Deploys at the address that the sender's nonce gives: see [`Trace::created`].
    pub fn deploy(&mut self, from: Address, init_code: impl Into<Bytes>, value: U256) -> Trace {
        self.deploy_at(from.create(self.nonce(from)), from, init_code, value)
    }

    /// Deploys at a chosen address, which must hold no contract.
    pub fn deploy_at(&mut self, address: Address, from: Address, init_code: impl Into<Bytes>, value: U256) -> Trace {
        frames::transact(self, &Tx { gas: DEPLOY_GAS, value, ..Tx::new(from, address, init_code) }, Entry::Create)
    }

    pub fn mark(&self) -> Mark {
        Mark { position: self.state.position(), block: self.block }
    }

    /// Undoes everything since the mark: transactions, direct changes and time.
    pub fn rollback(&mut self, mark: Mark) {
        self.state.undo_to(mark.position);
        self.block = mark.block;
    }

    /// Gives up every mark, which frees the journal and makes clones smaller.
    pub fn commit(&mut self) {
        self.state.forget_journal();
    }

    /// The storage that differs from what it was at the mark, sorted by address and slot.
    pub fn changes_since(&self, mark: Mark) -> Vec<Change> {
        self.state.changes_since(mark.position)
    }

    pub fn advance(&mut self, seconds: u64, blocks: u64) {
        self.block.timestamp = self.block.timestamp.saturating_add(seconds);
        self.block.number = self.block.number.saturating_add(blocks);
    }

    pub fn balance(&self, address: Address) -> U256 {
        self.state.peek(address, |info| info.balance)
    }

    pub fn nonce(&self, address: Address) -> u64 {
        self.state.peek(address, |info| info.nonce)
    }

    pub fn code(&self, address: Address) -> Bytes {
        self.state.peek(address, |info| info.code.as_ref().map(|code| code.original_bytes()).unwrap_or_default())
    }

    pub fn code_hash(&self, address: Address) -> B256 {
        self.state.peek(address, |info| info.code_hash)
    }

    pub fn storage(&self, address: Address, slot: U256) -> U256 {
        self.state.peek_slot(address, slot)
    }

    /// The account's non-zero slots with their values, sorted. On a fork, only those that a call has touched.
    pub fn slots(&self, address: Address) -> Vec<(U256, U256)> {
        let mut slots: Vec<_> = self.state.slots(address).filter(|(_, value)| !value.is_zero()).collect();
        slots.sort_unstable();
        slots
    }

    /// The account's transient slots that the last transaction left set, in no order.
    pub fn transient_slots(&self, address: Address) -> impl Iterator<Item = U256> {
        self.state.transient_slots(address)
    }

    pub fn set_balance(&mut self, address: Address, balance: U256) {
        self.state.set_balance(address, balance);
    }

    pub fn set_nonce(&mut self, address: Address, nonce: u64) {
        self.state.set_nonce(address, nonce);
    }

    pub fn set_code(&mut self, address: Address, code: impl Into<Bytes>) {
        self.state.set_code(address, analyse(code.into()));
    }

    pub fn set_storage(&mut self, address: Address, slot: U256, value: U256) {
        self.state.touch_slot(address, slot, Some(value));
    }

    /// Gives `to` the code that `from` has in `other`, without analysing it again.
    pub fn copy_code(&mut self, to: Address, other: &Evm, from: Address) {
        let code = other.state.peek(from, |info| (info.code_hash, info.code.clone().unwrap_or_default()));
        self.state.set_code(to, code);
    }

    /// Makes the account a contract wallet, which does what each transaction's [`crate::Callback`] says.
    pub fn make_wallet(&mut self, address: Address) {
        self.state.set_code(address, wallet::LONG_CODE.clone());
    }

    pub fn is_wallet(&self, address: Address) -> bool {
        wallet::is_wallet(self.code_hash(address))
    }

    /// Records [`Trace::path`] and [`Trace::comparisons`] for the code at this address, and for no other.
    pub fn cover(&mut self, code: Address) {
        if self.instruments.iter().any(|instruments| instruments.covered && instruments.code == code) {
            return;
        }
        Arc::make_mut(&mut self.instruments).iter_mut().for_each(|instruments| instruments.covered = false);
        self.instruments_of(code).covered = true;
    }

    /// Records a [`crate::Hit`] whenever the code at this address is about to run one of these instructions.
    pub fn watch(&mut self, code: Address, pcs: impl IntoIterator<Item = usize>) {
        let watched = &mut self.instruments_of(code).watched;
        for pc in pcs {
            watched.resize(watched.len().max(pc + 1), false);
            watched[pc] = true;
        }
    }

    fn instruments_of(&mut self, code: Address) -> &mut Instruments {
        let all = Arc::make_mut(&mut self.instruments);
        let index = all.iter().position(|instruments| instruments.code == code).unwrap_or_else(|| {
            all.push(Instruments { code, ..Instruments::default() });
            all.len() - 1
        });
        &mut all[index]
    }
}

impl fmt::Debug for Evm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Evm").field("block", &self.block).finish_non_exhaustive()
    }
}
