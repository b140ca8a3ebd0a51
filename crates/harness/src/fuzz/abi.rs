//! The ways into a contract, and where the values lie in their calldata.

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_json_abi::{Function, JsonAbi, StateMutability};
use alloy_primitives::{Address, Bytes, Selector, U256};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Door {
    Function(Selector),
    Receive,
    /// Any other calldata. Every contract has this entry, even if all that it does there is revert.
    Fallback,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) door: Door,
    pub(super) signature: String,
    pub(super) inputs: Vec<DynSolType>,
    pub(super) outputs: Vec<DynSolType>,
    pub(super) payable: bool,
    pub(super) view: bool,
    /// Only the new version declares it.
    pub(super) added: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Address,
    Bool,
    Uint(usize),
    Int(usize),
    /// `bytesN`
    Word(usize),
}

/// A one-word value in calldata.
#[derive(Clone, Copy, Debug)]
pub(super) struct Leaf {
    pub(super) offset: usize,
    pub(super) kind: Kind,
}

pub(super) type Leaves = SmallVec<[Leaf; 8]>;

pub(super) struct Interface {
    pub(super) entries: Vec<Entry>,
    by_selector: FxHashMap<Selector, usize>,
    receive: usize,
    fallback: usize,
}

impl Interface {
    pub(super) fn new(old: &JsonAbi, new: &JsonAbi) -> Self {
        let mut entries: Vec<Entry> = old.functions().filter_map(|function| Entry::of(function, false)).collect();
        for entry in new.functions().filter_map(|function| Entry::of(function, true)) {
            match entries.iter_mut().find(|known| known.door == entry.door) {
                Some(known) => (known.payable, known.view) = (known.payable || entry.payable, known.view && entry.view),
                None => entries.push(entry),
            }
        }
        let selectors = entries.iter().enumerate().filter_map(|(index, entry)| Some((entry.selector()?, index)));
        let by_selector = selectors.collect();
        let receive = entries.len();
        if old.receive.is_some() || new.receive.is_some() {
            entries.push(Entry::bare(Door::Receive, "receive()"));
        }
        entries.push(Entry::bare(Door::Fallback, "fallback()"));
        Self { fallback: entries.len() - 1, entries, by_selector, receive }
    }

    pub(super) fn index_of(&self, data: &[u8]) -> usize {
        match data.first_chunk::<4>() {
            Some(selector) => self.by_selector.get(&Selector::from(selector)).copied().unwrap_or(self.fallback),
            None if data.is_empty() => self.receive,
            None => self.fallback,
        }
    }

    pub(super) fn entry_of(&self, data: &[u8]) -> &Entry {
        &self.entries[self.index_of(data)]
    }

    pub(super) fn leaves(&self, data: &[u8]) -> Leaves {
        let mut leaves = Leaves::new();
        walk(self.entry_of(data).inputs.iter(), data, 4, &mut leaves);
        leaves
    }
}

impl Entry {
    fn of(function: &Function, added: bool) -> Option<Self> {
        let types = |params: &[alloy_json_abi::Param]| -> Option<Vec<DynSolType>> {
            params.iter().map(|param| DynSolType::parse(&param.selector_type()).ok()).collect()
        };
        Some(Self {
            door: Door::Function(function.selector()),
            signature: function.signature(),
            inputs: types(&function.inputs)?,
            outputs: types(&function.outputs).unwrap_or_default(),
            payable: function.state_mutability == StateMutability::Payable,
            view: matches!(function.state_mutability, StateMutability::View | StateMutability::Pure),
            added,
        })
    }

    fn bare(door: Door, signature: &str) -> Self {
        let signature = signature.to_owned();
        Self { door, signature, inputs: Vec::new(), outputs: Vec::new(), payable: true, view: false, added: false }
    }

    pub(super) fn selector(&self) -> Option<Selector> {
        match self.door {
            Door::Function(selector) => Some(selector),
            _ => None,
        }
    }

    pub(super) fn name(&self) -> &str {
        self.signature.split('(').next().unwrap_or_default()
    }

    /// Its inputs' kinds, if each is one word.
    pub(super) fn flat_inputs(&self) -> Option<Vec<Kind>> {
        self.inputs.iter().map(Kind::of).collect()
    }

    /// The calldata with each array and byte string that is not empty repeated or cut to this length.
    pub(super) fn resized(&self, data: &[u8], length: usize) -> Option<Bytes> {
        fn resize(value: &mut DynSolValue, length: usize) {
            match value {
                DynSolValue::Array(items) => *items = items.iter().cycle().take(length).cloned().collect(),
                DynSolValue::Bytes(bytes) => *bytes = bytes.iter().cycle().take(length).copied().collect(),
                DynSolValue::String(text) => *text = text.chars().cycle().take(length).collect(),
                DynSolValue::Tuple(members) => {
                    members.iter_mut().for_each(|member| resize(member, length));
                }
                _ => {}
            }
        }
        let (selector, arguments) =
            data.split_at_checked(4).filter(|_| self.inputs.iter().any(DynSolType::is_dynamic))?;
        let mut values = DynSolType::Tuple(self.inputs.clone()).abi_decode_params(arguments).ok()?;
        resize(&mut values, length);
        Some([selector, &values.abi_encode_params()].concat().into())
    }

