//! Accounts and storage, with a journal that can undo any change.

use std::sync::{Arc, OnceLock};

use alloy_primitives::{Address, B256, Bytes, KECCAK256_EMPTY, U256, keccak256};
use revm::{bytecode::Bytecode, state::AccountInfo};
use rustc_hash::FxHashMap;

use crate::{Backing, BackingError, Change};

/// A fork's backing, and the first error that it gave to any copy of the fork.
pub(crate) struct Remote {
    pub(crate) backing: Arc<dyn Backing>,
    pub(crate) fault: OnceLock<BackingError>,
}

impl Remote {
    pub(crate) fn read<T: Default>(&self, read: impl FnOnce(&dyn Backing) -> Result<T, BackingError>) -> T {
        read(&*self.backing).unwrap_or_else(|error| {
            self.fault.get_or_init(|| error);
            T::default()
        })
    }
}

/// An address as whole words, which hash and compare in a few instructions where its bytes take calls.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(u64, u64, u64);

impl Key {
    #[inline(always)]
    fn of(address: Address) -> Self {
        let word = |at: usize| u64::from_ne_bytes(std::array::from_fn(|byte| address.0[at + byte]));
        Self(word(0), word(8), word(12))
    }
}

#[derive(Clone)]
pub(crate) struct Account {
    pub(crate) info: AccountInfo,
    /// The last transaction that touched it, which makes it warm in that one.
    touched: u32,
    /// The transaction that created it here, after which the backing knows nothing of its storage.
    pub(crate) created: Option<u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct Cell {
    pub(crate) value: U256,
    /// Its value when the transaction `seen` began.
    pub(crate) original: U256,
    seen: u32,
    warm: bool,
}

#[derive(Clone)]
enum Undo {
    Balance(Address, U256),
    Nonce(Address, u64),
    Code(Address, B256, Option<Bytecode>),
    Created(Address, Option<u32>),
    Storage(Address, U256, U256),
    Transient(Address, U256, U256),
    WarmAccount(Address),
    WarmSlot(Address, U256),
}

#[derive(Clone, Default)]
pub(crate) struct State {
    accounts: FxHashMap<Key, Account>,
    storage: FxHashMap<(Key, U256), Cell>,
    transient: FxHashMap<(Key, U256), U256>,
    journal: Vec<Undo>,
    pub(crate) remote: Option<Arc<Remote>>,
    /// Counts transactions from 1, and is never rolled back.
    pub(crate) transaction: u32,
}

pub(crate) fn analyse(code: Bytes) -> (B256, Bytecode) {
    if code.is_empty() {
        return (KECCAK256_EMPTY, Bytecode::default());
    }
    let hash = keccak256(&code);
    (hash, Bytecode::new_raw_checked(code.clone()).unwrap_or_else(|_| Bytecode::new_legacy(code)))
}

fn fetch_account(remote: Option<&Remote>, address: Address) -> Account {
    let data = remote.map(|remote| remote.read(|backing| backing.account(address))).unwrap_or_default();
    let (code_hash, code) = analyse(data.code);
    Account { info: AccountInfo::new(data.balance, data.nonce, code_hash, code), touched: 0, created: None }
}

fn fetch_slot(remote: Option<&Remote>, accounts: &FxHashMap<Key, Account>, address: Address, slot: U256) -> U256 {
    remote
        .filter(|_| accounts.get(&Key::of(address)).is_none_or(|account| account.created.is_none()))
        .map_or(U256::ZERO, |remote| remote.read(|backing| backing.storage(address, slot)))
}

impl State {
    pub(crate) fn begin_transaction(&mut self) {
        self.transaction += 1;
        self.transient.clear();
    }

    pub(crate) fn peek<T>(&self, address: Address, read: impl FnOnce(&AccountInfo) -> T) -> T {
        match self.accounts.get(&Key::of(address)) {
            Some(account) => read(&account.info),
            None => read(&fetch_account(self.remote.as_deref(), address).info),
        }
    }

    pub(crate) fn peek_slot(&self, address: Address, slot: U256) -> U256 {
        match self.storage.get(&(Key::of(address), slot)) {
            Some(cell) => cell.value,
            None => fetch_slot(self.remote.as_deref(), &self.accounts, address, slot),
        }
    }

    pub(crate) fn slots(&self, address: Address) -> impl Iterator<Item = (U256, U256)> {
        self.storage
            .iter()
            .filter(move |((owner, _), _)| *owner == Key::of(address))
            .map(|((_, slot), cell)| (*slot, cell.value))
    }

    pub(crate) fn account(&mut self, address: Address) -> &mut Account {
        self.accounts.entry(Key::of(address)).or_insert_with(|| fetch_account(self.remote.as_deref(), address))
    }

    /// The account, and whether it was cold.
    pub(crate) fn touch(&mut self, address: Address) -> (&Account, bool) {
        let account =
            self.accounts.entry(Key::of(address)).or_insert_with(|| fetch_account(self.remote.as_deref(), address));
        let cold = account.touched != self.transaction;
        if cold {
            account.touched = self.transaction;
            self.journal.push(Undo::WarmAccount(address));
        }
        (account, cold)
    }

