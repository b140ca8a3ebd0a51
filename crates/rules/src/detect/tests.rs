//! Every rule against its fixture, the facts that fixes rely on, and the generated pages.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use salve_core::Severity;
use salve_solidity::{model::Model, project::Project};

use super::{Detection, Facts, detect, rules};
use crate::analysis::{ContractAnalysis, Gate};

const OPENZEPPELIN: &str = "5.7.0";

fn crate_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(sources: impl IntoIterator<Item = (String, String)>) -> Model {
    let model = Model::read(&Project::from_sources(sources.into_iter().collect(), Some(OPENZEPPELIN)).unwrap());
    assert_eq!(model.skipped, []);
    model
}

static FIXTURES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let paths = std::fs::read_dir(crate_dir().join("fixtures")).unwrap().map(|entry| entry.unwrap().path());
    let named = |path: PathBuf| {
        (path.file_name().unwrap().to_string_lossy().into_owned(), std::fs::read_to_string(path).unwrap())
    };
    paths.map(named).collect()
});

static SCANNED: LazyLock<(Model, Vec<Detection>)> = LazyLock::new(|| {
    let model = read(FIXTURES.clone());
    let detections = detect(&model);
    (model, detections)
});

/// `file:line rule`, with the grade after the rule if it is below medium.
fn marks_of(detections: &[Detection]) -> BTreeSet<String> {
    let marks = detections.iter().map(|detection| &detection.finding).map(|it| {
        let grade = if it.severity.is_serious() { String::new() } else { format!(":{}", it.severity) };
        format!("{}:{} {}{grade}", it.file, it.line, it.rule)
    });
    marks.collect()
}

fn found(contract: &str, rule: &str) -> &'static Detection {
    let (model, detections) = &*SCANNED;
    detections.iter().find(|it| model[it.contract].name == contract && it.finding.rule == rule).unwrap()
}

#[test]
fn fixtures_are_reported_on_their_marked_lines_and_nowhere_else() {
    let mut marked = BTreeSet::new();
    for (file, text) in FIXTURES.iter() {
        for (index, line) in text.lines().enumerate() {
            let marks = line.split_once("//~").map_or("", |it| it.1).split_whitespace();
            marked.extend(marks.map(|mark| format!("{file}:{} {mark}", index + 1)));
        }
    }
    let reported = marks_of(&SCANNED.1);
    let missed: Vec<_> = marked.difference(&reported).collect();
    let unmarked: Vec<_> = reported.difference(&marked).collect();
    assert!(missed.is_empty() && unmarked.is_empty(), "missed: {missed:#?}\nunmarked: {unmarked:#?}");
}

#[test]
fn every_rule_has_an_example_and_its_own_id() {
    let mut ids = BTreeSet::new();
    for rule in rules() {
        assert!(ids.insert(rule.id), "{} is declared twice", rule.id);
        assert!(rule.example().contains("// reported here"), "{} has no marked line in its fixture", rule.id);
    }
}

#[test]
fn layout_and_comments_change_nothing() {
    let odd = |text: &str| {
        format!("\u{feff}{}", text.replace("    ", "\t").replace("//~", "// → safe,").replace('\n', "\r\n"))
    };
    let model = read(FIXTURES.iter().map(|(file, text)| (file.clone(), odd(text))));
    assert_eq!(marks_of(&detect(&model)), marks_of(&SCANNED.1));
}

#[test]
fn openzeppelin_raises_no_high_alarm() {
    let root = salve_exec::tools::openzeppelin(OPENZEPPELIN).unwrap().join("@openzeppelin/contracts");
    let mut folders = vec![root.clone()];
    let mut sources = Vec::new();
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "sol") {
                let name = path.strip_prefix(&root).unwrap().to_string_lossy().into_owned();
                sources.push((format!("src/{name}"), std::fs::read_to_string(path).unwrap()));
            }
        }
    }
    assert!(sources.len() > 200);
    let mut alarms = detect(&read(sources));
    alarms.retain(|it| it.finding.severity.is_serious());
    assert!(
        alarms.len() <= 7 && alarms.iter().all(|it| it.finding.severity < Severity::High),
        "{:#?}",
        marks_of(&alarms)
    );
}

