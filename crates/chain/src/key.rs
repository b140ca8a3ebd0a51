//! A signing key.

use std::{fmt, path::Path};

use alloy::signers::{SignerSync, local::PrivateKeySigner};
use alloy_primitives::{Address, B256, Signature, hex};

use crate::{Approval, ChainError, Result};

#[derive(Clone)]
pub struct Key(PrivateKeySigner);

impl Key {
    pub fn from_hex(text: &str) -> Result<Self> {
        // The parser's own message would quote part of the key.
        let refusal = |_| ChainError::Settings("the private key is not 64 hex digits, with or without 0x".into());
        text.trim().parse().map(Self).map_err(refusal)
    }

    pub fn from_keystore(path: &Path, password: &str) -> Result<Self> {
        PrivateKeySigner::decrypt_keystore(path, password).map(Self).map_err(|error| {
            ChainError::Settings(format!(
                "cannot open the keystore {} ({error}); check the path and the password",
                path.display()
            ))
        })
    }

    pub fn address(&self) -> Address {
        self.0.address()
    }

    /// Signs an approval's message as `eth_signTypedData_v4` would.
    pub fn sign(&self, approval: &Approval) -> String {
        hex::encode_prefixed(self.sign_hash(approval.message.digest()).as_bytes())
    }

    pub(crate) fn sign_hash(&self, hash: B256) -> Signature {
        self.0.sign_hash_sync(&hash).expect("a valid key signs any 32 bytes")
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.address())
    }
}
