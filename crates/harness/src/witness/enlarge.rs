//! A gain of one wei reads as harmless, so a shrunk witness is scaled up to whole ether or tokens where it can be.

use alloy_primitives::{Bytes, U256, uint};
use salve_evm::Callback;

use crate::fuzz::Call;

const WHOLE: U256 = uint!(1_000_000_000_000_000_000_U256);
/// A greater number is an amount that reads well enough, a time or an account.
const DUST: U256 = uint!(1_000_000_000_U256);

/// The sequence with its small amounts scaled. Some small numbers are ids or counts, so there are several guesses at
/// which are amounts: all of them, each call's last, or only the ether.
pub(super) fn enlarged(calls: &[Call]) -> impl Iterator<Item = Vec<Call>> + use<> {
    let calls = calls.to_vec();
    [usize::MAX, 1, 0].into_iter().map(move |words| {
        let mut calls = calls.clone();
        for call in &mut calls {
            scale(&mut call.value, &mut call.data, words);
            if let Callback::Reenter(reentry) = &mut call.callback {
                scale(&mut reentry.value, &mut reentry.data, words);
            }
        }
        calls
    })
}

fn scale(value: &mut U256, data: &mut Bytes, last_words: usize) {
    let larger = |amount: U256| if amount < DUST { amount * WHOLE } else { amount };
    *value = larger(*value);
    let mut bytes = data.to_vec();
    for word in bytes.get_mut(4..).unwrap_or_default().chunks_exact_mut(32).rev().take(last_words) {
        let scaled = larger(U256::from_be_slice(word));
        word.copy_from_slice(&scaled.to_be_bytes::<32>());
    }
    *data = bytes.into();
}
