//! Merges findings on one root cause, and raises confidence where engines agree.

use std::collections::HashMap;

use salve_core::{Class, Finding, Lane, Related, Severity};
use salve_rules::detect::Detection;

use super::engine::{Engine, Run};

/// The confidence of a finding with a witness. Agreement alone stays below it.
const WITNESSED: f64 = 0.99;
const MOST_AGREED: f64 = 0.97;

/// Our own detections, and after them what only other engines found.
pub(super) fn merge(detections: Vec<Detection>, runs: Vec<Run>) -> (Vec<Detection>, Vec<Finding>) {
    let mut detections = distinct(detections);
    let mut pool = Pool::default();
    for detection in &mut detections {
        if detection.finding.witness.is_some() {
            agree(&mut detection.finding, Lane::Symbolic, WITNESSED);
        }
        pool.add(Engine::Rules, detection.finding.clone());
    }

    let mut unmerged = Vec::new();
    let mut hints = Vec::new();
    for run in runs {
        hints.extend(run.hints.into_iter().map(|hint| (run.engine, hint)));
        for finding in run.findings {
            // A user's own rule is a policy, and is reported in their words whatever else is wrong there.
            if run.engine == Engine::Patterns {
                unmerged.push(finding);
            } else if !pool.support(run.engine, &finding) {
                pool.add(run.engine, finding);
            }
        }
    }
    for (engine, hint) in &hints {
        pool.support(*engine, hint);
    }

    let mut findings = pool.entries.into_iter().map(Entry::graded);
    detections.iter_mut().zip(&mut findings).for_each(|(detection, finding)| detection.finding = finding);
    (detections, findings.chain(unmerged).collect())
}

/// Two lanes of our own that blame the same expression for the same class make one finding: the more severe.
fn distinct(detections: Vec<Detection>) -> Vec<Detection> {
    let mut kept: Vec<Detection> = Vec::with_capacity(detections.len());
    let mut places = HashMap::new();
    for mut detection in detections {
        let index = *places.entry((detection.site.span, detection.finding.class)).or_insert(kept.len());
        match kept.get_mut(index) {
            Some(first) if first.finding.lanes != detection.finding.lanes => {
                let rank = |it: &Detection| (it.finding.witness.is_some(), it.finding.severity);
                if rank(&detection) > rank(first) {
                    std::mem::swap(first, &mut detection);
                }
                for &lane in &detection.finding.lanes {
                    agree(&mut first.finding, lane, detection.finding.confidence);
                }
            }
            _ => kept.push(detection),
        }
    }
    kept
}

/// Adds an independent opinion: the finding is wrong only if both are.
fn agree(finding: &mut Finding, lane: Lane, confidence: f64) {
    let combined = 1.0 - (1.0 - finding.confidence) * (1.0 - confidence);
    let ceiling = if finding.witness.is_some() { WITNESSED } else { MOST_AGREED };
    finding.confidence = finding.confidence.max((combined.min(ceiling) * 100.0).round() / 100.0);
    if let Err(position) = finding.lanes.binary_search(&lane) {
        finding.lanes.insert(position, lane);
    }
}

#[derive(Default)]
struct Pool {
    entries: Vec<Entry>,
    /// By file and family of classes.
    index: HashMap<(String, Class), Vec<usize>>,
}

struct Entry {
    finding: Finding,
    /// The one that found it, then those that agree.
    engines: Vec<Engine>,
}

impl Pool {
    fn add(&mut self, engine: Engine, finding: Finding) {
        self.index.entry((finding.file.clone(), family(finding.class))).or_default().push(self.entries.len());
        self.entries.push(Entry { finding, engines: vec![engine] });
    }

    /// Counts `other` for the finding with the same root cause, if there is one.
    fn support(&mut self, engine: Engine, other: &Finding) -> bool {
        let candidates = self.index.get(&(other.file.clone(), family(other.class))).into_iter().flatten();
        let scored = candidates.filter_map(|&index| Some((closeness(&self.entries[index], engine, other)?, index)));
        let Some((_, index)) = scored.min() else { return false };
        let Entry { finding, engines } = &mut self.entries[index];
        if !engines.contains(&engine) {
            engines.push(engine);
            other.lanes.iter().for_each(|&lane| agree(finding, lane, other.confidence));
            if engine != Engine::Threat {
                let (file, note) = (other.file.clone(), format!("also found by {}", other.rule));
                finding.related.push(Related { file, line: other.line, start: other.start, end: other.end, note });
            }
        }
        true
    }
}

/// Whether two findings of one family and file have one cause; the lower, the surer.
fn closeness(entry: &Entry, engine: Engine, other: &Finding) -> Option<u32> {
    let finding = &entry.finding;
    let touches = |first: u32, last: u32| first <= other.end_line && other.line <= last;
    if touches(finding.line, finding.end_line) {
        return Some(0);
    }
    // What one engine tells apart stays apart.
    if entry.engines[0] == engine {
        return None;
    }
    if finding.related.iter().any(|related| related.file == other.file && touches(related.line, related.line)) {
        return Some(1);
    }
    // Engines blame different lines of one function for these: the call or the late write, the header or the transfer.
    let is_about_a_function = engine == Engine::Threat
        || matches!(family(other.class), Class::Reentrancy | Class::AccessControl | Class::SignatureReplay);
    let is_same_function =
        !other.function.is_empty() && (&finding.contract, &finding.function) == (&other.contract, &other.function);
    (is_about_a_function && is_same_function).then(|| 2 + finding.line.abs_diff(other.line))
}

/// Classes that engines take for each other.
fn family(class: Class) -> Class {
    match class {
        Class::UnprotectedInitializer | Class::UnprotectedUpgrade => Class::AccessControl,
        Class::UncheckedTransfer => Class::UncheckedCall,
        Class::Timestamp => Class::BadRandomness,
        other => other,
    }
}

impl Entry {
    /// On one outside engine's word alone, a finding is a step less severe than that engine says. A mere likeness
    /// to a known bug is no second opinion.
    fn graded(mut self) -> Finding {
        self.engines.retain(|&engine| engine != Engine::Threat);
        if matches!(self.engines[..], [Engine::Slither | Engine::Mythril | Engine::Review]) {
            self.finding.severity = match self.finding.severity {
                Severity::High => Severity::Medium,
                Severity::Medium => Severity::Low,
                Severity::Low | Severity::Info => Severity::Info,
            };
        }
        self.finding
    }
}
