//! The operations of an OpenAPI 3 or Swagger 2 document.

use std::collections::HashMap;

use rayon::prelude::*;
use serde_json::Value;

use super::{
    Change, Document, Effect, Fields, Side, compare,
    field::{Flattener, resolved},
};

pub(crate) const METHODS: [&str; 5] = ["get", "post", "put", "patch", "delete"];
pub(crate) const SIDES: [Side; 3] = [Side::Query, Side::Request, Side::Response];

#[derive(Clone, Copy)]
pub(crate) struct Operation<'a> {
    pub(crate) method: &'static str,
    pub(crate) path: &'a str,
    root: &'a Value,
    item: &'a Value,
}

pub(crate) fn operations(document: &Document) -> Vec<Operation<'_>> {
    let root = &document.0;
    let items = root["paths"].as_object().into_iter().flatten().map(|(path, item)| (path, resolved(root, item)));
    let all = items.flat_map(|(path, item)| METHODS.map(|method| Operation { method, path, root, item }));
    all.filter(|operation| operation.body().is_object()).collect()
}

/// The hosts that the document names.
pub(crate) fn hosts(document: &Document) -> Vec<String> {
    let urls = document.0["servers"].as_array().into_iter().flatten().filter_map(|server| server["url"].as_str());
    let named = urls.filter_map(|url| Some(url::Url::parse(url).ok()?.host_str()?.to_owned()));
    named.chain(document.0["host"].as_str().map(str::to_owned)).collect()
}

/// The operation that a URL's path means. An unknown part of it is given as `wildcard`. Either may have a prefix
/// that the other lacks, since a client's base address holds one.
pub(crate) fn find<'a>(
    operations: &[Operation<'a>],
    method: Option<&str>,
    path: &str,
    wildcard: char,
) -> Option<Operation<'a>> {
    let given: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    let given = &given[given.iter().take_while(|part| part.contains(wildcard)).count()..];
    let score = |operation: &Operation<'_>| {
        let declared = operation.path.split('/').filter(|part| !part.is_empty());
        let mut literal = 0;
        for (declared, given) in declared.clone().rev().zip(given.iter().rev()) {
            match declared.split_once('}') {
                Some((_, suffix)) if given.ends_with(suffix) => {}
                None if declared == given.trim_end_matches(wildcard) => literal += 1,
                _ => return None,
            }
        }
        (literal > 0).then(|| (literal, usize::MAX - declared.count().abs_diff(given.len())))
    };
    let possible = operations.iter().filter(|operation| method.is_none_or(|method| method == operation.method));
    let scored: Vec<_> = possible.filter_map(|operation| Some((score(operation)?, *operation))).collect();
    let best = scored.iter().map(|(score, _)| score).max()?;
    let mut winners = scored.iter().filter(|(score, _)| score == best).map(|(_, operation)| *operation);
    winners.next().filter(|_| winners.next().is_none())
}

impl<'a> Operation<'a> {
    fn body(&self) -> &'a Value {
        &self.item[self.method]
    }

    pub(crate) fn name(&self) -> String {
        format!("{} {}", self.method.to_uppercase(), self.path)
    }

    /// The method and the path, with the names of its parameters left out.
    fn route(&self) -> (&'static str, Vec<&'a str>) {
        (
            self.method,
            self.path.split('/').map(|part| part.split_once('}').map_or(part, |(_, suffix)| suffix)).collect(),
        )
    }

    fn parameters(&self, place: &'static str) -> impl Iterator<Item = &'a Value> {
        let (root, lists) = (self.root, [&self.item["parameters"], &self.body()["parameters"]]);
        let all =
            lists.into_iter().filter_map(Value::as_array).flatten().map(move |parameter| resolved(root, parameter));
        all.filter(move |parameter| parameter["in"] == place)
    }

    /// The schema of its request body, or of its first successful response.
    pub(crate) fn schema(&self, side: Side) -> Option<&'a Value> {
        let holder = match side {
            Side::Request => self.body().get("requestBody").or_else(|| self.parameters("body").next())?,
            Side::Response => self.body()["responses"].as_object()?.iter().find(|(code, _)| code.starts_with('2'))?.1,
            Side::Query | Side::Endpoint => return None,
        };
        let holder = resolved(self.root, holder);
        let Some(content) = holder["content"].as_object() else { return holder.get("schema") };
        content.iter().find(|(media, _)| media.contains("json")).or(content.iter().next())?.1.get("schema")
    }

    pub(crate) fn fields(&self, side: Side) -> Fields<'a> {
        let mut flattener = Flattener::new(self.root, if side == Side::Response { "writeOnly" } else { "readOnly" });
        if let Some(schema) = self.schema(side) {
            flattener.add(&mut Vec::new(), schema, true, "");
        }
        let place = match side {
            Side::Query => "query",
            Side::Request => "formData",
            Side::Response | Side::Endpoint => return flattener.fields,
        };
        for parameter in self.parameters(place) {
            let mut path = vec![parameter["name"].as_str().unwrap_or_default().to_owned()];
            let description = parameter["description"].as_str().unwrap_or_default();
            flattener.add(
                &mut path,
                parameter.get("schema").unwrap_or(parameter),
                parameter["required"] == true,
                description,
            );
        }
        flattener.fields
    }
}

pub(crate) fn changes(before: &[Operation<'_>], new: &Document) -> Vec<Change> {
    let after = operations(new);
    let by_route: HashMap<_, _> = after.iter().map(|operation| (operation.route(), *operation)).collect();
    let compared = |operation: &Operation<'_>| {
        let change = |side: Side, effect: Effect| Change { operation: operation.name(), side, effect };
        let id = operation.body().get("operationId");
        let moved = || {
            after
                .iter()
                .find(|other| id.is_some() && other.method == operation.method && other.body().get("operationId") == id)
        };
        let Some(successor) = by_route.get(&operation.route()).or_else(moved) else {
            let reason = "the operation is gone".to_owned();
            return vec![change(Side::Endpoint, Effect::Unclear { from: Vec::new(), reason })];
        };
        let effects = |side: Side| compare(operation.fields(side), &successor.fields(side), side);
        let mut changes: Vec<Change> = SIDES
            .into_iter()
            .flat_map(|side| effects(side).into_iter().map(move |effect| (side, effect)))
            .map(|(side, effect)| change(side, effect))
            .collect();
        if successor.route() != operation.route() {
            changes.push(change(Side::Endpoint, Effect::Relocated { to: successor.path.to_owned() }));
        }
        changes
    };
    before.par_iter().flat_map_iter(compared).collect()
}
