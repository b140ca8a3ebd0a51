//! Which blocks and jumps of a contract can lead to anything but a revert.
//!
//! Code is run on stand-in values that know only jump targets and truth. That is enough to follow internal calls and
//! their returns, and to see that `a || b`, once `a` is true, takes the `revert` that it guards. Whatever cannot be
//! followed counts as able to succeed.

use rustc_hash::{FxHashMap, FxHashSet};
use salve_evm::opcode::{self, OPCODE_INFO};

use super::Instruction;

const MAX_STATES: usize = 300_000;
const MAX_STATES_AHEAD: usize = 5_000;
/// Only recursion goes deeper.
const MAX_STACK: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Value {
    Unknown,
    Constant(u32),
    NonZero,
    /// Within one block: true exactly when the value with this number is, or when it is not.
    Like(u32, bool),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    /// An index into the instructions, at the start of a block.
    at: usize,
    stack: Vec<Value>,
}

enum Exit {
    Reverts,
    MaySucceed,
    Goes(State),
    /// Where a `JUMPI` leads when it jumps and when it does not, if it can.
    Forks([Option<State>; 2]),
}

pub(super) struct Flow<'a> {
    code: &'a [Instruction],
    destinations: FxHashMap<u32, usize>,
    /// For each block that was asked about, the stacks of return addresses that it is reached with.
    contexts: FxHashMap<usize, Vec<State>>,
}

impl<'a> Flow<'a> {
    /// `blocks` are the first instructions of those that will be asked about.
    pub(super) fn new(code: &'a [Instruction], blocks: &FxHashSet<usize>) -> Self {
        let marked = code.iter().enumerate().filter(|(_, instruction)| instruction.opcode == opcode::JUMPDEST);
        let destinations = marked.map(|(index, instruction)| (instruction.pc as u32, index)).collect();
        let mut flow = Self { code, destinations, contexts: FxHashMap::default() };

        let mut seen = FxHashSet::default();
        let mut open = vec![State { at: 0, stack: Vec::new() }];
        while let Some(mut state) = open.pop() {
            state.stack.iter_mut().filter(|value| !flow.is_destination(**value)).for_each(|v| *v = Value::Unknown);
            if state.stack.len() > MAX_STACK || seen.len() > MAX_STATES {
                // Some contexts will be missing, so each block is also judged in one that is wholly unknown.
                for &at in blocks {
                    flow.contexts.entry(at).or_default().push(State { at, stack: Vec::new() });
                }
                break;
            }
            if !seen.insert(state.clone()) {
                continue;
            }
            if blocks.contains(&state.at) {
                flow.contexts.entry(state.at).or_default().push(state.clone());
            }
            match flow.run(state) {
                Exit::Goes(next) => open.push(next),
                Exit::Forks(both) => open.extend(both.into_iter().flatten()),
                Exit::Reverts | Exit::MaySucceed => {}
            }
        }
        flow
    }

    /// Whether the transaction can still succeed after entering the block or, with `jumps`, after leaving it that way.
    pub(super) fn may_succeed(&self, block: usize, jumps: Option<bool>) -> bool {
        let unknown = [State { at: block, stack: Vec::new() }];
        let contexts = self.contexts.get(&block).map_or(&unknown[..], Vec::as_slice);
        contexts.iter().cloned().any(|state| match jumps {
            None => self.may_succeed_from(state),
            Some(jumps) => match self.run(state) {
                Exit::Forks([taken, passed]) => {
                    if jumps { taken } else { passed }.is_some_and(|next| self.may_succeed_from(next))
                }
                _ => false,
            },
        })
    }

    fn may_succeed_from(&self, start: State) -> bool {
        let mut seen = FxHashSet::default();
        let mut open = vec![start];
        while let Some(state) = open.pop() {
            if seen.len() > MAX_STATES_AHEAD {
                return true;
            }
            if seen.insert(state.clone()) {
                match self.run(state) {
                    Exit::MaySucceed => return true,
                    Exit::Goes(next) => open.push(next),
                    Exit::Forks(both) => open.extend(both.into_iter().flatten()),
                    Exit::Reverts => {}
                }
            }
        }
        false
    }

    fn is_destination(&self, value: Value) -> bool {
        matches!(value, Value::Constant(pc) if self.destinations.contains_key(&pc))
    }

