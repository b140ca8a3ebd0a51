//! Values worth trying, from the contract's code and from what its views return.

use std::collections::{BTreeSet, HashMap};

use alloy_primitives::{Address, U256};
use itertools::Itertools;
use salve_evm::opcode;

use crate::{
    fuzz::{
        abi::{Interface, address_of, word_at, word_of},
        code::{Instruction, disassemble, instructions},
    },
    world::World,
};

const COMPILER_CONSTANTS: [u64; 13] = [0, 1, 2, 3, 4, 31, 32, 36, 64, 68, 96, 128, 160];

#[derive(Default)]
pub(in crate::fuzz) struct Dictionary {
    pub(in crate::fuzz) numbers: Vec<U256>,
    /// Hashes and the like: role ids, type hashes.
    pub(in crate::fuzz) words: Vec<U256>,
    /// Those that belong to no actor or mock.
    pub(in crate::fuzz) addresses: Vec<Address>,
    /// The constants that only one of the two versions has.
    pub(in crate::fuzz) fresh: Vec<U256>,
    /// Those, and the ones that one version uses in more places than the other. Sorted.
    pub(in crate::fuzz) uneven: Vec<U256>,
}

impl Dictionary {
    pub(super) fn new(old: &World, new: &World, interface: &Interface) -> Self {
        let (old_uses, new_uses) = (constants(old), constants(new));
        let [old_constants, new_constants] =
            [&old_uses, &new_uses].map(|uses| BTreeSet::from_iter(uses.keys().copied()));
        let fresh = old_constants.symmetric_difference(&new_constants).copied().collect();
        let is_uneven = |value: &U256| match (old_uses.get(value), new_uses.get(value)) {
            // Any patch changes how often the compiler's own offsets and sizes are used.
            (Some(old), Some(new)) => old != new && !COMPILER_CONSTANTS.contains(&value.saturating_to()),
            _ => true,
        };
        let uneven = old_constants.union(&new_constants).copied().filter(is_uneven).collect();
        let mut dictionary = Self { fresh, uneven, ..Self::default() };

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

/// What the live code pushes, less jump targets, masks and its own selectors, and how often.
fn constants(world: &World) -> HashMap<U256, usize> {
    let artifact = world.subject.artifact();
    let end = instructions(&artifact.runtime).last().map_or(0, |last| last.pc);
    let code = world.evm.code(world.implementation);
    let selectors: BTreeSet<U256> =
        artifact.abi.functions().map(|function| U256::from_be_slice(function.selector().as_slice())).collect();
    // A number that is compared at once is no jump target, even if it happens to be a valid one.
    let is_jump_target = |value: &U256, next: &[Instruction; 2]| {
        let is_compared = next.iter().any(|next| (opcode::LT..=opcode::EQ).contains(&next.opcode));
        !is_compared && code.get(value.saturating_to::<usize>()) == Some(&opcode::JUMPDEST)
    };
    let is_mask = |value: &U256| value.bit_len() > 16 && value.count_ones() + value.trailing_zeros() == value.bit_len();
    disassemble(&code)
        .take_while(|instruction| instruction.pc < end)
        .tuple_windows()
        .filter_map(|(push, next, after)| Some((push.immediate?, [next, after])))
        .filter_map(|(value, next)| (!is_jump_target(&value, &next)).then_some(value))
        .filter(|value| !is_mask(value) && !selectors.contains(value))
        .counts()
}
