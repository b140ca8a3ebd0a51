//! What a client asks for, and the checks that it passes before anything is stored.

use std::collections::BTreeMap;

use alloy_primitives::{Address, Bytes};
use salve_heal::HealOptions;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::{PipelineError, analysis::Code};

pub const MAX_BODY_BYTES: usize = 4 << 20;
pub const MAX_FILES: usize = 1_000;
/// Of brackets, parentheses and braces in one file.
pub const MAX_NESTING: usize = 200;
const MAX_NAME_BYTES: usize = 512;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HealRequest {
    /// One Solidity file. Give this, `sources`, or both.
    pub contract_source: Option<String>,
    /// The proxy. Without it, the pipeline stops after the gates.
    #[schema(pattern = "^0x[0-9a-fA-F]{40}$")]
    pub contract_address: Option<String>,
    /// US dollars at stake. From a million on, the slow route is taken.
    #[schema(minimum = 0)]
    pub tvl_estimate: Option<f64>,
    /// A project, as path → text.
    pub sources: Option<BTreeMap<String, String>>,
    /// A person's patch, as path → new text. It is the only candidate.
    pub patched_sources: Option<BTreeMap<String, String>>,
    /// The calldata of that patch's migration, in hex, if it takes arguments.
    #[schema(value_type = Option<String>, pattern = "^0x([0-9a-fA-F]{2})+$")]
    pub migration: Option<Bytes>,
    /// The deployed contract, as `Name` or `file:Name`.
    pub contract: Option<String>,
    /// A solc version, such as `0.8.28`.
    pub compiler: Option<String>,
    /// An OpenZeppelin release, such as `4.9.6`.
    pub openzeppelin: Option<String>,
    /// Functions whose change of behaviour is intended, by name or signature.
    pub allow_change: Option<Vec<String>>,
}

/// A request that has been checked. It is all that a pipeline needs to start again from nothing.
#[derive(Clone, Debug)]
pub struct Submission {
    /// What lists call it until the contract is known.
    pub title: String,
    pub code: Code,
    pub address: Option<Address>,
    pub options: HealOptions,
}

impl Submission {
    /// Of what its sender chose, so that it stays the same when the server's own settings change.
    pub(crate) fn hash(&self) -> String {
        let HealOptions { verify, tvl_estimate, patched_sources, .. } = &self.options;
        let code = match &self.code {
            Code::Project(project) => json!(project.files),
            sources => json!(sources),
        };
        let chosen = json!([
            code,
            self.address,
            tvl_estimate,
            patched_sources,
            verify.contract,
            verify.allow_change,
            verify.migration
        ]);
        blake3::hash(chosen.to_string().as_bytes()).to_string()
    }
}

impl HealRequest {
    /// Checks it, and lays it over the server's own `options`.
    pub fn into_submission(self, mut options: HealOptions) -> Result<Submission, PipelineError> {
        let address = self.contract_address.map(|text| parse_address("contract_address", &text)).transpose()?;
        if self.tvl_estimate.is_some_and(|dollars| dollars < 0.0) {
            return Err(bad("`tvl_estimate` is in US dollars, and cannot be negative"));
        }
        let compiler = self.compiler.map(|text| parse_version("compiler", &text)).transpose()?;
        let openzeppelin = self.openzeppelin.map(|text| parse_version("openzeppelin", &text)).transpose()?;
        let allow_change = self.allow_change.unwrap_or_default();
        if self.contract.iter().chain(&allow_change).any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(bad(format!("a contract's or function's name has at most {MAX_NAME_BYTES} bytes")));
        }

        let mut sources = self.sources.unwrap_or_default();
        if let Some(text) = self.contract_source.filter(|text| !sources.values().any(|other| other == text)) {
            // A patch of the only file names that file.
            let patched = self.patched_sources.as_ref().filter(|files| sources.is_empty() && files.len() == 1);
            let path = patched.and_then(|files| files.keys().next().cloned());
            let path = path.unwrap_or_else(|| format!("{}.sol", last_contract(&text).unwrap_or("Contract")));
            if sources.insert(path.clone(), text).is_some() {
                return Err(bad(format!("`contract_source` differs from `{path}` in `sources`; give it once")));
            }
        }
        check_files("`contract_source` or `sources`", &sources)?;
        if let Some(patched) = &self.patched_sources {
            check_files("`patched_sources`", patched)?;
        }

        let guessed = || sources.values().find_map(|text| last_contract(text)).unwrap_or("Contract").to_owned();
        let title = self.contract.clone().unwrap_or_else(guessed);
        options.verify.contract = self.contract;
        options.verify.allow_change = allow_change;
        options.verify.migration = self.migration;
        options.tvl_estimate = self.tvl_estimate;
        options.patched_sources = self.patched_sources;
        Ok(Submission { title, code: Code::Sources { sources, compiler, openzeppelin }, address, options })
    }
}

