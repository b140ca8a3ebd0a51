//! Findings that a team has already seen, known by what they are and not by their lines.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use salve_core::Finding;
use salve_solidity::model::Model;
use serde::{Deserialize, Serialize};

use super::Scan;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    version: Version,
    findings: Vec<Accepted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Version {
    #[serde(rename = "1")]
    One,
}

/// Only the fingerprint is compared; the rest is for whoever reviews the file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Accepted {
    file: String,
    contract: String,
    function: String,
    rule: String,
    fingerprint: String,
}

impl Baseline {
    pub fn of(scan: &Scan) -> Self {
        let findings = &scan.report.findings;
        let accepted =
            findings.iter().zip(fingerprints(&scan.model, findings)).map(|(finding, fingerprint)| Accepted {
                file: finding.file.clone(),
                contract: finding.contract.clone(),
                function: finding.function.clone(),
                rule: finding.rule.clone(),
                fingerprint,
            });
        Self { version: Version::One, findings: accepted.sorted().collect() }
    }

    /// Moves the findings that it holds to the scan's `suppressed`.
    pub fn apply(&self, scan: &mut Scan) {
        let known: HashSet<&str> = self.findings.iter().map(|accepted| accepted.fingerprint.as_str()).collect();
        let current = fingerprints(&scan.model, &scan.report.findings);
        scan.suppress(true, |index, _| known.contains(current[index].as_str()).then(|| "in the baseline".to_owned()));
    }
}

/// For each finding, an id that survives moved lines, other spacing and other line ends. It changes with the rule,
/// the severity, the file, the function or the faulty code, and equal findings are numbered in the order of the text.
pub fn fingerprints(model: &Model, findings: &[Finding]) -> Vec<String> {
    let mut seen = HashMap::new();
    let in_text_order = findings.iter().enumerate().sorted_by_key(|(_, finding)| finding.start);
    let numbered = in_text_order.map(|(index, finding)| {
        let text =
            model.file(&finding.file).and_then(|file| file.text.get(finding.start as usize..finding.end as usize));
        let code: String = text.unwrap_or_default().split_whitespace().collect();
        let severity = finding.severity.to_string();
        let parts = [&finding.rule, &severity, &finding.file, &finding.contract, &finding.function, &code];
        let hash = blake3::hash(parts.iter().join("\0").as_bytes());
        let count = seen.entry(hash).and_modify(|count| *count += 1).or_insert(1);
        (index, format!("{}:{count}", &hash.to_hex()[..20]))
    });
    numbered.sorted().map(|(_, fingerprint)| fingerprint).collect()
}
