//! A function that lacks a check or a piece of book-keeping that its sibling has.

use alloy_json_abi::Function;
use alloy_primitives::{Selector, U256};
use itertools::Itertools;
use salve_evm::{Evm, Trace};
use salve_harness::{
    fuzz::{Allowed, Call, ExtraWrite, Instruction, Run, Trigger},
    witness::{Check, Gauge, Harm, Hazard, Hunt, Movement, Reading, Scene},
    world::{World, written},
};
use salve_solidity::model::{ExprKind, FunctionId, Location, Span, VariableId};

use super::{
    Rule,
    arguments::{borrowed, rewrite, with_amount},
    target::{Entries, Target, at_once, function_name, is_untouched, simulate},
    watched::Watched,
};
use crate::analysis::Site;

pub(super) struct Inconsistent {
    entries: Entries,
    sibling: Function,
    old: Watched,
    /// Each instruction that stands for source, in order, and whether it is part of what the entry lacks.
    code: Vec<(u32, bool)>,
    /// The variables that the missing part writes, with their slots.
    books: Vec<(String, U256)>,
}

impl Inconsistent {
    pub(super) fn new(target: &Target<'_>, sibling: FunctionId, has: Site) -> Result<Self, String> {
        let (model, contract) = (target.model, target.contract);
        let function = model.selector(sibling).and_then(|selector| target.world.subject.function(&selector));
        let function = function.ok_or("its sibling is not a public function")?.clone();

        let mut called: Vec<FunctionId> = model
            .modifiers(contract, has.function)
            .filter(|(it, _)| it.span == has.statement)
            .map(|(_, modifier)| modifier.id)
            .collect();
        let mut variables: Vec<VariableId> = Vec::new();
        model[has.function].walk_exprs(&mut |expr| match &expr.kind {
            _ if !has.statement.contains(expr.span) => {}
            ExprKind::Call(call) => called.extend(model.target(contract, call)),
            ExprKind::Assign { target: place, .. }
            | ExprKind::Delete(place)
            | ExprKind::Unary { operand: place, .. }
                if place.location == Some(Location::Storage)
                    && !matches!(expr.kind, ExprKind::Unary { op, .. } if !op.writes()) =>
            {
                variables.extend(place.root().as_variable());
            }
            _ => {}
        });
        variables.extend(called.iter().flat_map(|&id| written(model, contract, &model[id])));
        let reached = called.iter().flat_map(|&id| model.reach(contract, id)).map(|id| model[id].span);
        let spans: Vec<Span> = reached.chain([has.statement]).collect();
        let is_source = |it: &Instruction| it.source.is_some_and(|id| id < target.world.subject.build.sources.len());
        let code = target.instructions().into_iter().filter(is_source);
        Ok(Self {
            entries: target.entries.clone(),
            sibling: function,
            old: Watched::new(target.world, Vec::new()),
            code: code.map(|it| (it.pc as u32, spans.iter().any(|&span| target.is_within(&it, span)))).collect(),
            books: variables.into_iter().filter_map(|id| Some((model[id].name.clone(), target.slot(id)?.0))).collect(),
        })
    }

    fn sibling_run(&self, world: &World, evm: &Evm, call: &Call) -> Trace {
        let value = if self.sibling.state_mutability == alloy_json_abi::StateMutability::Payable {
            call.value
        } else {
            U256::ZERO
        };
        self.old.run(world, evm, &Call { data: borrowed(world, &self.sibling, Some(call)), value, ..at_once(call) })
    }

    /// Whether the sibling, given the same arguments, stops at the check that the entry lacks.
    fn sibling_refuses(&self, world: &World, evm: &Evm, call: &Call) -> bool {
        let trace = self.sibling_run(world, evm, call);
        let place = |pc: u32| self.code.binary_search_by_key(&pc, |(pc, _)| *pc).ok().map(|at| self.code[at].1);
        !trace.succeeded() && trace.path.iter().rev().find_map(|visit| place(visit.pc)) == Some(true)
    }

    /// The slots of the books that a run changed.
    fn booked(&self, trace: &Trace) -> Vec<U256> {
        let root = |mut slot: U256| {
            while let Some(preimage) = trace.preimages.iter().find(|it| slot.wrapping_sub(it.hash).bit_len() <= 8) {
                slot = preimage.base;
            }
            slot
        };
        trace
            .changes
            .iter()
            .map(|change| change.slot)
            .filter(|&slot| self.books.iter().any(|(_, base)| *base == root(slot)))
            .collect()
    }
}

impl Rule for Inconsistent {}

