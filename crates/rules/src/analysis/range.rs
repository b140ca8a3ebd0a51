//! How large a caller can make a value, and which of two values is known to be the smaller.

use salve_solidity::model::{BinaryOp, Type, U256};

use super::{Change, ContractAnalysis, Entry, Gate, Step, Taint, Term, TermId, Terms};

/// Stands for any value that callers do not set: enough to tip a sum or a product that is already at its limit.
const MODEST: U256 = U256::from_limbs([2, 0, 0, 0]);
/// More wei than exist.
const ETHER_BITS: usize = 90;
/// More of a token than anyone can hand over.
const SUPPLY_BITS: usize = 200;
const CLOCK_BITS: usize = 31;
const LENGTH_BITS: usize = 16;
const DEPTH: u8 = 6;

/// The greatest value of an integer type.
pub fn largest(ty: &Type) -> U256 {
    match *ty {
        Type::Uint(bits) => ones(bits.into()),
        Type::Int(bits) => ones(usize::from(bits).saturating_sub(1)),
        Type::FixedBytes(bytes) => ones(8 * usize::from(bytes)),
        Type::Unknown => MODEST,
        Type::Bool => U256::ONE,
        Type::Enum(_) => ones(8),
        Type::Address | Type::Contract(_) => ones(160),
        _ => U256::MAX,
    }
}

fn ones(bits: usize) -> U256 {
    U256::MAX >> 256usize.saturating_sub(bits)
}

/// What is known of the numbers at one step.
pub struct Ranges<'a, 'm> {
    cx: &'a ContractAnalysis<'m>,
    entry: &'a Entry<'m>,
    /// Pairs in which the first is at most the second.
    ordered: Vec<(TermId, TermId)>,
    /// Values that are above something, and so not zero.
    positive: Vec<TermId>,
    /// Whether a balance counts for all that a caller could deposit, rather than for a modest amount.
    counts_deposits: bool,
}

impl<'a, 'm> Ranges<'a, 'm> {
    pub fn at(cx: &'a ContractAnalysis<'m>, entry: &'a Entry<'m>, step: &Step<'m>) -> Self {
        let mut ranges = Self { cx, entry, ordered: Vec::new(), positive: Vec::new(), counts_deposits: false };
        let loops = entry.loops_around(step).map(|index| entry.loops[index].condition);
        entry.needed_for(step).into_iter().chain(loops).for_each(|condition| ranges.learn(condition, true));
        ranges
    }

    /// The same for a conversion. Later checks see the converted value, so of those only fixed limits count.
    pub fn before(cx: &'a ContractAnalysis<'m>, entry: &'a Entry<'m>, step: &Step<'m>) -> Self {
        let mut ranges = Self { counts_deposits: true, ..Self::at(cx, entry, step) };
        ranges.ordered.retain(|pair| cx.terms.constant(pair.1).is_some());
        entry.known_at(step).for_each(|condition| ranges.learn(condition, true));
        ranges
    }

    fn learn(&mut self, condition: TermId, holds: bool) {
        match self.cx.terms[condition] {
            Term::Not(inner) => self.learn(inner, !holds),
            Term::And(a, b) if holds => [a, b].into_iter().for_each(|part| self.learn(part, true)),
            Term::Lt(a, b) if holds => {
                self.ordered.push((a, b));
                self.positive.push(b);
            }
            Term::Lt(a, b) => self.ordered.push((b, a)),
            Term::Eq(a, b) if holds => self.ordered.extend([(a, b), (b, a)]),
            Term::Eq(a, Terms::ZERO) => self.positive.push(a),
            _ => {}
        }
    }

    /// The greatest value that a caller can force.
    pub fn reach(&self, id: TermId) -> U256 {
        self.reach_within(id, DEPTH)
    }

    fn reach_within(&self, id: TermId, depth: u8) -> U256 {
        let terms = &self.cx.terms;
        if let Some(value) = terms.constant(id) {
            return value;
        }
        let Some(depth) = depth.checked_sub(1) else { return MODEST };
        let limits = self.ordered.iter().filter(|pair| self.is_within(id, pair.0) && !terms.mentions(pair.1, id));
        let limits = limits.map(|&(lower, upper)| {
            let is_strict = lower == id && self.positive.contains(&upper) && terms.constant(upper).is_some();
            self.reach_within(upper, depth / 2).saturating_sub(U256::from(is_strict))
        });
        let is_paid = self.entry.payments.iter().any(|payment| payment.amount == id);
        limits.chain(is_paid.then(|| ones(SUPPLY_BITS))).fold(self.reach_by_form(id, depth), U256::min)
    }

