//! Dual approval: two configured approvers sign one message, which is good once.

mod message;

use alloy_primitives::{Address, B256, Signature};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

pub use self::message::{Action, Message, Subject};
use crate::{Chain, ChainError, Result, journal::Request};

const NEEDED: usize = 2;

/// A request for approval, and who has signed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    pub action: Action,
    #[schema(value_type = String)]
    pub digest: B256,
    #[schema(value_type = Object)]
    pub typed_data: Value,
    /// Approvers' names.
    pub signed_by: Vec<String>,
    /// Unix time.
    pub expires: u64,
    #[schema(value_type = Object)]
    pub message: Message,
}

impl Approval {
    pub fn is_complete(&self) -> bool {
        self.signed_by.len() >= NEEDED
    }
}

impl From<Message> for Approval {
    fn from(message: Message) -> Self {
        Self {
            action: message.subject.action,
            digest: message.digest(),
            typed_data: message.typed_data(),
            signed_by: Vec::new(),
            expires: message.expiry,
            message,
        }
    }
}

impl Message {
    /// Who made a signature of this message.
    pub fn signer(&self, signature: &str) -> Result<Address> {
        let signer =
            signature.trim().parse::<Signature>().and_then(|it| it.recover_address_from_prehash(&self.digest()));
        signer.map_err(|_| ChainError::Approval("a signature is 65 bytes in hex, as `salve approve` makes it".into()))
    }
}

impl Chain {
    /// The open request for `subject`. It stays the same until it is spent or expires.
    pub fn approval(&self, subject: &Subject) -> Result<Approval> {
        let lifetime = i64::from(self.config.approvals.expiry_minutes) * 60;
        let Request { nonce, expiry, signatures } =
            self.journal.request(subject.id(), Timestamp::now().as_second(), lifetime)?;
        let (subject, chain_id, instance) = (subject.clone(), self.network.chain_id, self.journal.instance);
        let message = Message { subject, chain_id, instance, nonce, expiry };
        // Checked afresh each time, so that an approver who was removed no longer counts.
        let mut signed_by: Vec<String> = Vec::new();
        for (_, name) in signatures.iter().filter_map(|signature| self.identify_approver(&message, signature).ok()) {
            if !signed_by.contains(&name) {
                signed_by.push(name);
            }
        }
        Ok(Approval { signed_by, ..message.into() })
    }

    /// The name of the approver who signed the open request for `subject`. Nothing is stored.
    pub fn approver_of(&self, subject: &Subject, signature: &str) -> Result<String> {
        Ok(self.identify_approver(&self.approval(subject)?.message, signature)?.1)
    }

    pub fn add_signature(&self, subject: &Subject, signature: &str) -> Result<Approval> {
        let message = self.approval(subject)?.message;
        let (signer, _) = self.identify_approver(&message, signature)?;
        self.journal.add_signature(message.nonce, signer, signature.trim())?;
        self.approval(subject)
    }

    /// Uses up a complete approval.
    pub fn spend(&self, subject: &Subject) -> Result<Approval> {
        let approval = self.approval(subject)?;
        if approval.is_complete() && self.journal.spend(subject.id())? {
            return Ok(approval);
        }
        let (action, count) = (subject.action, approval.signed_by.len());
        Err(ChainError::Approval(format!("the {action} needs {NEEDED} distinct approvers, and {count} have signed")))
    }

    /// The request, if it still lacks a signature.
    pub(crate) fn missing_approval(&self, subject: &Subject) -> Result<Option<Box<Approval>>> {
        let mut approvers: Vec<_> = self.config.approvals.approvers.values().collect();
        approvers.sort_unstable();
        approvers.dedup();
        if approvers.len() < NEEDED {
            return Err(ChainError::Approval(format!(
                "this {} needs {NEEDED} approvers, and salve.toml names {}: add `approvers = {{ NAME = \"0x…\", … }}` \
                 under [approvals]. No transaction was sent",
                subject.action,
                approvers.len()
            )));
        }
        Ok(Some(Box::new(self.approval(subject)?)).filter(|approval| !approval.is_complete()))
    }

    fn identify_approver(&self, message: &Message, signature: &str) -> Result<(Address, String)> {
        let signer = message.signer(signature)?;
        let approver = self.config.approvals.approvers.iter().find(|(_, approver)| **approver == signer);
        approver.map(|(name, _)| (signer, name.clone())).ok_or_else(|| {
            ChainError::Approval(format!(
                "this is no approver's signature of the open {} request (it would be {signer}'s). It may be for \
                 another action, or for a request that has expired or been used: fetch the message and sign again",
                message.subject.action
            ))
        })
    }
}
