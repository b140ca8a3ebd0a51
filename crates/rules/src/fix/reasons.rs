//! Why a finding has no sound fix, and what a person must decide.

use itertools::Itertools;
use salve_core::Class;

use super::case::Case;
use crate::detect::Facts;

pub(super) fn no_sound_fix(case: &Case<'_>) -> String {
    let function = &case.entry().name;
    if let Facts::MissingGuard { intended, .. }
    | Facts::Initializer { intended, .. }
    | Facts::Delegatecall { intended, .. } = case.facts()
        && intended.len() > 1
    {
        let guards =
            intended.iter().map(|guard| format!("`{}`", case.text(guard.protection.span()))).unique().join(" or ");
        return format!("The code does not show who was meant to call `{function}`. Choose its guard: {guards}.");
    }
    let reason = match case.detection.finding.class {
        Class::Reentrancy => {
            "The writes depend on the call, and a lock would block the contract's own calls or belongs in a dependency. \
             Decide which functions may run during the call."
        }
        Class::AccessControl | Class::UnprotectedUpgrade => {
            "The code does not show who was meant to do this. Choose the role."
        }
        Class::TxOrigin => "The caller cannot be named here. Decide how the account is passed in and authenticated.",
        Class::UnprotectedInitializer => {
            "Nothing in storage shows whether the set-up has run. Decide who may run it, and record that it has."
        }
        Class::UnsafeDelegatecall => {
            "The code shows no list or role for this. Decide which code may run on this storage."
        }
        Class::ArbitraryFrom => {
            "The code does not show how a payer consents. Decide between the caller, an approval and a signature."
        }
        Class::UncheckedCall | Class::UncheckedTransfer => {
            "Decide whether a failure here reverts, is retried or is booked as owed."
        }
        Class::Arithmetic => {
            "No check fits this operation as it is written. Decide the range of its operands, and enforce it."
        }
        Class::SignatureReplay => "The signed message has to change, and every signer with it. Decide its new form.",
        Class::StaleOracle => "The code holds no greatest age for this answer. Choose one from the feed's heartbeat.",
        Class::SpotPrice => "The contract has no source of prices that one transaction cannot move. Choose an oracle.",
        Class::ShareInflation => {
            "Every fix changes what depositors get. Choose virtual shares, a seed deposit or own books."
        }
        Class::MsgValueLoop => "The code does not show each item's part of the payment. Decide how it is split.",
        Class::DenialOfService => "A fix needs a cap, pages or withdrawals, and callers will notice each. Choose one.",
        Class::FlashVote => {
            "The contract has no past balances to read. Choose a token with checkpoints, or lock voters' tokens."
        }
        Class::MissingTimelock => {
            "The code shows no delay for this. Choose one, or send the change through the existing queue."
        }
        Class::BadRandomness => "Nothing on the chain is secret. Choose a randomness oracle, or commit and reveal.",
        Class::Timestamp => {
            "The outcome must not rest on a value that a block's builder picks. Decide what it rests on."
        }
        Class::FrontRunning => {
            "Callers must state their terms or commit first, which changes the interface. Choose how."
        }
        Class::UninitializedStorage => "The code does not show which storage or value was meant. Name it.",
        Class::Logic => "The code does not show what was meant here. Decide, and check your patch with `salve verify`.",
    };
    reason.to_owned()
}
