//! Symbolic values. Equal terms share one id, across all the entry points of a contract.

use std::{cell::RefCell, ops::Index};

use rustc_hash::FxHashMap;
use salve_solidity::model::{BinaryOp, Env, U256, VariableId};
use smallvec::SmallVec;

use super::Taint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TermId(u32);

pub type Operands = SmallVec<[TermId; 4]>;

/// Conversions leave no trace, and `false` and `true` are 0 and 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Const(U256),
    Env(Env),
    /// A parameter of the entry point.
    Input(VariableId),
    Immutable(VariableId),
    /// The place of a state variable.
    State(VariableId),
    /// The place at a computed slot: a namespace, or the operand of `sload`.
    Slot(TermId),
    /// Part of a place, or of a value.
    Field(TermId, VariableId),
    Index(TermId, TermId),
    Length(TermId),
    /// Stands for every index in a key.
    AnyIndex,
    /// What a place holds; `stored` is what this transaction put there, if it did.
    Load {
        place: TermId,
        stored: Option<TermId>,
    },
    Not(TermId),
    And(TermId, TermId),
    Eq(TermId, TermId),
    Lt(TermId, TermId),
    Math(BinaryOp, TermId, TermId),
    Choice {
        condition: TermId,
        then: TermId,
        otherwise: TermId,
    },
    /// A tuple, an array or encoded data.
    List(Operands),
    Record(Vec<(VariableId, TermId)>),
    Hash(TermId),
    /// The account that signed `digest`.
    Signer {
        digest: TermId,
        signature: TermId,
    },
    /// What a call returned. The operands are its target and its arguments.
    Returned {
        id: u32,
        operands: Operands,
        taint: Taint,
    },
    /// One of several values that a call returned.
    Item(TermId, usize),
    /// Any other pure operation, by name.
    Apply(&'static str, Operands),
    /// A local at the start of some iteration of a loop.
    Carried {
        id: u32,
        initial: TermId,
    },
    Unknown {
        id: u32,
        taint: Taint,
    },
}

impl Term {
    pub fn for_each_operand(&self, mut visit: impl FnMut(TermId)) {
        match self {
            Self::Const(_) | Self::Env(_) | Self::Input(_) | Self::Immutable(_) | Self::State(_) => {}
            Self::AnyIndex | Self::Unknown { .. } => {}
            Self::Slot(a) | Self::Field(a, _) | Self::Length(a) | Self::Not(a) | Self::Hash(a) => visit(*a),
            Self::Item(a, _) | Self::Carried { initial: a, .. } => visit(*a),
            Self::Index(a, b) | Self::And(a, b) | Self::Eq(a, b) | Self::Lt(a, b) | Self::Math(_, a, b) => {
                [*a, *b].into_iter().for_each(visit);
            }
            Self::Signer { digest, signature } => [*digest, *signature].into_iter().for_each(visit),
            Self::Load { place, stored } => [*place].into_iter().chain(*stored).for_each(visit),
            Self::Choice { condition, then, otherwise } => [*condition, *then, *otherwise].into_iter().for_each(visit),
            Self::List(items) | Self::Apply(_, items) | Self::Returned { operands: items, .. } => {
                items.iter().copied().for_each(visit);
            }
            Self::Record(fields) => fields.iter().map(|field| field.1).for_each(visit),
        }
    }

    /// Like [`Self::for_each_operand`], without the operands that only select a value: indexes, conditions and
    /// the arguments of calls.
    pub fn for_each_ingredient(&self, mut visit: impl FnMut(TermId)) {
        match self {
            Self::Load { stored, .. } => stored.iter().copied().for_each(visit),
            Self::Index(base, _) => visit(*base),
            Self::Choice { then, otherwise, .. } => [*then, *otherwise].into_iter().for_each(visit),
            Self::Returned { .. } | Self::Signer { .. } => {}
            _ => self.for_each_operand(visit),
        }
    }

    fn own_taint(&self) -> Taint {
        match self {
            Self::Env(env) => Taint::of(*env),
            Self::Input(_) => Taint::INPUT,
            Self::Immutable(_) => Taint::IMMUTABLE,
            Self::Load { .. } => Taint::STORAGE,
            Self::Hash(_) => Taint::HASH,
            Self::Signer { .. } => Taint::SIGNER,
            Self::Carried { .. } => Taint::CARRIED,
            Self::Returned { taint, .. } | Self::Unknown { taint, .. } => *taint,
            Self::Apply("blockhash", _) => Taint::ENTROPY,
            Self::Apply("selfbalance", _) => Taint::HOLDINGS,
            Self::Apply("calldataload", _) => Taint::INPUT | Taint::CALLDATA,
            _ => Taint::NONE,
        }
    }
}

#[derive(Debug)]
struct Node {
    term: Term,
    made_of: Taint,
    depends_on: Taint,
    key: Option<TermId>,
}

#[derive(Debug)]
pub struct Terms {
    nodes: Vec<Node>,
    ids: FxHashMap<Term, TermId>,
}

