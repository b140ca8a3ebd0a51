//! How much effort a contract gets.

use salve_core::{Finding, Lane, Route};

/// From this many US dollars at stake, every contract takes the slow route.
const SLOW_ROUTE_TVL: f64 = 1_000_000.0;

/// The route for these findings, and why. `has_fix` says whether a known fix closes the finding at an index.
pub fn route(
    findings: &[Finding],
    tvl_estimate: Option<f64>,
    has_fix: impl Fn(usize) -> bool,
) -> (Route, &'static str) {
    let serious = || findings.iter().enumerate().filter(|(_, finding)| finding.severity.is_serious());
    if tvl_estimate.is_some_and(|dollars| dollars >= SLOW_ROUTE_TVL) {
        (Route::Slow, "a million US dollars or more is at stake")
    } else if serious().any(|(index, _)| !has_fix(index)) {
        (Route::Slow, "a serious finding has no known fix")
    } else if findings.iter().any(is_disputed) {
        (Route::Slow, "the lanes disagree: code resembles a known bug that no rule found")
    } else if serious().any(|(_, finding)| finding.witness.is_none()) {
        (Route::Medium, "a serious finding was not reproduced")
    } else {
        (Route::Fast, "every serious finding was reproduced and has a known fix")
    }
}

fn is_disputed(finding: &Finding) -> bool {
    finding.lanes == [Lane::Threat]
}

#[cfg(test)]
mod tests {
    use salve_core::{Class, Severity, Witness};

    use super::*;

    fn finding(severity: Severity, lane: Lane, witnessed: bool) -> Finding {
        Finding {
            class: Class::Reentrancy,
            rule: String::new(),
            severity,
            confidence: 0.5,
            file: String::new(),
            line: 1,
            end_line: 1,
            start: 0,
            end: 0,
            contract: String::new(),
            function: String::new(),
            message: String::new(),
            related: Vec::new(),
            lanes: vec![lane],
            witness: witnessed.then(Witness::default),
        }
    }

    #[test]
    fn doubt_and_money_slow_the_route() {
        let shown = || finding(Severity::High, Lane::Static, true);
        for (other, tvl, has_fix, expected) in [
            (finding(Severity::Low, Lane::Static, false), Some(999_999.0), true, Route::Fast),
            (finding(Severity::Medium, Lane::Static, false), None, true, Route::Medium),
            (shown(), Some(1_000_000.0), true, Route::Slow),
            (shown(), None, false, Route::Slow),
            (finding(Severity::Low, Lane::Threat, false), None, true, Route::Slow),
        ] {
            assert_eq!(route(&[shown(), other], tvl, |index| index == 0 || has_fix).0, expected);
        }
    }
}
