//! OpenTelemetry's trace export: the fields that salve reads, under their protobuf tags and JSON names.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Trace;

const STATUS_ERROR: i32 = 2;

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Export {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceSpans {
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Span {
    #[prost(bytes = "vec", tag = "1")]
    #[serde(deserialize_with = "text_bytes")]
    trace_id: Vec<u8>,
    #[prost(fixed64, tag = "7")]
    #[serde(deserialize_with = "number")]
    start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    #[serde(deserialize_with = "number")]
    end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<Attribute>,
    #[prost(message, optional, tag = "15")]
    status: Option<Status>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    string_value: Option<String>,
    #[prost(bool, optional, tag = "2")]
    bool_value: Option<bool>,
    #[prost(double, optional, tag = "4")]
    double_value: Option<f64>,
}

fn text_bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    String::deserialize(from).map(String::into_bytes)
}

/// OTLP's JSON writes a 64-bit number as a string or as a number.
fn number<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    let value = Value::deserialize(from)?;
    Ok(value.as_u64().or(value.as_str().and_then(|text| text.parse().ok())).unwrap_or_default())
}

pub(super) fn from_json(value: Value) -> serde_json::Result<Vec<Trace>> {
    serde_json::from_value(value).map(traces)
}

pub(super) fn from_protobuf(bytes: &[u8]) -> Option<Vec<Trace>> {
    Export::decode(bytes).ok().map(traces)
}

impl Span {
    /// The first of these attributes, with JSON in a string read as JSON.
    fn get(&self, keys: &[&str]) -> Option<Value> {
        let value = keys
            .iter()
            .find_map(|key| self.attributes.iter().find(|attribute| attribute.key == *key))?
            .value
            .as_ref()?;
        let text = value.string_value.as_deref().map(|text| serde_json::from_str(text).unwrap_or_else(|_| text.into()));
        text.or(value.bool_value.map(Value::from)).or(value.double_value.map(Value::from))
    }

    fn text(&self, keys: &[&str]) -> Option<String> {
        self.get(keys)?.as_str().map(str::to_owned)
    }
}

/// One record for each trace with a span that names an agent; its other spans give the tools and files.
fn traces(export: Export) -> Vec<Trace> {
    let mut grouped: BTreeMap<Vec<u8>, Vec<Span>> = BTreeMap::new();
    for span in
        export.resource_spans.into_iter().flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans)
    {
        grouped.entry(span.trace_id.clone()).or_default().push(span);
    }
    let record = |spans: &Vec<Span>| {
        let named = spans.iter().filter_map(|span| Some((span, span.text(&["gen_ai.agent.name", "agent.name"])?)));
        let (top, agent) = named.min_by_key(|(span, _)| span.start_time_unix_nano)?;
        let failure = top.status.as_ref().filter(|status| status.code == STATUS_ERROR);
        let trace = Trace {
            agent,
            input: top.get(&["gen_ai.input.messages", "input.value"]).unwrap_or_default(),
            output: top.get(&["gen_ai.output.messages", "output.value"]).unwrap_or_default(),
            tools: spans.iter().filter_map(|span| span.get(&["gen_ai.tool.name", "tool.name"])).collect(),
            files: spans.iter().filter_map(|span| span.text(&["code.file.path", "code.filepath"])).collect(),
            latency: Some(top.end_time_unix_nano.saturating_sub(top.start_time_unix_nano) as f64 / 1e6),
            confidence: top.get(&["salve.confidence"]).and_then(|value| value.as_f64()),
            error: failure
                .map(|status| if status.message.is_empty() { "error".to_owned() } else { status.message.clone() }),
            feedback: top.get(&["salve.feedback"]).unwrap_or_default(),
        };
        Some((top.start_time_unix_nano, trace))
    };
    let mut records: Vec<(u64, Trace)> = grouped.values().filter_map(record).collect();
    records.sort_by_key(|(start, _)| *start);
    records.into_iter().map(|(_, trace)| trace).collect()
}