/// Refuses a mixed-case address whose checksum is wrong, since that is a typing mistake.
pub fn parse_address(field: &str, text: &str) -> Result<Address, PipelineError> {
    let address = text.parse::<Address>().ok().filter(|_| text.starts_with("0x"));
    let address = address.ok_or_else(|| bad(format!("`{field}` must be 0x and 40 hex digits")))?;
    let mixed_case = text.contains(char::is_uppercase) && text[2..].contains(char::is_lowercase);
    if mixed_case && address.to_checksum(None) != text {
        return Err(bad(format!("the checksum of `{field}` is wrong; look for a mistyped digit")));
    }
    Ok(address)
}

fn parse_version(field: &str, text: &str) -> Result<Version, PipelineError> {
    let version = Version::parse(text.strip_prefix('v').unwrap_or(text)).ok().filter(|version| version.pre.is_empty());
    let version = version.ok_or_else(|| bad(format!("`{field}` must be a release of the form 1.2.3")))?;
    Ok(Version::new(version.major, version.minor, version.patch))
}

fn check_files(field: &str, files: &BTreeMap<String, String>) -> Result<(), PipelineError> {
    if files.values().all(|text| text.trim().is_empty()) {
        return Err(bad(format!("give Solidity source in {field}")));
    }
    if files.len() > MAX_FILES {
        return Err(bad(format!("{field} holds {} files; the limit is {MAX_FILES}", files.len())));
    }
    for (path, text) in files {
        if path.len() > MAX_NAME_BYTES {
            return Err(bad(format!("a path has at most {MAX_NAME_BYTES} bytes")));
        }
        if path.contains(char::is_control) || path.split(['/', '\\']).any(|part| matches!(part, "" | "." | "..")) {
            return Err(bad(format!("{path:?} is not a plain relative path, such as `src/Vault.sol`")));
        }
        if nesting(text) > MAX_NESTING {
            return Err(bad(format!("{path} nests brackets more than {MAX_NESTING} deep, which is the limit")));
        }
    }
    Ok(())
}

/// The greatest depth of brackets, outside comments and strings.
fn nesting(text: &str) -> usize {
    let (mut depth, mut deepest) = (0_usize, 0);
    let mut bytes = text.bytes().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            b'/' if bytes.next_if_eq(&b'/').is_some() => while bytes.next_if(|next| *next != b'\n').is_some() {},
            b'/' if bytes.next_if_eq(&b'*').is_some() => {
                while bytes.next().is_some_and(|next| next != b'*' || bytes.next_if_eq(&b'/').is_none()) {}
            }
            b'"' | b'\'' => {
                while let Some(next) = bytes.next().filter(|next| *next != byte && *next != b'\n') {
                    if next == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// A label only: nothing is parsed in the process that holds the key.
fn last_contract(text: &str) -> Option<&str> {
    text.lines().rev().find_map(|line| {
        let rest = line.trim_start().strip_prefix("contract ")?.trim_start();
        let name = rest.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next()?;
        (1..=100).contains(&name.len()).then_some(name)
    })
}

fn bad(message: impl Into<String>) -> PipelineError {
    PipelineError::BadRequest(message.into())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn check(request: Value) -> Result<Submission, String> {
        let request: HealRequest = serde_json::from_value(request).map_err(|error| error.to_string())?;
        request.into_submission(HealOptions::default()).map_err(|error| error.to_string())
    }

    fn paths(request: Value) -> Vec<String> {
        check(request).unwrap().code.into_sources().into_keys().collect()
    }

    #[test]
    fn a_single_source_is_named_after_its_contract_or_its_patch() {
        let source = "contract Base {}\r\ncontract Bank is Base {}\r\n";
        assert_eq!(paths(json!({"contract_source": source})), ["Bank.sol"]);
        assert_eq!(paths(json!({"contract_source": source, "patched_sources": {"a/B.sol": "x"}})), ["a/B.sol"]);
        assert_eq!(paths(json!({"contract_source": source, "sources": {"src/B.sol": source}})), ["src/B.sol"]);
    }

    #[test]
    fn each_mistake_is_named() {
        let mistyped = "0x5FbDB2315678afecb367f032d93F642f64180aa4";
        for (request, cause) in [
            (json!({}), "give Solidity source"),
            (json!({"contract_source": "x", "rpc_url": "elsewhere"}), "unknown field `rpc_url`"),
            (json!({"contract_source": "x", "contract_address": "0x12"}), "40 hex digits"),
            (json!({"contract_source": "x", "contract_address": mistyped}), "checksum"),
            (json!({"contract_source": "x", "tvl_estimate": -1}), "negative"),
            (json!({"contract_source": "x", "compiler": "latest"}), "form 1.2.3"),
            (json!({"sources": {"../A.sol": "x"}}), "relative path"),
            (json!({"sources": {"/A.sol": "x"}}), "relative path"),
            (json!({"contract_source": "(".repeat(MAX_NESTING + 1)}), "nests brackets"),
        ] {
            let error = check(request.clone()).unwrap_err();
            assert!(error.contains(cause), "{request}: {error}");
        }
    }

    #[test]
    fn brackets_in_comments_and_strings_do_not_nest() {
        assert_eq!(nesting("f(/* (( **/ \"(\\\"(\", '[') // (((\n{ a[1] }"), 2);
    }
}
