//! Embeddings follow structure and ignore names.

use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};
use salve_core::Class;
use salve_kb::{ALIKE, Embedding, Kb, Partition};
use salve_solidity::{model::Model, project::Project};

fn function(body: &str) -> Embedding {
    let source = format!(
        "pragma solidity ^0.8.20; contract C {{ mapping(address => uint) held; function f() external {{ {body} }} }}"
    );
    let model = Model::read(&Project::from_sources(BTreeMap::from([("C.sol".into(), source)]), None).unwrap());
    Embedding::of_function(&model, model.functions()[0].id)
}

#[test]
fn a_known_bug_is_found_under_other_names_and_its_fix_is_not() {
    let (read, clear) = ("uint x = held[msg.sender]; require(x > 0, 'none');", "held[msg.sender] = 0;");
    let pay = "(bool ok,) = payable(msg.sender).call{value: x}(''); require(ok);";
    let queries = [function(&format!("{read} {pay} {clear}")), function(&format!("{read} {clear} {pay}"))];
    let found = Kb::default().search(Partition::Bugs, &queries, 0.95).unwrap();
    assert_eq!(found[0][0].entry.class, Class::Reentrancy);
    assert_eq!(found[1], []);
}

#[test]
fn an_edit_is_known_by_its_shape_and_direction() {
    let moved = |first: &str, last: &str, name: &str| {
        Embedding::of_edit(&format!(
            "@@ -1 +1 @@\n{first}{name}[who] = 0; // why\r\n who.call(\"\");\n{last}{name}[who]=0;\n"
        ))
    };
    assert_eq!(moved("+", "-", "owed"), moved("+", "-", "größe"));
    assert!(moved("+", "-", "owed").similarity(&moved("-", "+", "owed")) < ALIKE);
    assert!(Embedding::of_edit("--- a/A.sol\n+++ b/A.sol\n@@ -1 +1 @@\n+// reviewed\n").is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_has_an_embedding_that_survives_json(diff in "([-+ ]?\\PC{0,30}\n){0,6}") {
        let embedding = Embedding::of_edit(&diff);
        prop_assert_eq!(&serde_json::from_value::<Embedding>(serde_json::json!(embedding)).unwrap(), &embedding);
        prop_assert!(embedding.is_empty() || (embedding.similarity(&embedding) - 1.0).abs() < 1e-6);
    }
}
