//! Where a proxy's code is named, and which steps change it.

use salve_solidity::model::{FunctionKind, U256};

use super::{ContractAnalysis, Entry, Step, Term, TermId};

/// The implementation and beacon slots of ERC-1967.
const CODE_SLOTS: [U256; 2] = alloy_primitives::uint!([
    0x360894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc_U256,
    0xa3f0ad74e5423aebfd80d3ef4346578335a9a72aeaee59ff6cb3582b35133d50_U256,
]);

impl<'m> ContractAnalysis<'m> {
    fn is_code_slot(&self, place: TermId) -> bool {
        let terms = &self.terms;
        let Term::Slot(slot) = terms[terms.root(place)] else { return false };
        terms.constant(slot).is_some_and(|it| CODE_SLOTS.contains(&it))
    }

    /// Whether a place says which code a proxy runs.
    pub fn holds_code(&self, place: TermId) -> bool {
        self.is_code_slot(place) || self.code_places.iter().any(|&code| self.terms.may_overlap(code, place))
    }

    /// What the fallback function delegates to.
    fn delegates(&self) -> impl Iterator<Item = TermId> {
        let fallbacks = self.entries.iter().filter(|entry| entry.function.kind == FunctionKind::Fallback);
        fallbacks.flat_map(|entry| entry.calls()).filter(|(_, call)| call.is_delegate()).map(|(_, call)| call.target)
    }

    pub(super) fn find_code_places(&mut self) {
        let beacons = self.entries.iter().filter(|entry| entry.function.name == "implementation");
        let code = self.delegates().chain(beacons.filter_map(|entry| entry.result));
        self.code_places = code.flat_map(|address| self.terms.places(address)).collect();
    }

    /// Whether the contract is an implementation that upgrades its own proxy.
    pub fn is_upgradeable(&self) -> bool {
        self.delegates().next().is_none()
            && self.actions().any(|it| it.writes().any(|write| self.is_code_slot(write.place)))
    }

    /// The step at which a function installs new code, here or in another proxy, and the address of that code.
    pub fn upgrade_in<'e>(&self, entry: &'e Entry<'m>) -> Option<(&'e Step<'m>, TermId)> {
        let written = entry.writes().find(|write| self.holds_code(write.place)).map(|write| (write.step, write.value));
        written.or_else(|| {
            entry.calls().find_map(|(step, call)| match (call.name, &call.args[..]) {
                ("upgradeTo" | "upgradeToAndCall", &[code, ..]) | ("upgrade" | "upgradeAndCall", &[_, code, ..]) => {
                    Some((step, code))
                }
                _ => None,
            })
        })
    }
}