    /// The slot as it was, and whether it was cold. With `write`, it then holds that.
    pub(crate) fn touch_slot(&mut self, address: Address, slot: U256, write: Option<U256>) -> (Cell, bool) {
        let cell = self.storage.entry((Key::of(address), slot)).or_insert_with(|| {
            let value = fetch_slot(self.remote.as_deref(), &self.accounts, address, slot);
            Cell { value, original: value, seen: 0, warm: false }
        });
        if cell.seen != self.transaction {
            *cell = Cell { value: cell.value, original: cell.value, seen: self.transaction, warm: false };
        }
        let before = *cell;
        if !cell.warm {
            cell.warm = true;
            self.journal.push(Undo::WarmSlot(address, slot));
        }
        if let Some(value) = write.filter(|value| *value != cell.value) {
            self.journal.push(Undo::Storage(address, slot, cell.value));
            cell.value = value;
        }
        (before, !before.warm)
    }

    pub(crate) fn transient(&self, address: Address, slot: U256) -> U256 {
        self.transient.get(&(Key::of(address), slot)).copied().unwrap_or_default()
    }

    pub(crate) fn transient_slots(&self, address: Address) -> impl Iterator<Item = U256> {
        let is_set = move |((owner, _), value): &(&(Key, U256), &U256)| *owner == Key::of(address) && !value.is_zero();
        self.transient.iter().filter(is_set).map(|((_, slot), _)| *slot)
    }

    pub(crate) fn set_transient(&mut self, address: Address, slot: U256, value: U256) {
        let before = self.transient.insert((Key::of(address), slot), value).unwrap_or_default();
        self.journal.push(Undo::Transient(address, slot, before));
    }

    pub(crate) fn set_balance(&mut self, address: Address, balance: U256) {
        let before = std::mem::replace(&mut self.account(address).info.balance, balance);
        self.journal.push(Undo::Balance(address, before));
    }

    pub(crate) fn set_nonce(&mut self, address: Address, nonce: u64) {
        let before = std::mem::replace(&mut self.account(address).info.nonce, nonce);
        self.journal.push(Undo::Nonce(address, before));
    }

    pub(crate) fn set_code(&mut self, address: Address, (hash, code): (B256, Bytecode)) {
        let info = &mut self.account(address).info;
        let undo = Undo::Code(address, std::mem::replace(&mut info.code_hash, hash), info.code.replace(code));
        self.journal.push(undo);
    }

    pub(crate) fn mark_created(&mut self, address: Address) {
        let transaction = self.transaction;
        let before = self.account(address).created.replace(transaction);
        self.journal.push(Undo::Created(address, before));
    }

    /// False, with nothing moved, if `from` has too little or `to` would overflow.
    pub(crate) fn transfer(&mut self, from: Address, to: Address, value: U256) -> bool {
        if value.is_zero() {
            return true;
        }
        let Some(left) = self.account(from).info.balance.checked_sub(value) else { return false };
        if from != to {
            let Some(sum) = self.account(to).info.balance.checked_add(value) else { return false };
            self.set_balance(from, left);
            self.set_balance(to, sum);
        }
        true
    }

    pub(crate) fn position(&self) -> usize {
        self.journal.len()
    }

    pub(crate) fn forget_journal(&mut self) {
        self.journal.clear();
    }

    pub(crate) fn undo_to(&mut self, position: usize) {
        while self.journal.len() > position {
            let Some(undo) = self.journal.pop() else { break };
            match undo {
                Undo::Balance(address, balance) => self.account(address).info.balance = balance,
                Undo::Nonce(address, nonce) => self.account(address).info.nonce = nonce,
                Undo::Code(address, hash, code) => {
                    let info = &mut self.account(address).info;
                    (info.code_hash, info.code) = (hash, code);
                }
                Undo::Created(address, created) => self.account(address).created = created,
                Undo::WarmAccount(address) => self.account(address).touched = 0,
                Undo::Storage(address, slot, value) => {
                    self.storage.entry((Key::of(address), slot)).and_modify(|cell| cell.value = value);
                }
                Undo::WarmSlot(address, slot) => {
                    self.storage.entry((Key::of(address), slot)).and_modify(|cell| cell.warm = false);
                }
                Undo::Transient(address, slot, value) => {
                    self.transient.insert((Key::of(address), slot), value);
                }
            }
        }
    }

    /// The slots that hold another value than they did at `position`, sorted.
    pub(crate) fn changes_since(&self, position: usize) -> Vec<Change> {
        let mut changes: Vec<Change> = self.journal[position.min(self.journal.len())..]
            .iter()
            .filter_map(|undo| match *undo {
                Undo::Storage(address, slot, before) => {
                    Some(Change { address, slot, before, after: self.peek_slot(address, slot) })
                }
                _ => None,
            })
            .collect();
        // The sort is stable, so the entry that survives is each slot's earliest.
        changes.sort_by(|a, b| (&a.address, &a.slot).cmp(&(&b.address, &b.slot)));
        changes.dedup_by(|a, b| a.slot == b.slot && a.address == b.address);
        changes.retain(|change| change.before != change.after);
        changes
    }
}