impl Index<TermId> for Terms {
    type Output = Term;

    fn index(&self, id: TermId) -> &Term {
        &self.node(id).term
    }
}

impl Default for Terms {
    fn default() -> Self {
        let mut terms = Self { nodes: Vec::new(), ids: FxHashMap::default() };
        let envs = [Env::MsgSender, Env::TxOrigin, Env::MsgValue, Env::This, Env::Timestamp].map(Term::Env);
        for term in [Term::Const(U256::ZERO), Term::Const(U256::ONE), Term::AnyIndex].into_iter().chain(envs) {
            terms.intern(term);
        }
        terms
    }
}

impl Terms {
    pub const ZERO: TermId = TermId(0);
    pub const ONE: TermId = TermId(1);
    const ANY_INDEX: TermId = TermId(2);
    pub const SENDER: TermId = TermId(3);
    pub const ORIGIN: TermId = TermId(4);
    pub const VALUE: TermId = TermId(5);
    pub const THIS: TermId = TermId(6);
    pub const NOW: TermId = TermId(7);

    fn node(&self, id: TermId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    pub(super) fn intern(&mut self, term: Term) -> TermId {
        if let Some(&id) = self.ids.get(&term) {
            return id;
        }
        let (mut made_of, mut depends_on) = (term.own_taint(), term.own_taint());
        term.for_each_ingredient(|part| made_of = made_of | self.node(part).made_of);
        term.for_each_operand(|part| depends_on = depends_on | self.node(part).depends_on);
        let id = TermId(self.nodes.len() as u32);
        self.ids.insert(term.clone(), id);
        self.nodes.push(Node { term, made_of, depends_on, key: None });
        self.nodes[id.0 as usize].key = self.erase_indexes(id);
        id
    }

    /// The negation of a condition, if it was ever built.
    pub(super) fn opposite(&self, id: TermId) -> Option<TermId> {
        match self[id] {
            Term::Not(inner) => Some(inner),
            _ => self.ids.get(&Term::Not(id)).copied(),
        }
    }

    /// A number that no other term of this contract has.
    pub(super) fn fresh_id(&self) -> u32 {
        self.nodes.len() as u32
    }

    fn erase_indexes(&mut self, id: TermId) -> Option<TermId> {
        let erased = match self[id] {
            Term::State(_) => return Some(id),
            Term::Slot(slot) if self.constant(slot).is_some() || slot == Self::ANY_INDEX => return Some(id),
            Term::Slot(slot) => {
                // A table that assembly lays out by hand is known by the seed in its hash.
                let seeds = self.collect(slot, |term| matches!(term, Term::Const(seed) if seed.bit_len() > 16));
                let root = self.intern(Term::Slot(seeds.first().copied().unwrap_or(Self::ANY_INDEX)));
                Term::Index(root, Self::ANY_INDEX)
            }
            Term::Field(base, field) => Term::Field(self.node(base).key?, field),
            Term::Index(base, _) => Term::Index(self.node(base).key?, Self::ANY_INDEX),
            Term::Length(base) => Term::Length(self.node(base).key?),
            _ => return None,
        };
        Some(self.intern(erased))
    }

    /// Whether the value itself is computed from one of these sources.
    pub fn made_of(&self, id: TermId, sources: Taint) -> bool {
        self.node(id).made_of.meets(sources)
    }

    /// Whether one of these sources has any say in the value, even as an index or a condition.
    pub fn depends_on(&self, id: TermId, sources: Taint) -> bool {
        self.node(id).depends_on.meets(sources)
    }

    pub(super) fn taint(&self, id: TermId) -> Taint {
        self.node(id).made_of
    }

    pub fn constant(&self, id: TermId) -> Option<U256> {
        match self[id] {
            Term::Const(value) => Some(value),
            _ => None,
        }
    }

    /// The place that a value was read from, as it is.
    pub fn place_of(&self, id: TermId) -> Option<TermId> {
        match self[id] {
            Term::Load { place, .. } => Some(place),
            _ => None,
        }
    }

    /// A place with its indexes left out: `balances[*]`.
    pub fn key(&self, place: TermId) -> TermId {
        self.node(place).key.unwrap_or(place)
    }

    /// A place, then each place that it is part of.
    pub fn enclosing(&self, place: TermId) -> impl Iterator<Item = TermId> {
        std::iter::successors(Some(place), |&part| match self[part] {
            Term::Field(base, _) | Term::Index(base, _) | Term::Length(base) => Some(base),
            _ => None,
        })
    }

    /// The indexes on the way to a place, the last first.
    pub fn indexes(&self, place: TermId) -> impl Iterator<Item = TermId> {
        self.enclosing(place).filter_map(|part| match self[part] {
            Term::Index(_, index) => Some(index),
            Term::Slot(slot) if self.constant(slot).is_none() => Some(slot),
            _ => None,
        })
    }

    /// The variable or slot that a place is part of.
    pub fn root(&self, place: TermId) -> TermId {
        self.enclosing(self.key(place)).last().unwrap_or(place)
    }

    /// The places that a value is computed from, without those that only select it.
    pub fn sources(&self, id: TermId) -> Vec<TermId> {
        if !self.made_of(id, Taint::STORAGE) {
            return Vec::new();
        }
        self.ingredients(id).into_iter().filter_map(|part| self.place_of(part)).collect()
    }

    /// Whether a place is the same one in every call.
    pub fn is_single(&self, place: TermId) -> bool {
        self.indexes(place).all(|index| self.constant(index).is_some())
    }

    pub fn indexed_by(&self, place: TermId, sources: Taint) -> bool {
        self.indexes(place).any(|index| self.made_of(index, sources))
    }

    /// Whether one place is, or is part of, the other.
    pub fn overlap(&self, a: TermId, b: TermId) -> bool {
        self.enclosing(a).any(|part| part == b) || self.enclosing(b).any(|part| part == a)
    }

    /// Whether two places overlap for some choice of their indexes.
    pub fn may_overlap(&self, a: TermId, b: TermId) -> bool {
        self.overlap(self.key(a), self.key(b))
    }

    /// Every term inside this one, itself first, that passes the test.
    pub fn collect(&self, id: TermId, test: impl Fn(&Term) -> bool) -> Vec<TermId> {
        let mut parts = self.parts(id);
        parts.retain(|&part| test(&self[part]));
        parts
    }

    /// This term and all that it depends on.
    pub fn parts(&self, id: TermId) -> Vec<TermId> {
        self.closure([id], None, |term, visit| term.for_each_operand(visit))
    }

    /// This term and all that it is computed from.
    pub fn ingredients(&self, id: TermId) -> Vec<TermId> {
        self.closure([id], None, |term, visit| term.for_each_ingredient(visit))
    }

    pub fn mentions(&self, id: TermId, part: TermId) -> bool {
        let is_possible = part < id && self.node(id).depends_on.covers(self.node(part).depends_on);
        id == part
            || (is_possible
                && self.closure([id], Some(part), |term, visit| term.for_each_operand(visit)).contains(&part))
    }

    pub fn is_made_from(&self, id: TermId, part: TermId) -> bool {
        let is_possible = part < id && self.node(id).made_of.covers(self.node(part).made_of);
        id == part
            || (is_possible
                && self.closure([id], Some(part), |term, visit| term.for_each_ingredient(visit)).contains(&part))
    }

    /// The places that a value depends on.
    pub fn places(&self, id: TermId) -> Vec<TermId> {
        if !self.depends_on(id, Taint::STORAGE) {
            return Vec::new();
        }
        self.parts(id).into_iter().filter_map(|part| self.place_of(part)).collect()
    }

    /// Whether a value depends on this place, with any indexes.
    pub fn reads(&self, id: TermId, place: TermId) -> bool {
        self.places(id).into_iter().any(|read| self.may_overlap(read, place))
    }

    /// The two sides of each comparison inside some conditions.
    pub fn comparisons(&self, conditions: impl IntoIterator<Item = TermId>) -> Vec<(TermId, TermId)> {
        let parts = self.closure(conditions, None, |term, visit| term.for_each_operand(visit));
        let sides = parts.into_iter().filter_map(|part| match self[part] {
            Term::Eq(a, b) | Term::Lt(a, b) => Some((a, b)),
            _ => None,
        });
        sides.collect()
    }

    /// The values that a term can take, with its choices spread out.
    pub fn alternatives(&self, id: TermId) -> Vec<TermId> {
        let mut all = self.closure([id], None, |term, visit| {
            if matches!(term, Term::Choice { .. }) {
                term.for_each_ingredient(visit);
            }
        });
        all.retain(|&part| !matches!(self[part], Term::Choice { .. }));
        all
    }

    /// Operands are older than the terms that use them, so a search for `sought` skips all that is older than it.
    fn closure(
        &self,
        roots: impl IntoIterator<Item = TermId>,
        sought: Option<TermId>,
        expand: impl Fn(&Term, &mut dyn FnMut(TermId)),
    ) -> Vec<TermId> {
        thread_local! {
            /// All false between searches.
            static SEEN: RefCell<Vec<bool>> = const { RefCell::new(Vec::new()) };
        }
        let floor = sought.unwrap_or(Self::ZERO);
        let mut found = Vec::with_capacity(16);
        found.extend(roots);
        SEEN.with_borrow_mut(|seen| {
            seen.resize(seen.len().max(self.nodes.len()), false);
            let mut next = 0;
            while let Some(&current) = found.get(next) {
                next += 1;
                expand(&self[current], &mut |part| {
                    if part >= floor && !std::mem::replace(&mut seen[part.0 as usize], true) {
                        found.push(part);
                    }
                });
            }
            found.iter().for_each(|part| seen[part.0 as usize] = false);
        });
        found
    }
}
