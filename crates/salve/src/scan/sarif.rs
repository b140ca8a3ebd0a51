//! The report as SARIF 2.1.0, in the form that GitHub's code scanning takes.

use std::{collections::BTreeMap, env, path::Path};

use salve_core::{Finding, LaneOutcome, ScanReport, Severity};
use salve_heal::scan::fingerprints;
use salve_rules::detect::{explain, rules};
use salve_solidity::model::Model;
use serde_json::{Value, json};
use url::Url;

const SCHEMA: &str = "https://json.schemastore.org/sarif-2.1.0.json";

/// Accepted findings are left out: GitHub ignores a result's `suppressions`, and would open an alert for each.
pub(super) fn log(root: &Path, model: &Model, report: &ScanReport) -> Value {
    let here = env::current_dir().ok().and_then(|here| Url::from_directory_path(here).ok());
    let places = Places { root, here, model };

    let mut worst: BTreeMap<&str, &Finding> = BTreeMap::new();
    for finding in &report.findings {
        let known = worst.entry(&finding.rule).or_insert(finding);
        if finding.severity > known.severity {
            *known = finding;
        }
    }
    let identified = report.findings.iter().zip(fingerprints(model, &report.findings));
    let results: Vec<Value> = identified.map(|(finding, id)| result(&places, finding, id)).collect();

    let mut run = json!({
        "tool": {"driver": {
            "name": "salve",
            "semanticVersion": env!("CARGO_PKG_VERSION"),
            "rules": worst.into_values().map(descriptor).collect::<Vec<_>>(),
        }},
        "invocations": [{
            "executionSuccessful": super::is_complete(report),
            "toolExecutionNotifications": notifications(&places, report),
        }],
        "columnKind": "unicodeCodePoints",
    });
    run["results"] = results.into();
    let mut log = json!({"$schema": SCHEMA, "version": "2.1.0"});
    log["runs"] = vec![run].into();
    log
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::High => "error",
        Severity::Medium => "warning",
        Severity::Low | Severity::Info => "note",
    }
}

/// A rule, from the most severe of its findings.
fn descriptor(finding: &Finding) -> Value {
    let rule = rules().find(|rule| rule.id == finding.rule);
    // GitHub shows 7.0 and up as high, 4.0 and up as medium, and anything above 0 as low.
    let score = match finding.severity {
        Severity::High => "8.0",
        Severity::Medium => "5.5",
        Severity::Low => "2.5",
        Severity::Info => "0.0",
    };
    let remedy = rule.map_or(finding.rule.as_str(), |rule| rule.remedy);
    json!({
        "id": finding.rule,
        "shortDescription": {"text": rule.map_or(finding.rule.as_str(), |rule| rule.summary)},
        "fullDescription": {"text": rule.map_or(finding.rule.as_str(), |rule| rule.story)},
        "help": {"text": remedy, "markdown": explain(&finding.rule).unwrap_or_else(|| remedy.to_owned())},
        "defaultConfiguration": {"level": level(finding.severity)},
        "properties": {"tags": ["security", finding.class], "security-severity": score},
    })
}

fn result(places: &Places<'_>, finding: &Finding, fingerprint: String) -> Value {
    let related = (1..).zip(&finding.related).map(|(id, it)| {
        json!({"id": id, "physicalLocation": places.region(&it.file, it.start, it.end), "message": message(&it.note)})
    });
    json!({
        "ruleId": finding.rule,
        "level": level(finding.severity),
        "message": message(&finding.message),
        "locations": [{"physicalLocation": places.region(&finding.file, finding.start, finding.end)}],
        "relatedLocations": related.collect::<Vec<_>>(),
        "partialFingerprints": {"salve/v1": fingerprint},
        "properties": {"confidence": finding.confidence, "lanes": finding.lanes, "witnessed": finding.witness.is_some()},
    })
}

/// In a message, `[text](target)` would be a link.
fn message(text: &str) -> Value {
    json!({"text": text.replace("](", "] (")})
}

fn notifications(places: &Places<'_>, report: &ScanReport) -> Vec<Value> {
    let skipped = report.skipped.iter().map(|it| {
        let location = json!({"physicalLocation": places.file(&it.file)});
        json!({"level": "error", "message": message(&format!("skipped: {}", it.reason)), "locations": [location]})
    });
    let cut_short = report.lanes.iter().filter(|it| matches!(it.outcome, LaneOutcome::Failed | LaneOutcome::TimedOut));
    let cut_short = cut_short.map(|it| {
        let text = format!("{} lane, {} {}: {}", it.lane, it.engine, it.outcome, it.detail);
        json!({"level": "error", "message": message(&text)})
    });
    skipped.chain(cut_short).collect()
}

struct Places<'a> {
    root: &'a Path,
    here: Option<Url>,
    model: &'a Model,
}

impl Places<'_> {
    /// Relative to the working directory, which in CI is the checkout; the project may be in a folder below it.
    fn file(&self, path: &str) -> Value {
        let absolute = Url::from_file_path(self.root.join(path)).map(String::from).unwrap_or_default();
        let relative = self.here.as_ref().and_then(|here| absolute.strip_prefix(here.as_str()));
        // A URL's path may keep these as they are, and a URI reference may not.
        let escaped = [(':', "%3A"), ('[', "%5B"), (']', "%5D"), ('|', "%7C"), ('^', "%5E")];
        let escape = |path: &str| escaped.iter().fold(path.to_owned(), |path, (from, to)| path.replace(*from, to));
        let uri = relative.map_or_else(|| format!("file:{}", escape(absolute.trim_start_matches("file:"))), escape);
        json!({"artifactLocation": {"uri": uri}})
    }

    fn region(&self, path: &str, start: u32, end: u32) -> Value {
        let mut location = self.file(path);
        if let Some(file) = self.model.file(path) {
            let column = |offset: u32| {
                let line = file.line_span(file.line_of(offset)).map_or(0, |line| line.start);
                let before = file.text.get(line as usize..offset as usize).unwrap_or_default();
                before.trim_start_matches('\u{feff}').chars().count() + 1
            };
            location["region"] = json!({
                "startLine": file.line_of(start),
                "startColumn": column(start),
                "endLine": file.line_of(end),
                "endColumn": column(end),
            });
        }
        location
    }
}
