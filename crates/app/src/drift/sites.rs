//! The calls that reach a vendor's operations, through any HTTP client or a team's wrapper of one.

use super::Outcome;
use crate::{
    code::{Call, Codebase, HOLE, Syntax},
    spec::{
        Side,
        openapi::{self, METHODS, Operation},
    },
};

const QUERY_OPTIONS: [&str; 5] = ["params", "query", "searchParams", "qs", "fields"];
const BODY_OPTIONS: [&str; 7] = ["json", "data", "body", "form", "content", "payload", "fields"];
const OTHER_OPTIONS: [&str; 5] = ["method", "headers", "url", "signal", "timeout"];

pub(super) struct Site<'a> {
    pub(super) call: Call<'a>,
    pub(super) operation: Operation<'a>,
    /// The string literals that its URL is made of.
    pub(super) literals: Vec<Syntax<'a>>,
    query: Option<Syntax<'a>>,
    body: Option<Syntax<'a>>,
}

/// In the files that `wanted` takes.
pub(super) fn find<'a>(
    code: &'a Codebase,
    wanted: impl Fn(&str) -> bool,
    operations: &[Operation<'a>],
    hosts: &[String],
) -> Vec<Site<'a>> {
    let nodes = code.files.iter().filter(|file| wanted(&file.name)).flat_map(|file| file.root().descendants());
    nodes.filter_map(Syntax::call).filter_map(|call| site(code, call, operations, hosts)).collect()
}

fn site<'a>(code: &'a Codebase, call: Call<'a>, operations: &[Operation<'a>], hosts: &[String]) -> Option<Site<'a>> {
    let lower = call.name.to_lowercase();
    let verb =
        METHODS.into_iter().find(|verb| lower.trim_start_matches('_').starts_with(verb) || lower.ends_with(verb));
    let sends = ["fetch", "request", "urlopen", "axios", "got", "ky", "send", "call", "api", "http"];
    if verb.is_none() && !sends.iter().any(|word| lower.contains(word)) {
        return None;
    }
    let serves =
        call.arguments.iter().any(|argument| argument.is_function()) || call.whole.parent()?.is(&["decorator"]);
    if serves {
        return None;
    }

    let literal = |value: Syntax<'a>| code.values_of(value.bare()).first().map_or(value.bare(), |value| value.bare());
    let is_options = |object: &Syntax<'a>| {
        let names = object.entries().unwrap_or_default().into_iter().map(|entry| entry.name).collect::<Vec<_>>();
        let known = |name: &&str| [&QUERY_OPTIONS[..], &BODY_OPTIONS, &OTHER_OPTIONS].concat().contains(name);
        !object.is_python()
            && (names.contains(&"method") && verb.is_none() || !names.is_empty() && names.iter().all(known))
    };
    // Most calls named `get` are no requests, so nothing is followed across functions before an address is seen.
    let config = call.arguments.first().filter(|first| verb.is_none() && !first.is_python());
    let named = config.and_then(|config| literal(*config).entry_named("url")).map(|entry| entry.value);
    let addresses = call.keyword(&["url", "path"]).or(named).into_iter().chain(call.arguments.iter().copied().take(2));
    let (address, (url, literals)) =
        addresses.map(|at| (at, code.template(at))).find(|(_, (url, _))| url.contains('/') && !url.contains(' '))?;
    let objects: Vec<Syntax<'a>> =
        call.arguments.iter().map(|argument| literal(*argument)).filter(is_options).collect();
    let option = |names: &[&str]| {
        let in_objects =
            || objects.iter().flat_map(|object| names.iter().filter_map(|name| object.entry_named(name))).next();
        call.keyword(names).or_else(|| in_objects().map(|entry| entry.value))
    };

    let url = url.split(['?', '#']).next()?;
    let (host, path) = url.split_once("://").map_or(("", url), |(_, rest)| rest.split_once('/').unwrap_or((rest, "")));
    let domain = |host: &str| host.split(':').next().unwrap_or(host).rsplit('.').take(2).collect::<String>();
    let is_named = host.contains('.') && !host.contains(HOLE) && !host.starts_with("127.");
    if is_named && !hosts.is_empty() && !hosts.iter().any(|known| domain(known) == domain(host)) {
        return None;
    }

    let chained = |names: &[&str]| {
        let calls = call.whole.ancestors().take_while(|node| node.member().is_some() || node.call().is_some());
        calls.filter_map(Syntax::call).find(|next| names.contains(&next.name))?.arguments.first().copied()
    };
    let after_address = call.arguments.iter().copied().skip_while(|argument| *argument != address).nth(1);
    let positional = after_address.filter(|argument| !objects.contains(&literal(*argument)));
    let body = option(&BODY_OPTIONS).or(chained(&["send"])).or(positional);
    let stated =
        option(&["method"]).into_iter().chain(call.arguments.first().copied()).filter_map(|at| literal(at).string());
    let stated = stated.filter_map(|said| METHODS.into_iter().find(|method| said.eq_ignore_ascii_case(method))).next();
    let operation = match stated.or(verb) {
        None => openapi::find(operations, None, path, HOLE)
            .or_else(|| openapi::find(operations, Some(if body.is_some() { "post" } else { "get" }), path, HOLE))?,
        method => openapi::find(operations, method, path, HOLE)?,
    };
    let query = option(&QUERY_OPTIONS).or(chained(&["query"])).or(positional.filter(|_| operation.method == "get"));
    // A query that is encoded into the address.
    let encoded = || {
        let parts = literal(address).descendants().filter(|part| part.is(&["identifier", "call", "new_expression"]));
        parts
            .map(literal)
            .find(|part| part.call().is_some_and(|call| matches!(call.name, "urlencode" | "URLSearchParams")))
    };
    let query = query.or_else(encoded);
    Some(Site { call, operation, literals, query, body })
}

impl<'a> Site<'a> {
    /// The expression that holds its query or its body.
    pub(super) fn payload(&self, side: Side) -> Option<Syntax<'a>> {
        if side == Side::Query { self.query } else { self.body }
    }

    /// Replaces the segments in which the two paths differ.
    pub(super) fn relocate(&self, to: &str) -> Outcome {
        let (old, new): (Vec<&str>, Vec<&str>) = (self.operation.path.split('/').collect(), to.split('/').collect());
        let same = |(one, other): &(&&str, &&str)| one == other || (one.contains('{') && other.contains('{'));
        let shortest = old.len().min(new.len()) - 1;
        let head = old.iter().zip(&new).take_while(same).count().min(shortest);
        let tail = old.iter().rev().zip(new.iter().rev()).take_while(same).count().min(shortest - head);
        let middle = |parts: &[&str]| format!("/{}", parts[head..parts.len() - tail].join("/"));
        let (old, new) = (middle(&old), middle(&new));

        let own = self.literals.iter().filter(|literal| {
            literal.scope() == self.call.whole.scope() || literal.text().contains(self.operation.path)
        });
        let mut places = own.filter_map(|literal| Some((literal, literal.start() + literal.text().rfind(&old)?)));
        match places.next_back() {
            Some((literal, start)) if !new.contains('{') => Ok(vec![literal.splice(start, start + old.len(), new)]),
            _ => {
                Err("the part of the address that changed is not written at the call; where should it change?"
                    .to_owned())
            }
        }
    }
}
