//! What the candidates add up to.

use salve_core::{
    Candidate, Event, Events, Finding, GateStatus, HealReport, HealStatus, Phase, ScanReport, Stage, Unfixed, Verdict,
};

use crate::gates::Baseline;

/// `unfixable` are the findings for which the rules know no sound fix.
pub(super) fn report(
    baseline: Baseline,
    candidates: Vec<Candidate>,
    chosen: Option<usize>,
    unfixable: Vec<Unfixed>,
    events: &Events,
) -> HealReport {
    let Baseline { report: ScanReport { findings, skipped, lanes }, route, .. } = baseline;
    let winner = chosen.map(|index| &candidates[index]);
    let is_left =
        |&index: &usize| findings[index].severity.is_serious() && winner.is_none_or(|it| !it.closes.contains(&index));
    let unfixed: Vec<_> = ((0..findings.len()).filter(is_left))
        .map(|finding| {
            let known = unfixable.iter().find(|unfixed| unfixed.finding == finding).cloned();
            known.unwrap_or_else(|| Unfixed { finding, reason: why_left(&findings[finding], winner, &candidates) })
        })
        .collect();

    let status = match winner.map(Candidate::verdict) {
        Some(Verdict::Accept) if unfixed.is_empty() => HealStatus::Healed,
        Some(Verdict::Accept) => HealStatus::Partial,
        Some(Verdict::Unproven) => HealStatus::Unproven,
        None if unfixed.is_empty() && candidates.is_empty() => HealStatus::Clean,
        Some(Verdict::Refuse) | None => HealStatus::Unhealed,
    };
    if !candidates.is_empty() {
        let (phase, message) = match chosen {
            Some(index) => (Phase::Finished, format!("{status}, with candidate {}", index + 1)),
            None => (Phase::Failed, "every candidate failed a gate".to_owned()),
        };
        events.emit(Event::new(Stage::Verify, phase, message).with("status", status).with("chosen", chosen));
    }
    HealReport { status, route, findings, candidates, chosen, unfixed, skipped, lanes }
}

fn why_left(finding: &Finding, winner: Option<&Candidate>, candidates: &[Candidate]) -> String {
    let tried = || candidates.iter().filter(|candidate| candidate.edits.iter().any(|edit| edit.file == finding.file));
    let obstacle = tried().flat_map(|candidate| &candidate.gates).find(|gate| gate.status == GateStatus::Fail);
    match obstacle {
        _ if tried().next().is_none() => "No patch was made for it; a person must write one.".to_owned(),
        _ if winner.is_some() && finding.witness.is_none() => {
            "It was not reproduced, so no patch can be shown to close it; give a test with `--witness`.".to_owned()
        }
        Some(gate) => format!("No patch was proven to close it; one failed gate {} ({}).", gate.gate, gate.name),
        None => "No patch was proven to close it.".to_owned(),
    }
}
