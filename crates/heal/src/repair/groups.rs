//! Findings whose patches cannot touch the same contract are repaired apart, so that one hard bug holds no other back.

use std::collections::BTreeSet;

use itertools::Itertools;
use salve_core::{Candidate, Measurements, Origin};
use salve_solidity::project::Project;

use crate::gates::Checks;

/// Splits findings, each given with the files that its fixes may edit, into groups that reach no file in common.
pub(super) fn independent(project: &Project, findings: Vec<(usize, BTreeSet<String>)>) -> Vec<Vec<usize>> {
    let mut groups: Vec<(Vec<usize>, BTreeSet<&str>)> = Vec::new();
    for (finding, files) in &findings {
        let mut reached: BTreeSet<&str> = project.importers(files.iter().map(String::as_str)).into_iter().collect();
        let mut members = vec![*finding];
        for (others, theirs) in groups.extract_if(.., |(_, theirs)| !theirs.is_disjoint(&reached)).collect_vec() {
            members.extend(others);
            reached.extend(theirs);
        }
        members.sort_unstable();
        groups.push((members, reached));
    }
    groups.into_iter().map(|(members, _)| members).sorted().collect()
}

/// The winners of independent groups as one patch. No contract is reached by two of them, so each gate's result is
/// the sum of theirs.
pub(super) fn combined(parts: &[&Candidate]) -> Candidate {
    let gate = |number: u8| {
        let mut checks = Checks::default();
        for part in parts {
            let names = part.measurements.contracts.iter().map(|contract| &contract.name).join(", ");
            part.gates
                .iter()
                .filter(|gate| gate.gate == number)
                .for_each(|gate| checks.absorb(gate.clone(), Some(&names)));
        }
        checks.into_gate(number)
    };
    let mut measurements = Measurements::default();
    parts.iter().for_each(|part| measurements.add(part.measurements.clone()));
    let has = |origin: &Origin| parts.iter().any(|part| part.origin == *origin);
    Candidate {
        origin: [Origin::Model, Origin::Experimental].into_iter().find(has).unwrap_or(Origin::Known),
        strategies: parts.iter().flat_map(|part| part.strategies.clone()).unique().collect(),
        summary: format!("the best patches of {} independent parts, together", parts.len()),
        round: parts.iter().map(|part| part.round).max().unwrap_or(1),
        edits: parts.iter().flat_map(|part| part.edits.clone()).collect(),
        diff: parts.iter().map(|part| part.diff.as_str()).collect(),
        closes: parts.iter().flat_map(|part| part.closes.clone()).sorted().collect(),
        migration: measurements.migration(None),
        gates: (1..=5).map(gate).collect(),
        measurements,
    }
}
