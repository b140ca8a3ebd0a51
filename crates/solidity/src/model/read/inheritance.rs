//! The C3 linearization of each contract's bases.

use solar_parse::ast;

use super::{Reader, names::Symbol};
use crate::model::ContractId;

/// Each name is looked up in every base, so a longer chain would cost more than linear time.
const MAX_BASES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Open,
    Done,
}

impl Reader<'_> {
    pub(super) fn linearize(&mut self, sources: &[&ast::ItemContract<'_>]) {
        let bases: Vec<Vec<ContractId>> =
            sources.iter().enumerate().map(|(index, source)| self.direct_bases(index, source)).collect();
        let mut states = vec![State::Waiting; sources.len()];
        let mut stack: Vec<usize> = (0..sources.len()).rev().collect();
        while let Some(&index) = stack.last() {
            match states[index] {
                State::Waiting => {
                    states[index] = State::Open;
                    stack.extend(bases[index].iter().map(|base| base.index()).filter(|&i| states[i] == State::Waiting));
                    continue;
                }
                State::Open => {
                    let is_acyclic = bases[index].iter().all(|base| states[base.index()] == State::Done);
                    self.inherit(ContractId(index as u32), &bases[index], is_acyclic);
                    states[index] = State::Done;
                }
                State::Done => {}
            }
            stack.pop();
        }
    }

    fn direct_bases(&mut self, index: usize, source: &ast::ItemContract<'_>) -> Vec<ContractId> {
        self.enter(self.model.contracts[index].span.file, None, None);
        let mut bases = Vec::new();
        for base in source.bases.iter().rev() {
            if let Some(&Symbol::Contract(id)) = self.lookup_path(&base.name).first() {
                bases.push(id);
            } else {
                let span = self.span(base.name.span());
                self.problem(span, &format!("read only in part: the base `{}` is not declared", self.model.text(span)));
            }
        }
        bases
    }

    /// `bases` has the most derived first.
    fn inherit(&mut self, contract: ContractId, bases: &[ContractId], is_acyclic: bool) {
        let lists = bases.iter().map(|&base| self.model[base].linearization.as_slice()).chain([bases]).collect();
        let merged = match is_acyclic {
            false => Err("inherits from itself"),
            true if bases.len() > MAX_BASES => Err(TOO_MANY),
            true => merge(lists),
        };
        match merged {
            Ok(order) => {
                for base in &order {
                    self.model.contracts[base.index()].derived.push(contract);
                }
                self.model.contracts[contract.index()].linearization.extend(order);
            }
            Err(why) => self.problem(self.model[contract].name_span, &format!("`{}` {why}", self.model[contract].name)),
        }
    }
}

const TOO_MANY: &str = "has more than 256 bases";

fn merge(mut lists: Vec<&[ContractId]>) -> Result<Vec<ContractId>, &'static str> {
    let mut order = Vec::new();
    loop {
        lists.retain(|list| !list.is_empty());
        if lists.is_empty() {
            return Ok(order);
        }
        if order.len() == MAX_BASES {
            return Err(TOO_MANY);
        }
        let mut heads = lists.iter().map(|list| list[0]);
        let next = heads
            .find(|head| lists.iter().all(|list| !list[1..].contains(head)))
            .ok_or("lists its bases in an impossible order; put the most basic first")?;
        order.push(next);
        for list in &mut lists {
            *list = list.strip_prefix(&[next]).unwrap_or(list);
        }
    }
}
