//! Which candidate wins.

use std::cmp::Reverse;

use salve_core::{Candidate, GateStatus, Verdict};

/// One candidate, with the serious findings that it set out to close.
pub(super) struct Attempt {
    pub(super) aimed_at: Vec<usize>,
    pub(super) candidate: Candidate,
}

/// The index of the best attempt that no gate failed. A proven one beats any other, and one that keeps honest use
/// beats one that does not; then come serious findings closed, gates passed, diff size and gas. Of equals, the first wins, which has the better record.
pub(super) fn best(attempts: &[Attempt]) -> Option<usize> {
    let standing = attempts.iter().enumerate().filter(|(_, attempt)| attempt.candidate.verdict() != Verdict::Refuse);
    let key = |Attempt { aimed_at, candidate }: &Attempt| {
        let passes = candidate.gates.iter().filter(|gate| gate.status == GateStatus::Pass).count();
        let gas: i128 = candidate.measurements.gas.iter().map(|gas| i128::from(gas.new) - i128::from(gas.old)).sum();
        (
            candidate.verdict() != Verdict::Accept,
            !candidate.measurements.unaccepted.is_empty(),
            Reverse(aimed_at.len().max(candidate.closes.len())),
            Reverse(passes),
            diff_size(&candidate.diff),
            gas,
        )
    };
    standing.min_by_key(|(_, attempt)| key(attempt)).map(|(index, _)| index)
}

/// Lines added and removed.
pub(super) fn diff_size(diff: &str) -> usize {
    diff.lines()
        .filter(|line| line.starts_with(['+', '-']) && !line.starts_with("+++ ") && !line.starts_with("--- "))
        .count()
}

#[cfg(test)]
mod tests {
    use salve_core::{GasChange, Gate, Measurements, Origin};

    use super::*;

    fn attempt(last_gate: GateStatus, findings: usize, lines: usize, gas: u64) -> Attempt {
        let gas = vec![GasChange { function: "f()".into(), old: 100, new: gas }];
        let candidate = Candidate {
            origin: Origin::Known,
            strategies: Vec::new(),
            summary: String::new(),
            round: 1,
            edits: Vec::new(),
            diff: "+line\n".repeat(lines),
            closes: Vec::new(),
            migration: None,
            gates: (1..=5)
                .map(|number| Gate::new(number, if number == 5 { last_gate } else { GateStatus::Pass }, ""))
                .collect(),
            measurements: Measurements { gas, ..Measurements::default() },
        };
        Attempt { aimed_at: (0..findings).collect(), candidate }
    }

    #[test]
    fn proof_comes_first_then_findings_then_size_then_gas() {
        let mut attempts = vec![
            attempt(GateStatus::Fail, 9, 1, 100),
            attempt(GateStatus::NotRun, 9, 1, 100),
            attempt(GateStatus::Pass, 1, 1, 100),
            attempt(GateStatus::Pass, 2, 9, 100),
            attempt(GateStatus::Pass, 2, 5, 120),
            attempt(GateStatus::Pass, 2, 5, 110),
        ];
        while attempts.len() > 1 {
            assert_eq!(best(&attempts), Some(attempts.len() - 1));
            attempts.pop();
        }
        assert_eq!(best(&attempts), None);
    }
}
