//! Calls to other accounts.

use salve_solidity::model::{Call, Callee, Expr, LowLevel, Span, Type, U256};

use super::Runner;
use crate::analysis::{Effect, Message, Operands, Taint, Term, TermId, Terms};

/// The functions that wrappers call by their selectors.
const SELECTORS: [(u32, &str); 8] = [
    (0xa905_9cbb, "transfer"),
    (0x23b8_72dd, "transferFrom"),
    (0x095e_a7b3, "approve"),
    (0x70a0_8231, "balanceOf"),
    (0x4284_2e0e, "safeTransferFrom"),
    (0xd505_accf, "permit"),
    (0x1626_ba7e, "isValidSignature"),
    (0x150b_7a02, "onERC721Received"),
];

/// The function whose selector is in a word, however it is aligned.
fn named_by(word: U256) -> Option<&'static str> {
    let selector = word >> (word.trailing_zeros() / 8 * 8).min(248);
    SELECTORS.iter().find(|known| U256::from(known.0) == selector).map(|known| known.1)
}

impl<'m> Runner<'_, 'm> {
    pub(super) fn message(&mut self, expr: &'m Expr, call: &'m Call) -> TermId {
        let target = call.callee.receiver().map_or(Terms::ZERO, |receiver| self.eval(receiver));
        let value = call.value.as_ref().map(|value| self.eval(value));
        let gas = call.gas.as_ref().map(|gas| self.eval(gas));
        let args = self.eval_all(&call.args);
        let mut message = Message { value, gas, ..self.draft(target, args) };
        // Older compilers call a view like any other function.
        let views_are_static = self.model[expr.span.file].at_least(5, 0);
        match call.callee {
            Callee::LowLevel { kind, .. } => {
                let (success, data) = self.low_level(kind, message, expr.span);
                return if matches!(expr.ty, Type::Tuple(_)) { self.terms.list([success, data]) } else { success };
            }
            Callee::External { function, .. } => {
                let function = &self.model[function];
                message.declaration = Some(function);
                message.is_static = function.is_read_only() && (views_are_static || target != Terms::SENDER);
            }
            Callee::Getter { .. } => message.is_static = true,
            _ => {}
        }
        message.name = self.model.text(call.name);
        // A view that returns nothing can only be there to revert.
        let returns_nothing = message.declaration.is_some_and(|function| function.returns.is_empty());
        if message.is_static && returns_nothing && message.args.contains(&Terms::SENDER) {
            self.require_unknown(expr.span);
        }
        self.send(message, expr.span)
    }

    fn answers_yes_or_no(&self, message: &Message<'m>) -> bool {
        let first = message.declaration.and_then(|function| function.returns.first());
        first.is_none_or(|&variable| self.model[variable].ty == Type::Bool)
    }

    pub(super) fn draft(&self, target: TermId, args: Operands) -> Message<'m> {
        Message {
            low_level: None,
            target,
            value: None,
            gas: None,
            name: "",
            declaration: None,
            args,
            result: Terms::ZERO,
            success: None,
            is_static: false,
            in_try: false,
            in_assembly: self.at.in_assembly,
        }
    }

    /// Makes a call whose arguments are its raw data, and gives its success flag and the data that it returned.
    pub(super) fn low_level(&mut self, kind: LowLevel, mut message: Message<'m>, span: Span) -> (TermId, TermId) {
        if let [data] = message.args[..]
            && let Term::List(words) = &self.terms[data]
        {
            message.args = words.clone();
        }
        if let Some(name) = message.args.first().and_then(|&word| named_by(self.terms.constant(word)?))
            && !matches!(kind, LowLevel::DelegateCall | LowLevel::CallCode)
        {
            message.name = name;
            message.args.remove(0);
        }
        let success = self.terms.unknown(Taint::RESULT);
        message.low_level = Some(kind);
        message.success = (kind != LowLevel::Transfer).then_some(success);
        message.is_static = kind == LowLevel::StaticCall;
        (success, self.send(message, span))
    }

    fn send(&mut self, mut message: Message<'m>, span: Span) -> TermId {
        message.value = message.value.filter(|&value| value != Terms::ZERO);
        // Whoever picks the callee also picks its answer.
        let mut taint = Taint::RESULT | self.terms.taint(message.target).only(Taint::INPUT);
        match (message.name, &message.args[..]) {
            ("balanceOf", [Terms::THIS, ..]) => taint = Taint::RESULT | Taint::HOLDINGS,
            ("isValidSignature", _) => taint = Taint::RESULT | Taint::SIGNER,
            _ if message.is_static && self.answers_yes_or_no(&message) => taint = taint | Taint::VIEW | Taint::VERDICT,
            _ if message.is_static => taint = taint | Taint::VIEW,
            _ => {}
        }
        let operands = message.operands().collect();
        let result = self.terms.intern(Term::Returned { id: self.terms.fresh_id(), operands, taint });
        message.result = result;
        self.last_returned = Some(result);
        if !message.is_static {
            self.facts_before_call = self.trace.facts.len();
        }
        self.record(Effect::Call(Box::new(message)), span);
        result
    }
}
