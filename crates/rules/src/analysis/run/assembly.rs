//! Opcodes. Memory is followed just far enough to see what is hashed and what is sent in a call.

use salve_solidity::model::{BinaryOp, LowLevel, Span, Type, U256};

use super::Runner;
use crate::analysis::{Message, Operands, Taint, Term, TermId, Terms};

const FREE_MEMORY_POINTER: U256 = U256::from_limbs([0x40, 0, 0, 0]);

fn operator(opcode: &str) -> Option<BinaryOp> {
    Some(match opcode {
        "add" => BinaryOp::Add,
        "sub" => BinaryOp::Sub,
        "mul" => BinaryOp::Mul,
        "div" | "sdiv" => BinaryOp::Div,
        "mod" | "smod" => BinaryOp::Rem,
        "exp" => BinaryOp::Pow,
        "and" => BinaryOp::BitAnd,
        "or" => BinaryOp::BitOr,
        "xor" => BinaryOp::BitXor,
        "eq" => BinaryOp::Eq,
        "lt" | "slt" => BinaryOp::Lt,
        "gt" | "sgt" => BinaryOp::Gt,
        _ => return None,
    })
}

impl Runner<'_, '_> {
    pub(super) fn opcode(&mut self, name: &'static str, args: &[TermId], span: Span) -> TermId {
        if let (Some(op), &[a, b]) = (operator(name), args) {
            return self.terms.binary(op, a, b, matches!(name, "slt" | "sgt"));
        }
        match (name, args) {
            ("shl", &[by, value]) => return self.terms.binary(BinaryOp::Shl, value, by, false),
            ("shr", &[by, value]) => return self.terms.binary(BinaryOp::Shr, value, by, false),
            ("iszero", &[value]) => return self.terms.negate(value),
            ("not", &[value]) => return self.complement(value),
            ("balance", &[account]) => return self.balance(account),
            ("selfbalance", _) => return self.balance(Terms::THIS),
            ("sload" | "tload", &[slot]) => {
                let place = self.place_at(slot);
                return self.read(place);
            }
            ("sstore" | "tstore", &[slot, value]) => {
                let place = self.place_at(slot);
                self.write(place, value, span);
            }
            ("mstore" | "mstore8", &[address, value]) => self.remember(address, value),
            ("calldatacopy", &[address, from, _]) => {
                let data = self.terms.apply("calldataload", &[from]);
                self.remember(address, data);
            }
            ("returndatacopy", &[address, ..]) => self.remember(address, self.last_returned.unwrap_or(Terms::ZERO)),
            ("mload", &[address]) => return self.recall(address),
            ("keccak256" | "sha3", &[address, size]) => {
                let words = self.words(address, size);
                let data = self.terms.list(words);
                return self.terms.intern(Term::Hash(data));
            }
            ("returndatasize", _) => return self.terms.apply(name, self.last_returned.as_slice()),
            ("call" | "callcode", &[gas, target, value, input, size, output, _]) => {
                let kind = if name == "call" { LowLevel::Call } else { LowLevel::CallCode };
                return self.raw_call(kind, [gas, target, value], [input, size, output], span);
            }
            ("delegatecall" | "staticcall", &[gas, target, input, size, output, _]) => {
                let kind = if name == "staticcall" { LowLevel::StaticCall } else { LowLevel::DelegateCall };
                return self.raw_call(kind, [gas, target, Terms::ZERO], [input, size, output], span);
            }
            ("create" | "create2", _) => return self.terms.unknown(Taint::RESULT),
            ("return" | "stop", _) => self.halted.push(self.state.leave()),
            _ => return self.terms.apply(name, args),
        }
        Terms::ZERO
    }

    fn raw_call(&mut self, kind: LowLevel, head: [TermId; 3], buffers: [TermId; 3], span: Span) -> TermId {
        let ([gas, target, value], [input, size, output]) = (head, buffers);
        let words = self.words(input, size);
        if target == Terms::ONE {
            let signer = self.recover(&words, span);
            self.remember(output, signer);
            self.last_returned = Some(signer);
            return self.terms.apply("returndatasize", &[signer]);
        }
        let message = Message { value: Some(value), gas: Some(gas), ..self.draft(target, words) };
        let (success, data) = self.low_level(kind, message, span);
        self.remember(output, data);
        success
    }

    /// Gives each array that a block has laid out by hand the first element that was stored for it.
    pub(super) fn fill_arrays(&mut self) {
        for (variable, array) in self.state.locals.clone() {
            let (base, start) = self.split(array);
            let first =
                self.memory.iter().find(|word| self.split(word.0) == (base, start.saturating_add(U256::from(32))));
            if let (Some(&(_, element)), Type::Array(..)) = (first, &self.model[variable].ty) {
                let filled = self.terms.apply("with", &[array, element]);
                self.state.set(variable, filled);
            }
        }
    }

    fn remember(&mut self, address: TermId, value: TermId) {
        self.memory.retain(|word| word.0 != address);
        self.memory.push((address, value));
    }

    fn recall(&mut self, address: TermId) -> TermId {
        let known = self.memory.iter().find(|word| word.0 == address).map(|word| word.1);
        match (known, self.last_returned) {
            _ if self.terms.constant(address) == Some(FREE_MEMORY_POINTER) => self.terms.apply("free", &[]),
            (Some(value), _) => value,
            (None, Some(returned)) if self.terms.made_of(address, Taint::RESULT | Taint::SIGNER) => returned,
            _ => self.terms.apply("mload", &[address]),
        }
    }

    /// An address as a base and a constant offset from it.
    fn split(&self, address: TermId) -> (TermId, U256) {
        let (mut base, mut offset) = (address, U256::ZERO);
        while let Term::Math(BinaryOp::Add, a, b) = self.terms[base] {
            let Some((rest, step)) =
                [(a, b), (b, a)].into_iter().find_map(|it| Some((it.0, self.terms.constant(it.1)?)))
            else {
                break;
            };
            (base, offset) = (rest, offset.wrapping_add(step));
        }
        self.terms.constant(base).map_or((base, offset), |fixed| (Terms::ZERO, fixed))
    }

    /// The words that were stored in a range of memory, in order. For a range that Solidity filled, its value.
    fn words(&self, address: TermId, size: TermId) -> Operands {
        if size == Terms::ZERO {
            return Operands::new();
        }
        let (base, start) = self.split(address);
        let end = self.terms.constant(size).map_or(U256::MAX, |size| start.saturating_add(size));
        let mut words: Vec<_> = self.memory.iter().map(|&(at, value)| (self.split(at), value)).collect();
        words.retain(|&((from, at), _)| from == base && at < end && at.saturating_add(U256::from(32)) > start);
        words.sort_unstable();
        if words.is_empty() {
            return [base].into_iter().collect();
        }
        let unshifted = |value: TermId| match self.terms[value] {
            Term::Math(BinaryOp::Shl, inner, _) => inner,
            _ => value,
        };
        words.into_iter().map(|(_, value)| unshifted(value)).collect()
    }
}
