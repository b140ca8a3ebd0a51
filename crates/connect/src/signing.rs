//! The checks that senders' signatures share.

use alloy_primitives::hex;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use jiff::Timestamp;
use reqwest::header::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

/// How old a signed timestamp may be, in seconds.
const FRESH_FOR: u64 = 300;

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(crate) fn hmac_hex<D: EagerHash>(secret: &SecretString, parts: &[&[u8]]) -> String {
    let mac = Hmac::<D>::new_from_slice(secret.expose_secret().as_bytes()).expect("HMAC takes a key of any length");
    hex::encode(parts.iter().fold(mac, Mac::chain_update).finalize().into_bytes())
}

pub(crate) fn same(given: &str, expected: &str) -> bool {
    given.as_bytes().ct_eq(expected.as_bytes()).into()
}

pub(crate) fn is_fresh(timestamp: &str, units_per_second: i64) -> bool {
    let now = Timestamp::now().as_second();
    timestamp.parse::<i64>().is_ok_and(|sent| (sent / units_per_second).abs_diff(now) <= FRESH_FOR)
}
