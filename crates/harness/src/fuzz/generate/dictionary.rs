//! Values worth trying, from the contract's code and from what its views return.

use std::collections::BTreeSet;

use alloy_primitives::{Address, U256};
use salve_evm::opcode;

use crate::{
    fuzz::{
        abi::{Interface, address_of, word_at, word_of},
        code::{disassemble, instructions},
    },
    world::World,
};

#[derive(Default)]
pub(in crate::fuzz) struct Dictionary {
    pub(in crate::fuzz) numbers: Vec<U256>,
    /// Hashes and the like: role ids, type hashes.
    pub(in crate::fuzz) words: Vec<U256>,
    /// Those that belong to no actor or mock.
    pub(in crate::fuzz) addresses: Vec<Address>,
    /// The constants that only one of the two versions has.
    pub(in crate::fuzz) fresh: Vec<U256>,
}

impl Dictionary {
    pub(super) fn new(old: &World, new: &World, interface: &Interface) -> Self {
        let (old_constants, new_constants) = (constants(old), constants(new));
        let fresh = old_constants.symmetric_difference(&new_constants).copied().collect();
        let mut dictionary = Self { fresh, ..Self::default() };

        let mut evm = old.evm.clone();
        let getters = interface.entries.iter().filter(|entry| entry.view && entry.inputs.is_empty());
        let shown: BTreeSet<U256> =
            getters.filter_map(|entry| word_at(&evm.view(old.target, entry.calldata(&[]))?, 0)).collect();
        let known: BTreeSet<U256> = (old.actors.iter().map(|actor| actor.address))
            .chain(old.mocks.iter().map(|mock| mock.address))
            .chain([old.target, old.implementation])
            .map(word_of)
            .collect();

        // What a view shows is more likely to be an argument than what only the code holds, so it is listed thrice.
        let shown = shown.iter().flat_map(|value| [value; 3]);
        for &value in old_constants.union(&new_constants).chain(shown).filter(|value| !known.contains(value)) {
            match value.bit_len() {
                0..=128 => dictionary.numbers.push(value),
                129..=160 => dictionary.addresses.push(address_of(value)),
                _ => dictionary.words.push(value),
            }
        }
        dictionary
    }
}

/// What the live code pushes, less jump targets, masks and its own selectors.
fn constants(world: &World) -> BTreeSet<U256> {
    let artifact = world.subject.artifact();
    let end = instructions(&artifact.runtime).last().map_or(0, |last| last.pc);
    let code = world.evm.code(world.implementation);
    let selectors: BTreeSet<U256> =
        artifact.abi.functions().map(|function| U256::from_be_slice(function.selector().as_slice())).collect();
    let is_jump_target = |value: &U256| code.get(value.saturating_to::<usize>()) == Some(&opcode::JUMPDEST);
    let is_mask = |value: &U256| value.bit_len() > 16 && value.count_ones() + value.trailing_zeros() == value.bit_len();
    disassemble(&code)
        .take_while(|instruction| instruction.pc < end)
        .filter_map(|instruction| instruction.immediate)
        .filter(|value| !is_jump_target(value) && !is_mask(value) && !selectors.contains(value))
        .collect()
}
