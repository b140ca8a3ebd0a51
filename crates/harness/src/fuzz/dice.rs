//! Seeded randomness that is the same on every platform.

use alloy_primitives::U256;
use rand::{Rng, RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

#[derive(Clone)]
pub(super) struct Dice(Xoshiro256PlusPlus);

impl Dice {
    /// Each `stream` of a seed is independent of the others.
    pub(super) fn new(seed: u64, stream: u64) -> Self {
        let base = Xoshiro256PlusPlus::seed_from_u64(seed).next_u64();
        Self(Xoshiro256PlusPlus::seed_from_u64(base ^ stream))
    }

    /// Zero if `bound` is.
    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound.max(1) as u64) as usize
    }

    pub(super) fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub(super) fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len()))
    }

    pub(super) fn one_of<T: Copy, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.below(N)]
    }

    /// Favours the last items.
    pub(super) fn recent<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        let span = self.one_of([2, 6, usize::MAX]).min(items.len());
        self.pick(&items[items.len() - span..])
    }

    pub(super) fn weighted(&mut self, weights: &[usize]) -> usize {
        let mut left = self.below(weights.iter().sum());
        weights.iter().position(|&weight| left.checked_sub(weight).map(|rest| left = rest).is_none()).unwrap_or(0)
    }

    pub(super) fn word(&mut self) -> U256 {
        U256::from_limbs(std::array::from_fn(|_| self.0.next_u64()))
    }

    /// Zero if `bound` is.
    pub(super) fn word_below(&mut self, bound: U256) -> U256 {
        self.word().checked_rem(bound).unwrap_or_default()
    }
}
