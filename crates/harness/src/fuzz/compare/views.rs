//! The view calls that show whether two states look the same.

use alloy_primitives::U256;
use itertools::Itertools;

use super::plan::Plan;
use crate::fuzz::{
    Call,
    abi::{Entry, Kind, word_of},
};

const MAX_CALLS_A_VIEW: usize = 40;

/// Calls of these views, first with `keys` (what a call has just named or stored under) and then with every account
/// and the first few ids. Views with dynamic arguments are left to the generator.
pub(super) fn sweep<'a>(plan: &Plan<'_>, views: impl Iterator<Item = &'a Entry>, keys: &[U256]) -> Vec<Call> {
    let accounts: Vec<U256> = plan.accounts.iter().copied().map(word_of).collect();
    let candidates = |kind: Kind| -> Vec<U256> {
        let is_account = |key: &U256| accounts.contains(key) || (129..=160).contains(&key.bit_len());
        let named = keys.iter().copied().filter(|key| kind.holds(*key) && (kind == Kind::Address || !is_account(key)));
        let usual: Vec<U256> = match kind {
            Kind::Address => accounts.clone(),
            Kind::Word(_) => [U256::ZERO].iter().chain(&plan.setting.dictionary.words).copied().collect(),
            _ => (0..4_u8).map(U256::from).collect(),
        };
        named.chain(usual.into_iter().filter(|word| kind.holds(*word))).unique().collect()
    };
    let callers = keys.iter().filter_map(|key| plan.accounts.iter().find(|account| word_of(**account) == *key));
    let caller = callers.chain(&plan.accounts).next().copied().unwrap_or_default();

    let mut calls = Vec::new();
    for (view, kinds) in views.filter_map(|view| Some((view, view.flat_inputs()?))) {
        let mut choices: Vec<Vec<U256>> = kinds.into_iter().map(candidates).collect();
        while choices.iter().fold(1_usize, |count, choice| count.saturating_mul(choice.len())) > MAX_CALLS_A_VIEW {
            choices.iter_mut().max_by_key(|choice| choice.len()).and_then(Vec::pop);
        }
        let arguments = choices.into_iter().multi_cartesian_product();
        calls.extend(arguments.map(|words| Call::new(caller, plan.target, view.calldata(&words))));
    }
    calls
}
