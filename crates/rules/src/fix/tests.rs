//! Every patch of every fixture compiles, closes what it claims to, and reads as its snapshot does.

use std::collections::{BTreeMap, BTreeSet};

use salve_core::unified_diff;
use salve_solidity::{compile::compile_files, model::Model, project::Project};

use super::{Patch, Proposals, propose, strategy_ids};
use crate::detect::{Detection, detect};

const FILE: &str = "Fixture.sol";

macro_rules! fixtures {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("fixtures/", $name, ".sol")))),*] };
}

const FIXTURES: [(&str, &str); 7] =
    fixtures!["access", "books", "markets", "old", "reentrancy", "results", "signatures"];

struct Scanned {
    project: Project,
    found: Vec<Detection>,
    proposals: Proposals,
}

impl Scanned {
    fn new(source: &str) -> Self {
        let project = Project::from_sources(BTreeMap::from([(FILE.into(), source.into())]), None).unwrap();
        let model = Model::read(&project);
        assert_eq!(model.skipped, []);
        let mut found = detect(&model);
        found.retain(|it| it.finding.severity.is_serious() || it.finding.rule == "divide-before-multiply");
        Self { proposals: propose(&project, &model, &found), project, found }
    }

    fn patches(&self) -> Vec<Patch> {
        self.proposals.patches(&BTreeMap::new())
    }

    fn patched(&self, patch: &Patch) -> String {
        self.project.with_edits(&patch.edits).unwrap().text(FILE).unwrap().to_owned()
    }

    fn places(&self, kept: impl Fn(usize) -> bool) -> BTreeSet<String> {
        let findings = self.found.iter().enumerate().filter(|(index, _)| kept(*index)).map(|(_, it)| &it.finding);
        findings.map(|it| format!("{} in {}.{}", it.rule, it.contract, it.function)).collect()
    }
}

/// The patches that each bring in a strategy that the earlier ones lack.
fn telling(patches: Vec<Patch>) -> Vec<Patch> {
    let mut seen = BTreeSet::new();
    let is_new = |patch: &Patch| patch.strategies.iter().filter(|&id| seen.insert(id.clone())).count() > 0;
    patches.into_iter().filter(is_new).collect()
}

#[test]
fn patches_compile_and_close_their_findings() {
    let mut unused: BTreeSet<&str> = strategy_ids().collect();
    for (name, source) in FIXTURES {
        let old = Scanned::new(source);
        let patches = telling(old.patches());
        insta::assert_snapshot!(name, unified_diff(FILE, source, &old.patched(&patches[0])));
        let mut versions = BTreeMap::new();
        for (number, patch) in patches.iter().enumerate() {
            unused.retain(|id| !patch.strategies.iter().any(|used| used == id));
            let new = Scanned::new(&old.patched(patch));
            let (left, excused) = (new.places(|_| true), old.places(|index| !patch.closes.contains(&index)));
            assert!(left.is_subset(&excused), "{name}, {:?}: {:?}", patch.strategies, &left - &excused);
            assert!(new.patches().iter().all(|again| !again.changes.is_empty()), "{name}: a second patch changes more");
            versions.insert(format!("{name}{number}.sol"), old.patched(patch));
        }
        let project = Project::from_sources(versions.clone(), None).unwrap();
        let files: Vec<&str> = versions.keys().map(String::as_str).collect();
        compile_files(&project, &files).unwrap_or_else(|error| panic!("{error}"));
    }
    assert_eq!(unused, BTreeSet::new(), "these strategies have no fixture");
}

#[test]
fn line_ends_and_a_byte_order_mark_are_kept() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for (name, source) in FIXTURES {
        let (plain, odd) = (Scanned::new(source), Scanned::new(&windows(source)));
        assert_eq!(plain.patches().len(), odd.patches().len());
        for (expected, patch) in plain.patches().iter().zip(odd.patches()) {
            assert!(odd.patched(&patch) == windows(&plain.patched(expected)), "{name}: {:?}", patch.strategies);
        }
    }
}

const JAR: &str = "pragma solidity ^0.8.20;
contract Jar {
    mapping(address => uint256) held;
    function put() external payable { held[msg.sender] += msg.value; }
    function take() external {
        (bool ok,) = msg.sender.call{value: held[msg.sender]}('');
        require(ok);
        held[msg.sender] = 0;
    }
}";

#[test]
fn reentrancy_has_three_patches_and_rewards_order_them() {
    let jar = Scanned::new(JAR);
    let order = |rewards: &[(&str, f64)]| -> Vec<String> {
        let rewards = rewards.iter().map(|&(id, reward)| (format!("reentrancy/{id}"), reward)).collect();
        jar.proposals
            .patches(&rewards)
            .iter()
            .map(|patch| patch.strategies.concat().replace("reentrancy/", ""))
            .collect()
    };
    assert_eq!(order(&[]), ["effects-first", "new-lock", "lock-during-call"]);
    assert_eq!(
        order(&[("effects-first", -0.1), ("lock-during-call", 0.2)]),
        ["lock-during-call", "new-lock", "effects-first"]
    );
}

#[test]
fn a_role_is_never_guessed() {
    let two_roles = Scanned::new(
        "pragma solidity ^0.8.20;
        contract Desk {
            address left; address right; uint256 a; uint256 b;
            constructor(address l, address r) { left = l; right = r; }
            receive() external payable {}
            function setA(uint256 x) external { require(msg.sender == left); a = x; }
            function setB(uint256 x) external { require(msg.sender == right); b = x; }
            function sweep(address payable to) external { to.transfer(address(this).balance); }
        }",
    );
    assert_eq!(two_roles.patches(), []);
    let reason = &two_roles.proposals.unfixed()[0].reason;
    assert!(reason.contains("== left") && reason.contains("== right"), "{reason}");
}

#[test]
fn the_manual_lists_every_strategy() {
    let page = include_str!("../../../../docs/fixes.md");
    assert_eq!(strategy_ids().filter(|id| !page.contains(&format!("`{id}`"))).collect::<Vec<_>>(), [""; 0]);
}
