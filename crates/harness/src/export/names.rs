//! Constants for the addresses that a test mentions.

use alloy_primitives::{Address, U256, hex};

use crate::world::World;

pub(super) struct Names<'w> {
    world: &'w World,
    pub(super) used: Vec<(Address, String)>,
}

impl<'w> Names<'w> {
    pub(super) fn new(world: &'w World) -> Self {
        Self { world, used: Vec::new() }
    }

    pub(super) fn address(&mut self, address: Address) -> String {
        if let Some((_, name)) = self.used.iter().find(|(known, _)| *known == address) {
            return name.clone();
        }
        let plain = match self.world.name_of(address) {
            _ if address == self.world.target => "target",
            _ if address == self.world.implementation => "implementation",
            _ if address == crate::fuzz::RELAYER => "relayer",
            name => name.unwrap_or("account"),
        };
        let mut name = shouted(plain);
        while self.used.iter().any(|(_, known)| *known == name) {
            name.push('_');
        }
        self.used.push((address, name.clone()));
        name
    }

    /// Calldata word by word, with known addresses by name.
    pub(super) fn data(&mut self, data: &[u8], selector_length: usize) -> String {
        let (selector, rest) = data.split_at(selector_length.min(data.len()));
        // More values than this are too deep for the stack of an unoptimised build.
        if rest.is_empty() || !rest.len().is_multiple_of(32) || rest.len() > 6 * 32 {
            for word in rest.chunks_exact(32) {
                self.word(word);
            }
            return format!("hex\"{}\"", hex::encode(data));
        }
        let words: Vec<String> = rest.chunks_exact(32).map(|word| self.word(word)).collect();
        match selector {
            [] => format!("abi.encode({})", words.join(", ")),
            _ => format!("abi.encodeWithSelector({}, {})", hex::encode_prefixed(selector), words.join(", ")),
        }
    }

    fn word(&mut self, word: &[u8]) -> String {
        let (address, number) = (Address::from_slice(&word[12..]), U256::from_be_slice(word));
        if number.bit_len() <= 160 && self.world.name_of(address).is_some() {
            self.address(address)
        } else {
            number.to_string()
        }
    }
}

/// `FEE_RECIPIENT` for `feeRecipient`.
fn shouted(name: &str) -> String {
    let mut shouted = String::new();
    let mut previous = '_';
    for letter in name.chars().filter(|letter| letter.is_ascii_alphanumeric() || *letter == '_') {
        if letter.is_ascii_uppercase() && previous.is_ascii_lowercase() || shouted.is_empty() && letter.is_ascii_digit()
        {
            shouted.push('_');
        }
        shouted.push(letter.to_ascii_uppercase());
        previous = letter;
    }
    if shouted.is_empty() { "ACCOUNT".to_owned() } else { shouted }
}
