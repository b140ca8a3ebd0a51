//! Which candidate wins.

use std::cmp::Reverse;

use salve_core::{Candidate, Finding, GateStatus, Verdict};

/// The index of the best candidate that no gate failed. A proven one beats any other; then come serious findings
/// closed, diff size and gas. Of equals, the first wins, which has the better record.
pub(super) fn best(candidates: &[Candidate], findings: &[Finding]) -> Option<usize> {
    let standing = candidates.iter().enumerate().filter(|(_, candidate)| candidate.verdict() != Verdict::Refuse);
    let key = |candidate: &Candidate| {
        let passes = candidate.gates.iter().filter(|gate| gate.status == GateStatus::Pass).count();
        let closed = candidate.closes.iter().filter(|&&index| findings[index].severity.is_serious()).count();
        let gas: i128 = candidate.measurements.gas.iter().map(|gas| i128::from(gas.new) - i128::from(gas.old)).sum();
        (candidate.verdict() != Verdict::Accept, Reverse(closed), Reverse(passes), diff_size(&candidate.diff), gas)
    };
    standing.min_by_key(|(_, candidate)| key(candidate)).map(|(index, _)| index)
}

/// Lines added and removed.
pub(super) fn diff_size(diff: &str) -> usize {
    diff.lines()
        .filter(|line| line.starts_with(['+', '-']) && !line.starts_with("+++ ") && !line.starts_with("--- "))
        .count()
}
