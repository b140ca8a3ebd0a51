//! Rewards, partitions, health and the file that holds them.

use std::{fs, path::Path, thread};

use jiff::{SignedDuration, Timestamp};
use salve_core::{Candidate, Class, Counterexample, Gate, Origin};
use salve_kb::{ALIKE, Embedding, Entry, Kb, KbError, KbSettings, Lesson, Outcome, Partition};
use serde_json::json;

const DIFF: &str = "@@ -1 +1,2 @@\n+while (queue.length > 0) queue.pop();\n";

fn open(folder: &Path) -> Kb {
    Kb::open(&KbSettings { data_dir: Some(folder.to_owned()), ..KbSettings::default() }).unwrap()
}

fn teach(kb: &Kb, origin: Origin, outcome: Outcome) {
    let example = Counterexample { new: "reverts".into(), ..Counterexample::default() };
    let failed = Gate { counterexample: Some(example), ..Gate::fail(5, "differs") };
    let candidate = Candidate {
        origin,
        strategies: vec!["a".into()],
        summary: String::new(),
        round: 1,
        edits: Vec::new(),
        diff: DIFF.into(),
        closes: Vec::new(),
        migration: None,
        gates: Vec::from_iter((outcome == Outcome::Refused).then_some(failed)),
        measurements: Default::default(),
    };
    kb.record(&Lesson { outcome, candidate: &candidate, class: Class::Logic }).unwrap();
}

#[test]
fn outcomes_promote_and_demote_a_fix() {
    let kb = Kb::default();
    let steps = [
        (Outcome::CleanWatch, Partition::ExperimentalFixes),
        (Outcome::CleanWatch, Partition::KnownFixes),
        (Outcome::Refused, Partition::ExperimentalFixes),
        (Outcome::RolledBack, Partition::BadFixes),
    ];
    let mut before = 0.0;
    for (outcome, partition) in steps {
        teach(&kb, Origin::Known, outcome);
        let reward = kb.rewards().unwrap()["a"];
        assert_eq!(reward > before, outcome == Outcome::CleanWatch);
        assert_eq!(kb.export().unwrap().entries.iter().map(|it| it.partition).collect::<Vec<_>>(), [partition]);
        before = reward;
    }
    let found = kb.search(Partition::BadFixes, &[Embedding::of_edit(DIFF)], ALIKE).unwrap();
    assert_eq!(found[0][0].entry.counterexample.as_ref().unwrap().new, "reverts");

    let copy: Kb = serde_json::from_value(json!(kb)).unwrap();
    assert_eq!(copy.export().unwrap(), kb.export().unwrap());
    let search = move |partition, queries: &[Embedding], least| {
        copy.search(partition, queries, least).map_err(|it| it.to_string())
    };
    let relayed = Kb::relayed(kb.rewards().unwrap(), search).unwrap();
    assert_eq!(relayed.search(Partition::BadFixes, &[Embedding::of_edit(DIFF)], ALIKE).unwrap(), found);
    assert_eq!(relayed.rewards().unwrap(), kb.rewards().unwrap());
}

#[test]
fn neither_reading_nor_a_submitted_patch_writes_anything() {
    let folder = tempfile::tempdir().unwrap();
    let kb = open(&folder.path().join("absent"));
    teach(&kb, Origin::Submitted, Outcome::Refused);
    kb.search(Partition::Bugs, &[Embedding::default()], 0.0).unwrap();
    let health = kb.health().unwrap();
    assert!(health.partitions.len() == 4 && health.partitions.values().all(|&size| size > 0));
    assert_eq!((health.stale, health.conflicts), (vec![], vec![]));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn many_writers_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let reader = open(folder.path());
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| teach(&open(folder.path()), Origin::Known, Outcome::Refused));
            scope.spawn(|| open(folder.path()).health().unwrap());
        }
    });
    assert!((reader.rewards().unwrap()["a"] - (0.9f64.powi(12) - 1.0)).abs() < 1e-9);
}

#[test]
fn health_lists_stale_entries_until_they_match_and_conflicts() {
    let kb = Kb::default();
    let long_ago = Some(Timestamp::now() - SignedDuration::from_hours(24 * 91));
    let edit = Embedding::of_edit(DIFF);
    kb.add(Entry { last_used: long_ago, ..Entry::new(Partition::BadFixes, Class::Logic, "old", edit.clone()) })
        .unwrap();
    kb.add(Entry::new(Partition::KnownFixes, Class::DenialOfService, "twin", edit.clone())).unwrap();
    let health = kb.health().unwrap();
    assert_eq!(health.stale.iter().map(|it| (it.title.as_str(), it.days_unused)).collect::<Vec<_>>(), [("old", 91)]);
    assert!(matches!(&health.conflicts[..], [only] if only.good.starts_with("twin") && only.bad.starts_with("old")));

    kb.search(Partition::BadFixes, &[edit], ALIKE).unwrap();
    assert_eq!(kb.health().unwrap().stale, []);
}

#[test]
fn a_newer_or_damaged_file_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("knowledge.sqlite");
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(open(folder.path()).rewards(), Err(KbError::Newer { found: 99, .. })));

    let garbage = "not a database ".repeat(20);
    fs::write(&file, &garbage).unwrap();
    let entry = Entry::new(Partition::BadFixes, Class::Logic, "any", Embedding::of_edit(DIFF));
    assert!(matches!(open(folder.path()).add(entry), Err(KbError::Store { .. })));
    assert_eq!(fs::read_to_string(&file).unwrap(), garbage);
}
