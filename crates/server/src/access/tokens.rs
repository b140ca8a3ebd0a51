//! Bearer tokens. Only their hashes are kept.

use alloy_primitives::{B256, hex};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Caller, GitHubSignIn, Scope};

/// One entry of `[server.tokens]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenSettings {
    pub sha256: B256,
    pub scope: Scope,
}

impl TokenSettings {
    pub fn of(token: &str, scope: Scope) -> Self {
        Self { sha256: sha256(token), scope }
    }
}

pub struct Credentials {
    /// By the name that the audit log shows.
    pub tokens: Vec<(String, TokenSettings)>,
    pub github: Option<GitHubSignIn>,
}

impl Credentials {
    pub(super) fn bearer(&self, authorization: &str) -> Option<Caller> {
        let (scheme, token) = authorization.split_once(' ')?;
        let hash = scheme.eq_ignore_ascii_case("bearer").then(|| sha256(token.trim()))?;
        let (name, settings) = self.tokens.iter().find(|(_, known)| known.sha256[..].ct_eq(&hash[..]).into())?;
        Some(Caller { name: name.clone(), scope: settings.scope })
    }
}

/// 256 random bits, in hex.
pub fn new_secret() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

pub(super) fn sha256(text: &str) -> B256 {
    B256::from_slice(&Sha256::digest(text))
}