    fn run(&self, State { at: start, stack }: State) -> Exit {
        let mut stack = Stack { values: stack, named: 0 };
        for (at, instruction) in self.code.iter().enumerate().skip(start) {
            match instruction.opcode {
                opcode::JUMPDEST if at != start => return Exit::Goes(stack.leave(at, None)),
                opcode::STOP | opcode::RETURN | opcode::SELFDESTRUCT => return Exit::MaySucceed,
                opcode::REVERT | opcode::INVALID => return Exit::Reverts,
                opcode::JUMP => {
                    let Value::Constant(pc) = stack.pop() else { return Exit::MaySucceed };
                    return self.destinations.get(&pc).map_or(Exit::Reverts, |&to| Exit::Goes(stack.leave(to, None)));
                }
                opcode::JUMPI => {
                    let (Value::Constant(pc), condition) = (stack.pop(), stack.pop()) else { return Exit::MaySucceed };
                    let way = |to: Option<usize>, truth: bool| {
                        let to = to.filter(|_| condition.truth() != Some(!truth))?;
                        Some(stack.leave(to, Some((condition, truth))))
                    };
                    return Exit::Forks([way(self.destinations.get(&pc).copied(), true), way(Some(at + 1), false)]);
                }
                _ if OPCODE_INFO[usize::from(instruction.opcode)].is_none() => return Exit::Reverts,
                _ => stack.apply(instruction),
            }
        }
        Exit::MaySucceed
    }
}

impl Value {
    fn truth(self) -> Option<bool> {
        match self {
            Self::Constant(number) => Some(number != 0),
            Self::NonZero => Some(true),
            Self::Unknown | Self::Like(..) => None,
        }
    }
}

struct Stack {
    values: Vec<Value>,
    named: u32,
}

impl Stack {
    fn pop(&mut self) -> Value {
        self.values.pop().unwrap_or(Value::Unknown)
    }

    /// The index of the value that far from the top. Below what is known, the stack holds unknown values.
    fn reach(&mut self, depth: usize) -> usize {
        while self.values.len() <= depth {
            self.values.insert(0, Value::Unknown);
        }
        self.values.len() - 1 - depth
    }

    fn apply(&mut self, instruction: &Instruction) {
        let op = instruction.opcode;
        let result = match op {
            opcode::PUSH0..=opcode::PUSH32 => {
                u32::try_from(instruction.immediate.unwrap_or_default()).map_or(Value::NonZero, Value::Constant)
            }
            opcode::DUP1..=opcode::DUP16 => {
                let index = self.reach(usize::from(op - opcode::DUP1));
                if self.values[index] == Value::Unknown {
                    self.named += 1;
                    self.values[index] = Value::Like(self.named, true);
                }
                self.values[index]
            }
            opcode::SWAP1..=opcode::SWAP16 => {
                let (index, top) = (self.reach(usize::from(op - opcode::SWAP1) + 1), self.reach(0));
                return self.values.swap(index, top);
            }
            opcode::ISZERO => match self.pop() {
                Value::Like(name, same) => Value::Like(name, !same),
                value => value.truth().map_or(Value::Unknown, |truth| Value::Constant(u32::from(!truth))),
            },
            // Older compilers mask an internal function's address before they jump to it.
            opcode::AND => match (self.pop(), self.pop()) {
                (Value::Constant(a), Value::Constant(b)) => Value::Constant(a & b),
                _ => Value::Unknown,
            },
            _ => {
                let Some(info) = OPCODE_INFO[usize::from(op)] else { return };
                self.values.truncate(self.values.len().saturating_sub(info.inputs().into()));
                return self.values.extend(std::iter::repeat_n(Value::Unknown, info.outputs().into()));
            }
        };
        self.values.push(result);
    }

    /// The state at the next block, with what a jump's condition says of its copies.
    fn leave(&self, at: usize, known: Option<(Value, bool)>) -> State {
        let settle = |value: &Value| match (*value, known) {
            (Value::Like(name, same), Some((Value::Like(tested, tested_same), truth))) if name == tested => {
                if truth == (same == tested_same) { Value::NonZero } else { Value::Constant(0) }
            }
            (Value::Like(..), _) => Value::Unknown,
            (value, _) => value,
        };
        State { at, stack: self.values.iter().map(settle).collect() }
    }
}