    /// Whether `whole` is `part`, or a checked sum or product that holds it.
    fn is_within(&self, part: TermId, whole: TermId) -> bool {
        part == whole
            || matches!(self.cx.terms[whole], Term::Math(BinaryOp::Add | BinaryOp::Mul, a, b)
                if (a == part || b == part) && self.is_checked(whole))
    }

    /// Whether this value is also computed where overflow reverts, by the compiler or by a test of the result.
    pub fn is_checked(&self, result: TermId) -> bool {
        let terms = &self.cx.terms;
        let Term::Math(op, a, b) = terms[result] else { return false };
        let is_operand = |id| id == a || id == b;
        let undoes =
            |id, inverse| matches!(terms[id], Term::Math(op, x, y) if op == inverse && (x == result || is_operand(y)));
        let is_tested = || match op {
            BinaryOp::Mul => self.entry.compares(|id| undoes(id, BinaryOp::Div), is_operand),
            BinaryOp::Add => self.entry.compares(|id| id == result || undoes(id, BinaryOp::Sub), is_operand),
            _ => self.entry.compares(|id| id == result, |id| id == a),
        };
        self.entry.operations().any(|(_, operation)| operation.result == result && operation.checked) || is_tested()
    }

    fn reach_by_form(&self, id: TermId, depth: u8) -> U256 {
        let (cx, terms) = (self.cx, &self.cx.terms);
        let reach = |id| self.reach_within(id, depth);
        match terms[id] {
            _ if id == Terms::VALUE => ones(ETHER_BITS),
            Term::Env(_) if terms.made_of(id, Taint::CLOCK) => ones(CLOCK_BITS),
            Term::Input(_) | Term::Field(..) | Term::Index(..) if terms.made_of(id, Taint::INPUT) => {
                largest(&cx.type_of(id))
            }
            Term::Length(_) if terms.made_of(id, Taint::INPUT) => ones(LENGTH_BITS),
            Term::Load { stored: Some(stored), place } => reach(stored).min(largest(&cx.type_of(place))),
            Term::Load { place, .. } if self.callers_can_fill(place) => largest(&cx.type_of(place)),
            Term::Load { place, .. } if self.counts_deposits => {
                self.depositable(place).min(largest(&cx.type_of(place)))
            }
            Term::Math(op, a, b) => match op {
                BinaryOp::Add if let Some(limit) = self.limit_of_sum(a, b) => reach(limit),
                BinaryOp::Add | BinaryOp::BitOr => reach(a).saturating_add(reach(b)),
                BinaryOp::Mul => reach(a).saturating_mul(reach(b)),
                BinaryOp::Div => reach(a) / terms.constant(b).unwrap_or(MODEST).max(U256::ONE),
                BinaryOp::Shr => reach(a) >> terms.constant(b).map_or(0, |by| by.saturating_to::<usize>().min(255)),
                BinaryOp::Rem | BinaryOp::BitAnd => reach(a).min(reach(b)),
                BinaryOp::Sub => reach(a),
                _ => MODEST,
            },
            Term::Choice { condition, then, otherwise } if self.picks_smaller(condition, then, otherwise) => {
                reach(then).min(reach(otherwise))
            }
            Term::Choice { then, otherwise, .. } => reach(then).max(reach(otherwise)),
            Term::Carried { initial, .. } => reach(initial).max(MODEST),
            _ => MODEST,
        }
    }

    /// Whether a place holds a number that a stranger simply names, or a counter so narrow that calls can fill it.
    fn callers_can_fill(&self, place: TermId) -> bool {
        let (cx, terms) = (self.cx, &self.cx.terms);
        let is_tiny = matches!(cx.type_of(place), Type::Uint(..=16));
        cx.writes_to(place).filter(|(entry, _)| entry.gate < Gate::Role).any(|(entry, write)| {
            let is_unlimited = |value| {
                matches!(terms[value], Term::Input(_))
                    && !entry
                        .requires()
                        .any(|(_, it)| cx.compares(it, |x| terms.mentions(x, value), |y| y != Terms::ZERO))
                    && entry.payments.iter().all(|payment| !terms.mentions(payment.amount, value))
            };
            (is_tiny && cx.change(write).is_credit()) || cx.value_written(write, place).is_some_and(is_unlimited)
        })
    }

