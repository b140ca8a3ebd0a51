//! The batch file of Safe's Transaction Builder.

use alloy_primitives::{Address, keccak256};
use serde_json::{Value, json};

use crate::Call;

pub(super) fn build(chain_id: u64, created_at_ms: i64, safe: Address, name: &str, calls: &[Call]) -> Value {
    let transaction =
        |call: &Call| json!({ "to": call.to.to_string(), "value": call.value.to_string(), "data": call.data });
    // The checksum is taken with the name null, so that a batch can be renamed.
    let mut file = json!({
        "version": "1.0",
        "chainId": chain_id.to_string(),
        "createdAt": created_at_ms,
        "meta": { "name": null, "description": "Prepared by salve", "createdFromSafeAddress": safe.to_string() },
        "transactions": calls.iter().map(transaction).collect::<Vec<_>>(),
    });
    file["meta"]["checksum"] = json!(keccak256(canonical(&file)));
    file["meta"]["name"] = json!(name);
    file
}

/// The Transaction Builder's own serialisation.
fn canonical(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let mut keys: Vec<&String> = fields.keys().collect();
            keys.sort_unstable();
            let values: String = keys.iter().map(|key| canonical(&fields[*key]) + ",").collect();
            format!("{{{}{values}}}", json!(keys))
        }
        scalar => scalar.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_serialised_as_the_transaction_builder_does() {
        assert_eq!(canonical(&json!({"b": 1, "a": "x"})), r#"{["a","b"]"x",1,}"#);
        assert_eq!(canonical(&json!([{"k": null}, 2])), r#"[{["k"]null,},2]"#);
    }
}
