//! The EIP-712 message that an approver signs.

use alloy::sol_types::{SolStruct, eip712_domain};
use alloy_primitives::{Address, B256, U256, keccak256};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{Display, EnumString};
use utoipa::ToSchema;

use crate::{ChainError, Result};

mod typed {
    alloy::sol! {
        struct SalveApproval {
            string action;
            address proxy;
            address implementation;
            address target;
            bytes32 codeHash;
            bytes32 migrationHash;
            bytes32 diffHash;
            bytes32 evidenceHash;
            string recovery;
            string job;
            bytes32 instance;
            uint256 nonce;
            uint256 expiry;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Upgrade,
    Rollback,
    Freeze,
    Unfreeze,
    /// One recovery during the watch of an upgrade that salve did not make.
    Watch,
    Pause,
    Resume,
    Reject,
}

/// What is to be approved. Fields that an action does not use are zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub action: Action,
    pub proxy: Address,
    /// The one that the proxy runs now.
    pub implementation: Address,
    /// Where a rollback or an unfreeze goes.
    pub target: Address,
    /// Of the new implementation's creation code.
    pub code_hash: B256,
    pub migration_hash: B256,
    pub diff_hash: B256,
    pub evidence_hash: B256,
    /// The one recovery that may follow without further approval.
    pub recovery: String,
    pub job: String,
}

impl Subject {
    /// An action that names no code: pausing, resuming or rejecting a pipeline.
    pub fn control(job: &str, action: Action, proxy: Address) -> Self {
        Self {
            action,
            proxy,
            implementation: Address::ZERO,
            target: Address::ZERO,
            code_hash: B256::ZERO,
            migration_hash: B256::ZERO,
            diff_hash: B256::ZERO,
            evidence_hash: B256::ZERO,
            recovery: String::new(),
            job: job.into(),
        }
    }

    pub(crate) fn id(&self) -> B256 {
        keccak256(json!(self).to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    #[serde(flatten)]
    pub subject: Subject,
    pub chain_id: u64,
    pub instance: B256,
    pub nonce: u64,
    /// Unix time.
    pub expiry: u64,
}

impl Message {
    pub fn digest(&self) -> B256 {
        let subject = self.subject.clone();
        let typed = typed::SalveApproval {
            action: subject.action.to_string(),
            proxy: subject.proxy,
            implementation: subject.implementation,
            target: subject.target,
            codeHash: subject.code_hash,
            migrationHash: subject.migration_hash,
            diffHash: subject.diff_hash,
            evidenceHash: subject.evidence_hash,
            recovery: subject.recovery,
            job: subject.job,
            instance: self.instance,
            nonce: U256::from(self.nonce),
            expiry: U256::from(self.expiry),
        };
        typed.eip712_signing_hash(&eip712_domain! { name: "salve", version: "1", chain_id: self.chain_id, })
    }

    /// What `eth_signTypedData_v4` and `cast wallet sign --data` take.
    pub fn typed_data(&self) -> Value {
        let members = |encoded: &str| -> Vec<Value> {
            let list = encoded.split(['(', ')']).nth(1).unwrap_or_default().split(',');
            list.filter_map(|member| member.split_once(' '))
                .map(|(kind, name)| json!({ "name": name, "type": kind }))
                .collect()
        };
        let mut message = json!(self.subject);
        message["instance"] = json!(self.instance);
        message["nonce"] = json!(self.nonce);
        message["expiry"] = json!(self.expiry);
        json!({
            "types": {
                "EIP712Domain": members("(string name,string version,uint256 chainId)"),
                "SalveApproval": members(&typed::SalveApproval::eip712_root_type()),
            },
            "primaryType": "SalveApproval",
            "domain": { "name": "salve", "version": "1", "chainId": self.chain_id },
            "message": message,
        })
    }

    /// Refuses anything but salve's own message, so that a server cannot have an approver sign something else.
    pub fn from_typed_data(typed_data: &Value) -> Result<Self> {
        let mut fields = typed_data["message"].as_object().cloned().unwrap_or_default();
        fields.insert("chain_id".into(), typed_data["domain"]["chainId"].clone());
        serde_json::from_value::<Self>(fields.into())
            .ok()
            .filter(|message| message.typed_data() == *typed_data)
            .ok_or_else(|| ChainError::Approval("this is not a salve approval; do not sign it".into()))
    }
}