    /// The most that callers can have booked in a place by paying for it.
    fn depositable(&self, place: TermId) -> U256 {
        let cx = self.cx;
        let credits = cx.writes_to(place).filter(|(entry, _)| entry.gate < Gate::Role && cx.takes_payment(entry));
        let amounts = credits.filter_map(|(_, write)| match cx.change(write) {
            Change::Credit(Terms::VALUE) => Some(ones(ETHER_BITS)),
            Change::Credit(amount) if matches!(cx.terms[amount], Term::Input(_)) => Some(ones(SUPPLY_BITS)),
            _ => None,
        });
        amounts.max().unwrap_or(MODEST)
    }

    /// The `limit` of a check that `a <= limit - b`, either way round.
    fn limit_of_sum(&self, a: TermId, b: TermId) -> Option<TermId> {
        self.ordered.iter().find_map(|&(lower, upper)| match self.cx.terms[upper] {
            Term::Math(BinaryOp::Sub, limit, other) if [(a, b), (b, a)].contains(&(lower, other)) => Some(limit),
            _ => None,
        })
    }

    fn picks_smaller(&self, condition: TermId, then: TermId, otherwise: TermId) -> bool {
        match self.cx.terms[condition] {
            Term::Not(inner) => self.picks_smaller(inner, otherwise, then),
            Term::Lt(a, b) => (a, b) == (then, otherwise),
            _ => false,
        }
    }

    /// Whether `small <= large` is known.
    pub fn is_at_most(&self, small: TermId, large: TermId) -> bool {
        self.is_at_most_within(small, large, DEPTH / 2 + 1)
    }

    fn is_at_most_within(&self, small: TermId, large: TermId, depth: u8) -> bool {
        let terms = &self.cx.terms;
        let constants = terms.constant(small).zip(terms.constant(large));
        if small == large || small == Terms::ZERO || constants.is_some_and(|(small, large)| small <= large) {
            return true;
        }
        if self.ordered.contains(&(small, large)) || (small == Terms::ONE && self.positive.contains(&large)) {
            return true;
        }
        let Some(depth) = depth.checked_sub(1) else { return false };
        let at_most = |small, large| self.is_at_most_within(small, large, depth);
        let by_small = match terms[small] {
            // A share of something, such as a fee, is taken to be at most the whole.
            Term::Math(BinaryOp::Div, above, _) => match terms[above] {
                Term::Math(BinaryOp::Mul, a, b) => at_most(a, large) || at_most(b, large),
                _ => at_most(above, large),
            },
            Term::Math(BinaryOp::Sub | BinaryOp::Shr | BinaryOp::Rem | BinaryOp::BitAnd, a, _) => at_most(a, large),
            Term::Apply("routine", ref operands) => operands.iter().any(|&operand| at_most(operand, large)),
            Term::Choice { condition, then, otherwise } if self.picks_smaller(condition, then, otherwise) => {
                at_most(then, large) || at_most(otherwise, large)
            }
            Term::Choice { then, otherwise, .. } => at_most(then, large) && at_most(otherwise, large),
            Term::Load { stored: Some(stored), .. } => at_most(stored, large),
            _ => false,
        };
        let by_large = || match terms[large] {
            Term::Math(BinaryOp::Add, a, b) => at_most(small, a) || at_most(small, b),
            Term::Load { stored: Some(stored), .. } => at_most(small, stored),
            Term::Const(limit) => limit.bit_len() > SUPPLY_BITS,
            _ => false,
        };
        let holds_small = |sum| matches!(terms[sum], Term::Math(BinaryOp::Add, a, b) if a == small || b == small);
        let through = |&(lower, upper): &(TermId, TermId)| {
            let both_constant = terms.constant(small).zip(terms.constant(lower)).is_some_and(|(a, b)| a <= b);
            (lower == small || both_constant || holds_small(lower)) && at_most(upper, large)
        };
        by_small || by_large() || self.ordered.iter().any(through)
    }
}
