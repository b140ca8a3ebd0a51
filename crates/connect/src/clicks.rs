//! Presses of the approve and reject buttons in Slack and Discord.

use alloy_primitives::hex;
use ed25519_dalek::{Signature, VerifyingKey};
use reqwest::header::HeaderMap;
use secrecy::SecretString;
use serde_json::Value;
use sha2::Sha256;
use strum::{Display, EnumString};

use crate::signing::{header, hmac_hex, is_fresh, same};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Decision {
    Approve,
    Reject,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interaction {
    /// Discord checks the endpoint with these.
    Ping,
    Click {
        /// The chat service's id for the person.
        user: String,
        decision: Decision,
        pull_request: String,
        /// Where Slack takes the answer.
        response_url: Option<String>,
    },
    Other,
}

/// What a button carries, and gives back when it is pressed.
pub(crate) fn button_id(decision: Decision, pull_request: &str) -> String {
    format!("{decision}:{pull_request}")
}

fn click(user: &Value, button: &Value, response_url: &Value) -> Option<Interaction> {
    let (decision, pull_request) = button.as_str()?.split_once(':')?;
    Some(Interaction::Click {
        user: user["id"].as_str()?.to_owned(),
        decision: decision.parse().ok()?,
        pull_request: pull_request.to_owned(),
        response_url: response_url.as_str().map(str::to_owned),
    })
}

/// `None` if Slack did not sign it in the last five minutes.
pub fn from_slack(signing_secret: &SecretString, headers: &HeaderMap, body: &[u8]) -> Option<Interaction> {
    let sent = header(headers, "x-slack-request-timestamp");
    let expected = hmac_hex::<Sha256>(signing_secret, &[b"v0:", sent.as_bytes(), b":", body]);
    if !is_fresh(sent, 1) || !same(header(headers, "x-slack-signature"), &format!("v0={expected}")) {
        return None;
    }
    let payload = url::form_urlencoded::parse(body).find(|(name, _)| name == "payload");
    let payload: Value = payload.and_then(|(_, json)| serde_json::from_str(&json).ok()).unwrap_or_default();
    let pressed = click(&payload["user"], &payload["actions"][0]["action_id"], &payload["response_url"]);
    Some(pressed.filter(|_| payload["type"] == "block_actions").unwrap_or(Interaction::Other))
}

/// `None` if Discord did not sign it in the last five minutes. The key is the application's public one, in hex.
pub fn from_discord(public_key: &str, headers: &HeaderMap, body: &[u8]) -> Option<Interaction> {
    let key = VerifyingKey::from_bytes(&hex::decode_to_array(public_key).ok()?).ok()?;
    let signature = Signature::from_bytes(&hex::decode_to_array(header(headers, "x-signature-ed25519")).ok()?);
    let sent = header(headers, "x-signature-timestamp");
    key.verify_strict(&[sent.as_bytes(), body].concat(), &signature).ok().filter(|()| is_fresh(sent, 1))?;

    let payload: Value = serde_json::from_slice(body).unwrap_or_default();
    // In a server the person is under `member`; in a direct message, at the top.
    let user = payload["member"].get("user").unwrap_or(&payload["user"]);
    let read = match payload["type"].as_u64() {
        Some(1) => Some(Interaction::Ping),
        Some(3) => click(user, &payload["data"]["custom_id"], &Value::Null),
        _ => None,
    };
    Some(read.unwrap_or(Interaction::Other))
}
