use std::fs;

use salve_core::{Event, Phase, Stage};
use salve_heal::HealOptions;

use super::{parts::*, *};
use crate::{HealRequest, RecordedEvent, Status, Submitter};

fn admit(store: &Store, source: &str, idempotency_key: Option<&str>, limit: u32) -> Admission {
    let request = HealRequest { contract_source: Some(source.into()), ..HealRequest::default() };
    let submission = request.into_submission(HealOptions::default()).unwrap();
    store.admit(&submission, None, &Submitter { name: "test", idempotency_key }, limit).unwrap()
}

fn started(store: &Store, source: &str) -> String {
    let Admission::New(id) = admit(store, source, None, 10) else { panic!("not admitted") };
    id
}

fn event(message: &str) -> Event {
    Event::new(Stage::Detect, Phase::Progress, message)
}

fn status_after(store: &Store, id: &str, work: impl FnOnce(&mut Change<'_>) -> Result<(), StoreError>) -> Status {
    store.change(id, Durability::Buffered, work).unwrap();
    store.summary(id).unwrap().unwrap().status
}

#[test]
fn a_key_repeats_its_pipeline_even_when_the_queue_is_full() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let Admission::New(id) = admit(&store, "contract A {}", Some("k"), 1) else { panic!("not admitted") };

    assert_eq!(admit(&store, "contract A {}", Some("k"), 1), Admission::Repeated(id));
    assert_eq!(admit(&store, "contract B {}", Some("k"), 1), Admission::KeyReused);
    assert_eq!(admit(&store, "contract B {}", None, 1), Admission::Full);
}

#[test]
fn a_pause_holds_the_status_and_only_an_order_changes_an_end() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let id = started(&store, "contract A {}");

    assert_eq!(status_after(&store, &id, |change| change.pause(event(""))), Status::Paused);
    assert_eq!(status_after(&store, &id, |change| change.advance(Status::Monitoring, event(""))), Status::Paused);
    assert_eq!(status_after(&store, &id, |change| change.resume(event(""))), Status::Monitoring);
    assert_eq!(status_after(&store, &id, |change| change.overrule(Status::Frozen, event(""))), Status::Frozen);
    assert_eq!(status_after(&store, &id, |change| change.advance(Status::Healed, event(""))), Status::Frozen);
    assert_eq!(status_after(&store, &id, |change| change.pause(event(""))), Status::Frozen);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_follower_gets_each_event_once_while_they_are_written() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let id = started(&store, "contract A {}");
    let mut follower = store.follow(&id, 3);
    let (writer, pipeline) = (store.clone(), id.clone());
    let writing = std::thread::spawn(move || {
        (1..600).for_each(|number| writer.sink(&pipeline).emit(event(&number.to_string())));
        status_after(&writer, &pipeline, |change| change.advance(Status::Clean, event("600")));
    });

    let mut heard = Vec::new();
    while let batch @ [_, ..] = &follower.next().await.unwrap()[..] {
        heard.extend(batch.iter().map(|(_, json)| serde_json::from_str::<RecordedEvent>(json).unwrap().event.message));
    }
    writing.join().unwrap();
    assert_eq!(heard, (4..=600).map(|number| number.to_string()).collect::<Vec<_>>());

    let first = store.feed(0).await.unwrap();
    let second = store.feed(first.last().unwrap().cursor).await.unwrap();
    assert_eq!(second[0].event.id as usize, first.len() + 1);
}

#[test]
fn deleting_leaves_no_source_on_disk_and_the_audit_log_whole() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let secret = "an_unreleased_idea";
    let id = started(&store, &format!("contract A {{ uint {secret}; }}"));
    status_after(&store, &id, |change| change.advance(Status::Failed, event(secret)));
    let is_on_disk = || {
        let mut files = fs::read_dir(folder.path()).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
        files.any(|bytes| String::from_utf8_lossy(&bytes).contains(secret))
    };
    assert!(is_on_disk());

    store.delete(&id, "test").unwrap();

    assert!(!is_on_disk());
    let actions: Vec<String> = store.audit_log(i64::MAX, 10).unwrap().into_iter().map(|entry| entry.action).collect();
    assert_eq!(actions, ["delete", "status", "submit"]);
    for statement in ["DELETE FROM audit", "UPDATE audit SET actor = 'someone else'"] {
        let refusal = store.write(Durability::Buffered, |db| Ok(db.execute(statement, ())?)).unwrap_err();
        assert!(refusal.to_string().contains("append-only"), "{refusal}");
    }
}

#[test]
fn a_folder_in_use_and_a_newer_schema_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    assert!(matches!(Store::open(folder.path()), Err(StoreError::InUse(_))));

    store.write(Durability::Synced, |db| Ok(db.pragma_update(None, "user_version", 999)?)).unwrap();
    drop(store);
    assert!(matches!(Store::open(folder.path()), Err(StoreError::Newer { found: 999, .. })));
}

/// The fixture is a real run of the first release. Never regenerate it: add a migration instead.
#[test]
fn a_released_store_still_opens_with_all_that_a_resume_needs() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/schema-2.db"), folder.path().join(FILE)).unwrap();
    let store = Store::open(folder.path()).unwrap();

    let (_, summary) = store.list(Some(Status::RolledBack), i64::MAX, 1).unwrap().remove(0);
    let id = &summary.pipeline_id;
    let pipeline = store.pipeline(id).unwrap().unwrap();
    assert!(pipeline.sources["VulnerableVault.sol"].contains("function withdraw()"));
    assert!(pipeline.report.unwrap().chosen.is_some());
    assert!(pipeline.watch.unwrap().samples.len() >= 100);
    assert_eq!(pipeline.recoveries[0].result.implementation, pipeline.upgrade.unwrap().previous);
    assert!(store.get(id, PLAN).unwrap().is_some() && store.get(id, OPTIONS).unwrap().is_some());
}