impl Trigger for Inconsistent {
    fn fired(&self, old: &mut Run<'_>) -> Vec<Allowed> {
        let fired = self.entries.include(old.world, old.call) && self.sibling_refuses(old.world, &old.before, old.call);
        if fired { vec![Allowed::Revert] } else { Vec::new() }
    }

    /// The books move as they do in the sibling, or in step with a record that the call itself changes.
    fn explains(&self, old: Option<&mut Run<'_>>, write: &ExtraWrite) -> bool {
        let Some(old) = old.filter(|old| self.entries.include(old.world, old.call)) else { return false };
        if !is_untouched(old, write) || !self.books.iter().any(|(name, _)| Some(name) == write.variable.as_ref()) {
            return false;
        }
        // The sibling keeps the books of its caller, and here that may be any account that the call names.
        let mut accounts = vec![old.call.from];
        rewrite(old.world, old.call, |_, leaf| accounts.extend(leaf.as_address()));
        let step = write.new.wrapping_sub(write.old);
        let amounts = [U256::ZERO, write.new.abs_diff(write.old)];
        let like = [old.call.clone()].into_iter().chain(amounts.map(|amount| with_amount(old.world, old.call, amount)));
        let runs = like
            .cartesian_product(accounts)
            .map(|(call, from)| self.sibling_run(old.world, &old.before, &Call { from, ..call }));
        // A sibling that moves the shared records the other way, as a deposit does beside a withdrawal, is no model.
        let agrees = |sibling: &Trace| {
            let mut shared = sibling
                .changes
                .iter()
                .cartesian_product(&old.trace.changes)
                .filter(|(a, b)| (a.address, a.slot) == (b.address, b.slot));
            shared.all(|(theirs, ours)| (theirs.after > theirs.before) == (ours.after > ours.before))
        };
        let as_in_sibling = runs.filter(agrees).any(|sibling| {
            let booked = self.booked(&sibling);
            let mut changes = sibling.changes.iter().filter(|it| booked.contains(&it.slot));
            changes.any(|it| {
                (it.before, it.after) == (write.before, write.new) || it.after.wrapping_sub(it.before) == step
            })
        });
        let own = old.trace.accesses.iter().filter(|it| it.address == old.world.target);
        let steps: Vec<U256> = own.filter_map(|it| Some(it.written?.wrapping_sub(it.value))).collect();
        let falls = steps.iter().filter(|step| step.bit(255)).fold(U256::ZERO, |sum, step| sum.wrapping_add(*step));
        as_in_sibling || steps.contains(&step) || falls == step
    }
}

impl Hazard for Inconsistent {
    fn entries(&self) -> &[Option<Selector>] {
        &self.entries.0
    }

    fn endings(&self, hunt: &mut Hunt<'_, '_>) -> Vec<Vec<Call>> {
        (0..2).filter_map(|_| hunt.working(&self.entries.0, None)).map(|(call, _)| vec![call]).collect()
    }

    fn harm(&self, scene: &mut Scene<'_>, call: &Call) -> Option<Harm> {
        let (world, evm) = (scene.world, &mut *scene.evm);
        let actual =
            Some(simulate(evm, call)).filter(|trace| trace.succeeded() && self.entries.include(world, call))?;
        let (function, sibling) = (function_name(world, call), &self.sibling.name);
        if self.sibling_refuses(world, evm, call) {
            let check = Check::effects(world, evm, call)?;
            return Some(Harm {
                text: format!("{function} goes through where {sibling}() refuses: {}", check.describe(world)),
                check,
            });
        }
        let like = Call { data: borrowed(world, &self.sibling, Some(call)), ..call.clone() };
        let moved = actual.changes.iter().map(|change| change.after.abs_diff(change.before));
        let is_payable = self.sibling.state_mutability == alloy_json_abi::StateMutability::Payable;
        let with_amounts = moved.map(|amount| Call {
            value: if is_payable { amount } else { U256::ZERO },
            ..with_amount(world, &like, amount)
        });
        let mut tries = [like.clone()].into_iter().chain(with_amounts);
        let kept = tries.find_map(|like| Some(self.booked(&simulate(evm, &like))).filter(|kept| !kept.is_empty()))?;
        let mut check = self.booked(&actual).is_empty().then(|| Check::effects(world, evm, call)).flatten()?;
        let text = format!(
            "{function} leaves `{}` as it was, unlike {sibling}(): {}",
            self.books.first()?.0,
            check.describe(world)
        );
        check.readings.extend(
            kept.into_iter()
                .map(|slot| Reading { gauge: Gauge::Slot { address: world.target, slot }, movement: Movement::Stays }),
        );
        Some(Harm { text, check })
    }
}
