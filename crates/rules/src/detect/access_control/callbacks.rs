//! Callbacks that other protocols define, and that only those protocols should call.

use salve_core::Severity;

use super::OPEN_CALLBACK;
use crate::{
    analysis::{ContractAnalysis, Entry, Gate, Taint, Term},
    detect::{Facts, Hit, hit::name_of},
};

/// Each with the position of the parameter that says who asked for the call, if it has one.
const CALLBACKS: [(&str, Option<usize>); 9] = [
    ("onFlashLoan", Some(0)),
    ("uniswapV2Call", Some(0)),
    ("executeOperation", Some(3)),
    ("receiveFlashLoan", None),
    ("uniswapV3SwapCallback", None),
    ("uniswapV3MintCallback", None),
    ("uniswapV3FlashCallback", None),
    ("rawFulfillRandomWords", None),
    ("fulfillRandomWords", None),
];

pub(super) fn check<'m>(cx: &ContractAnalysis<'m>, entry: &Entry<'m>) -> Option<Hit> {
    let function = entry.function;
    let (_, initiator) = CALLBACKS.into_iter().find(|callback| callback.0 == function.name)?;
    let hit = |message| Hit::at(&OPEN_CALLBACK, function.id, name_of(function), message);
    let tests_caller = entry.conditions().any(|(_, it)| cx.terms.depends_on(it, Taint::SENDER));
    if entry.gate == Gate::Open && !tests_caller {
        let hit = hit(format!("anyone can call `{}` with arguments of their own", function.name));
        // The caller that is meant is another protocol, never one of this contract's roles.
        return Some(hit.facts(Facts::MissingGuard { intended: Vec::new(), certain: false }));
    }
    let initiator = function.parameters.get(initiator?).filter(|&&it| cx.model[it].ty.is_account())?;
    let is_expected = entry.conditions().any(|(_, it)| {
        let is_about_initiator = !cx.terms.collect(it, |term| *term == Term::Input(*initiator)).is_empty();
        // A flag that is set only during the contract's own loan does as well.
        is_about_initiator || (!cx.terms.depends_on(it, Taint::CHOSEN) && cx.gate_of(&[it]) == Gate::Role)
    });
    let message = format!("anyone can have the lender call `{}`, since it does not check who asked", function.name);
    (!is_expected).then(|| hit(message).severity(Severity::Medium))
}