    pub(super) fn calldata(&self, words: &[U256]) -> Bytes {
        let mut data = self.selector().map(|selector| selector.to_vec()).unwrap_or_default();
        words.iter().for_each(|word| data.extend_from_slice(&word.to_be_bytes::<32>()));
        data.into()
    }
}

impl Kind {
    pub(super) fn of(ty: &DynSolType) -> Option<Self> {
        Some(match *ty {
            DynSolType::Address => Self::Address,
            DynSolType::Bool => Self::Bool,
            DynSolType::Uint(bits) => Self::Uint(bits),
            DynSolType::Int(bits) => Self::Int(bits),
            DynSolType::FixedBytes(size) => Self::Word(size),
            DynSolType::Function => Self::Word(24),
            _ => return None,
        })
    }

    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Uint(_) | Self::Int(_))
    }

    /// Whether the word is a valid encoding of a value of this kind.
    pub(super) fn holds(self, word: U256) -> bool {
        match self {
            Self::Address => word.bit_len() <= 160,
            Self::Bool => word.bit_len() <= 1,
            Self::Uint(bits) => word.bit_len() <= bits,
            Self::Int(bits) => word.bit_len() < bits || (!word).bit_len() < bits,
            Self::Word(size) => word.trailing_zeros() >= 256 - 8 * size,
        }
    }
}

impl Leaf {
    pub(super) fn read(self, data: &[u8]) -> U256 {
        word_at(data, self.offset).unwrap_or_default()
    }

    pub(super) fn replace(self, data: &[u8], word: U256) -> Bytes {
        let mut data = data.to_vec();
        data[self.offset..self.offset + 32].copy_from_slice(&word.to_be_bytes::<32>());
        data.into()
    }
}

pub(super) fn word_at(data: &[u8], offset: usize) -> Option<U256> {
    Some(U256::from_be_bytes(*data.get(offset..)?.first_chunk::<32>()?))
}

pub(super) fn word_of(address: Address) -> U256 {
    address.into_word().into()
}

pub(super) fn address_of(word: U256) -> Address {
    Address::from_word(word.into())
}

/// Collects the leaves of a sequence of values whose heads begin at `start`, as far as the data goes.
fn walk<'a>(types: impl Iterator<Item = &'a DynSolType>, data: &[u8], start: usize, leaves: &mut Leaves) -> Option<()> {
    let small = |offset| word_at(data, offset).map(|word| word.saturating_to::<usize>()).filter(|n| *n <= data.len());
    let mut head = start;
    for ty in types {
        let dynamic = ty.is_dynamic();
        let offset = if dynamic { start + small(head)? } else { head };
        match ty {
            DynSolType::Array(item) => walk(std::iter::repeat_n(&**item, small(offset)?), data, offset + 32, leaves)?,
            DynSolType::FixedArray(item, length) => walk(std::iter::repeat_n(&**item, *length), data, offset, leaves)?,
            DynSolType::Bytes | DynSolType::String => {}
            _ => match Kind::of(ty) {
                Some(kind) => leaves.push(word_at(data, offset).map(|_| Leaf { offset, kind })?),
                None => walk(ty.as_tuple()?.iter(), data, offset, leaves)?,
            },
        }
        head += if dynamic { 32 } else { 32 * ty.minimum_words() };
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use alloy_dyn_abi::JsonAbiExt;

    use super::*;

    #[test]
    fn leaves_are_found_inside_nested_and_dynamic_values() {
        let abi =
            JsonAbi::parse(["function pay((address,uint96)[] list, bytes note, uint8[2] pair, bool last)"]).unwrap();
        let interface = Interface::new(&abi, &abi);
        let payee = "0x0000000000000000000000000000000000000001";
        let texts = [&format!("[({payee},2),({payee},3)]"), "0xabcd", "[4,5]", "true"];
        let values: Vec<_> =
            interface.entries[0].inputs.iter().zip(texts).map(|(ty, text)| ty.coerce_str(text).unwrap()).collect();
        let data = abi.functions().next().unwrap().abi_encode_input(&values).unwrap();

        let words: Vec<u8> = interface.leaves(&data).iter().map(|leaf| leaf.read(&data).to()).collect();
        assert_eq!(words, [1, 2, 1, 3, 4, 5, 1]);
        for cut in 0..data.len() {
            assert!(interface.leaves(&data[..cut]).iter().all(|leaf| leaf.offset + 32 <= cut));
        }
    }
}
