//! Roles that a contract sets up and then never asks for. Each is a sign that some function lost its guard.

use salve_solidity::model::{Env, ExprKind, FunctionId, FunctionKind, Invoked, Type, VariableId, VariableKind};

use super::{ContractAnalysis, Gate, Taint, Term, TermId};

impl ContractAnalysis<'_> {
    /// The user's role constants, tables of accounts and stored accounts that no function goes by.
    pub fn dormant_roles(&self) -> Vec<VariableId> {
        let variables =
            self.model.lineage(self.contract.id).flat_map(|base| &base.variables).map(|&id| &self.model[id]);
        let dormant = variables.filter(|variable| self.is_users(variable.span)).filter(|variable| match &variable.ty {
            Type::FixedBytes(32) if variable.kind == VariableKind::Constant => {
                let value = variable.initializer.as_ref().and_then(|it| self.model.constant(it));
                let is_role = |term: &Term| value.is_some_and(|value| *term == Term::Const(value));
                let names = |id: TermId| !self.terms.collect(id, is_role).is_empty();
                let is_granted =
                    self.traces().flat_map(|it| it.writes()).any(|it| self.is_role(it.place) && names(it.place));
                let has_role_table = self.guard_conditions().iter().any(|it| self.terms.depends_on(it.1, Taint::INPUT));
                (is_granted || (has_role_table && variable.name.ends_with("ROLE"))) && !self.is_used(names)
            }
            Type::Address => variable.kind != VariableKind::Constant && self.is_appointed_in_vain(variable.id),
            Type::Mapping(key, value) if **key == Type::Address && **value == Type::Bool => {
                self.is_appointed_in_vain(variable.id)
            }
            _ => false,
        });
        dormant.map(|variable| variable.id).collect()
    }

    fn is_appointed_in_vain(&self, variable: VariableId) -> bool {
        let is_it = |place| self.variables(place).any(|it| it == variable);
        let by_role = self.actions().filter(|entry| entry.gate == Gate::Role).map(|entry| &entry.trace);
        let is_appointed = self.setups().chain(by_role).flat_map(|it| it.writes()).any(|write| is_it(write.place));
        is_appointed
            && !self.is_used(|id| {
                self.terms.places(id).into_iter().any(is_it)
                    || !self.terms.collect(id, |term| *term == Term::Immutable(variable)).is_empty()
            })
    }

    /// Whether something that passes the test decides about a caller or an input, is stored, or is handed on.
    fn is_used(&self, test: impl Fn(TermId) -> bool) -> bool {
        let terms = &self.terms;
        self.actions().any(|entry| {
            // A role that keeps a table looks at it too, before it changes it.
            let is_upkeep = |id| {
                entry.gate == Gate::Role
                    && !terms.depends_on(id, Taint::CALLER | Taint::SIGNER)
                    && terms.places(id).into_iter().any(|it| self.writes(entry, it))
            };
            let checks =
                entry.conditions().map(|it| it.1).filter(|&it| terms.depends_on(it, Taint::CHOSEN) && !is_upkeep(it));
            let calls = entry.calls().flat_map(|(_, call)| call.operands());
            let indexes = entry.writes().filter(|it| !self.is_role(it.place)).flat_map(|it| terms.indexes(it.place));
            checks.chain(calls).chain(entry.outputs()).chain(indexes).any(&test)
        })
    }

    /// A modifier of the contract's own that looks at the caller and that no function has.
    pub fn dormant_modifier(&self) -> Option<FunctionId> {
        let own = || self.contract.functions.iter().map(|&id| &self.model[id]);
        let mut modifiers =
            own().filter(|it| it.kind == FunctionKind::Modifier && !it.is_virtual && self.contract.derived.is_empty());
        let unused = modifiers.find(|modifier| {
            let mut tests_sender = false;
            modifier.walk_exprs(&mut |expr| tests_sender |= matches!(expr.kind, ExprKind::Env(Env::MsgSender)));
            tests_sender && !own().flat_map(|it| &it.invocations).any(|it| it.target == Invoked::Modifier(modifier.id))
        });
        unused.map(|modifier| modifier.id)
    }
}
