//! Odd input gives an answer or an error, and never a panic.

use proptest::{prelude::*, test_runner::RngSeed};
use salve_app::{Job, heal, traces};
use salve_core::Events;
use serde_json::{Value, json};

use crate::document;

fn schema() -> impl Strategy<Value = Value> {
    let leaf = prop::sample::select(vec!["string", "integer", "number | in cents", "number | in dollars"])
        .prop_map(Value::from);
    let name = "(a|a_b|b|id|é\")!?";
    let nested = leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            inner.clone().prop_map(|item| json!([item])),
            prop::collection::btree_map(name, inner, 0..3).prop_map(|members| json!(members))
        ]
    });
    prop::collection::btree_map(name, nested, 0..4).prop_map(|members| json!(members))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 200, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_two_documents_leave_code_that_parses(old in schema(), new in schema(), python: bool) {
        let case = json!({"request": [old, new], "response": [old, new]});
        prop_assert_eq!(document(&case, 0).changes_to(&document(&case, 0)), []);

        let body = serde_json::to_string_pretty(&old).unwrap().replace('!', "");
        let (file, code) = match python {
            true => ("a.py", format!("r = post('/v1/charges', json={body}).json()\nprint(r['a']['b'], r.get('id'), r['b'][0]['a'])\n")),
            false => ("a.js", format!("const r = await api.post('/v1/charges', {body});\nconst {{ id, a_b }} = r;\nf(r.a?.b, r.b);\n")),
        };
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join(file), code).unwrap();
        let job = Job { specs: vec![(Some(document(&case, 0)), document(&case, 1))], ..Job::new(root.path().to_owned()) };
        let report = heal(&job, None, &Events::default()).unwrap();
        prop_assert!(report.proof.iter().all(|step| step.passed || step.name != "syntax"), "{:?}", report);
    }
}

#[test]
fn otlp_from_the_reference_encoder_is_read() {
    // One failed span of 3 ms, as Python's opentelemetry-proto serialises it.
    let bytes = alloy_primitives::hex!(
        "0a69126712650a10010101010101010101010101010101012a0372756e3940420f00000000004100093d00000000004a110a0a6167656e"
        "742e6e616d6512030a01614a1d0a1073616c76652e636f6e666964656e6365120921000000000000e03f7a081204626f6f6d1802"
    );
    let [trace] = &traces::parse(&bytes).unwrap()[..] else { panic!("one record was expected") };
    assert_eq!((trace.agent.as_str(), trace.latency, trace.confidence), ("a", Some(3.0), Some(0.5)));
    assert_eq!(trace.error.as_deref(), Some("boom"));
    assert!(traces::parse(&bytes[..40]).is_err());
}