#[test]
fn a_reentrancy_names_its_late_write_its_other_door_and_its_lock() {
    let model = &SCANNED.0;
    let Facts::Reentrancy { late_writes, reentries, lock, broken_lock } =
        &found("Namespaced", "reentrancy-late-write").facts
    else {
        panic!("wrong facts");
    };
    assert_eq!(model.text(late_writes[0].statement), "ledger.credit[msg.sender] = 0;");
    assert_eq!(reentries.iter().map(|&it| model[it].name.as_str()).collect::<Vec<_>>(), ["give"]);
    assert_eq!(model.text(lock.unwrap().protection.span()), "once");
    assert_eq!(*broken_lock, None);
}

#[test]
fn a_lock_that_does_not_work_is_named() {
    let facts = &found("LocksThatDoNotWork", "reentrancy-late-write").facts;
    let Facts::Reentrancy { lock: None, broken_lock: Some(modifier), .. } = facts else { panic!("{facts:?}") };
    assert_eq!(SCANNED.0[*modifier].name, "releasedEarly");
}

#[test]
fn the_intended_guard_is_that_of_the_sibling_which_does_the_same() {
    let facts = &found("Points", "missing-guard").facts;
    let Facts::MissingGuard { intended, certain: true } = facts else { panic!("{facts:?}") };
    assert_eq!(SCANNED.0.text(intended[0].protection.span()), "onlyRole(MINTER)");
}

#[test]
fn no_guard_is_certain_while_a_role_lies_unused() {
    for contract in ["IdleRole", "Succession"] {
        let facts = &found(contract, "missing-guard").facts;
        assert!(matches!(facts, Facts::MissingGuard { certain: false, .. }), "{contract}: {facts:?}");
    }
}

#[test]
fn gates_follow_from_what_checks_do() {
    let model = &SCANNED.0;
    let analysis = ContractAnalysis::new(model, model.contract("access-control.sol", "Points").unwrap().id);
    let gate = |name: &str| analysis.entries.iter().find(|entry| entry.function.name == name).unwrap().gate;
    assert_eq!(["buy", "transfer", "claim", "mint"].map(gate), [Gate::Open, Gate::Holder, Gate::Proof, Gate::Role]);
}

#[test]
fn a_guard_from_a_missing_import_is_not_taken_for_absent() {
    let source = "pragma solidity ^0.8.0; import './Gone.sol';
        contract A is Gone { function drain(address payable to, uint x) external onlyOwner { to.transfer(x); } }";
    let project = Project::from_sources([("A.sol".to_owned(), source.to_owned())].into(), None).unwrap();
    assert_eq!(marks_of(&detect(&Model::read(&project))), BTreeSet::new());
}

fn pages() -> BTreeMap<String, String> {
    let mut index = "# Rules\n\n`salve explain RULE` prints a rule's page. These pages are generated: see \
        [Adding a rule](../adding-a-rule.md).\n\n| Class | Rule | Lane | Usually | Finds |\n|---|---|---|---|---|\n"
        .to_owned();
    for rule in rules() {
        let super::Rule { id, class, lane, severity, summary, .. } = rule;
        writeln!(index, "| {class} | [{id}]({id}.md) | {lane} | {severity} | {summary} |").unwrap();
    }
    rules().map(|rule| (format!("{}.md", rule.id), rule.page())).chain([("README.md".to_owned(), index)]).collect()
}

#[test]
fn rule_pages_are_fresh() {
    let folder = crate_dir().join("../../docs/rules");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::remove_dir_all(&folder).ok();
        std::fs::create_dir_all(&folder).unwrap();
        pages().iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
    }
    let written = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap());
    let written: BTreeMap<_, _> = written
        .map(|it| (it.file_name().into_string().unwrap(), std::fs::read_to_string(it.path()).unwrap()))
        .collect();
    assert!(written == pages(), "docs/rules is stale: run `UPDATE_DOCS=1 cargo test -p salve-rules rule_pages`");
}
