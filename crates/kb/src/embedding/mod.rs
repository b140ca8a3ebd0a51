//! The shape of a piece of code as a vector: one bit for each of its features. No name is a feature.

mod edit;
mod function;

use serde::{Deserialize, Serialize};

pub(crate) const DIMENSIONS: usize = 2048;
const WORDS: usize = DIMENSIONS / 64;

/// Serialised as the positions of its bits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<usize>", try_from = "Vec<usize>")]
pub struct Embedding([u64; WORDS]);

impl Embedding {
    /// The cosine of the two vectors, from 0 to 1.
    pub fn similarity(&self, other: &Self) -> f32 {
        let shared: u32 = self.0.iter().zip(&other.0).map(|(a, b)| (a & b).count_ones()).sum();
        shared as f32 / ((self.len() * other.len()).max(1) as f32).sqrt()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    fn has(&self, position: usize) -> bool {
        self.0[position / 64] >> (position % 64) & 1 == 1
    }

    fn set(&mut self, feature: Feature) {
        let position = (feature.0 >> 32) as usize % DIMENSIONS;
        self.0[position / 64] |= 1 << (position % 64);
    }

    pub(crate) fn dense(&self) -> Vec<f32> {
        (0..DIMENSIONS).map(|position| f32::from(u8::from(self.has(position)))).collect()
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub(crate) fn from_bytes(bytes: &[u8; DIMENSIONS / 8]) -> Self {
        Self(std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index])))
    }
}

impl From<Embedding> for Vec<usize> {
    fn from(embedding: Embedding) -> Self {
        (0..DIMENSIONS).filter(|&position| embedding.has(position)).collect()
    }
}

impl TryFrom<Vec<usize>> for Embedding {
    type Error = String;

    fn try_from(positions: Vec<usize>) -> Result<Self, String> {
        let mut embedding = Self::default();
        for position in positions {
            let word = embedding.0.get_mut(position / 64).ok_or(format!("a position must be below {DIMENSIONS}"))?;
            *word |= 1 << (position % 64);
        }
        Ok(embedding)
    }
}

/// A hash of a few words. Vectors are stored, so it must be the same on every platform and in every release.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Feature(u64);

impl Feature {
    fn of(word: &str) -> Self {
        word.bytes().fold(Self(0xcbf2_9ce4_8422_2325), |hash, byte| hash.then(Self(byte.into())))
    }

    fn then(self, next: Self) -> Self {
        Self((self.0.rotate_left(23) ^ next.0).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}
