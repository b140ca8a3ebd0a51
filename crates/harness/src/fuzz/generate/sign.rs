//! Valid signatures for any scheme: the contract itself shows the digest, when it hands it to `ecrecover`.

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{B256, Bytes, U256, hex};
use salve_evm::{Evm, Recovery};
use secp256k1::{Message, SECP256K1, SecretKey};

use crate::fuzz::{Call, abi::word_at};

/// Well-formed, so that it gets as far as `ecrecover`: `r` is the generator's x, and `s` is low.
pub(super) const PLACEHOLDER: [u8; 65] = hex!(
    "79be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798"
    "1234567890abcdef1234567890abcdef1234567890abcdef1234567890abcdef"
    "1b"
);

/// Puts the placeholder where neighbouring values have the types of `v, r, s` or `r, s, v`.
pub(super) fn place_parts(types: &[DynSolType], values: &mut [DynSolValue]) {
    use DynSolType::{FixedBytes, Uint};
    let [r, s, v] = [0..32, 32..64, 64..65].map(|part| U256::from_be_slice(&PLACEHOLDER[part]));
    let find = |shape: [DynSolType; 3]| types.windows(3).position(|window| window == shape);
    let found = (find([Uint(8), FixedBytes(32), FixedBytes(32)]).map(|at| (at, [v, r, s])))
        .or_else(|| find([FixedBytes(32), FixedBytes(32), Uint(8)]).map(|at| (at, [r, s, v])));
    if let Some((at, parts)) = found {
        values[at..at + 3].clone_from_slice(&parts.map(|part| DynSolValue::Uint(part, 256)));
    }
}

/// The call with the last signature that it checks replaced by one made with `key`. The call must already carry
/// a well-formed signature, as the generator's calls do.
pub fn sign(evm: &mut Evm, call: &Call, key: B256) -> Option<Call> {
    let mark = evm.mark();
    let recovery = call.run(evm).recoveries().last();
    evm.rollback(mark);
    Some(Call { data: resign(&call.data, &recovery?, key)?, ..call.clone() })
}

pub(super) fn resign(data: &[u8], recovery: &Recovery, key: B256) -> Option<Bytes> {
    let find = |word: B256, from: usize| Some(from + data.get(from..)?.windows(32).position(|window| word == *window)?);
    let r_at = find(recovery.r, 0)?;
    let s_at = find(recovery.s, r_at + 32).or_else(|| find(recovery.s, 0))?;
    let v_at = if data.get(s_at + 32) == Some(&recovery.v) {
        s_at + 32
    } else {
        let words = (4..data.len()).step_by(32).filter(|&at| word_at(data, at) == Some(U256::from(recovery.v)));
        words.min_by_key(|at| at.abs_diff(r_at))? + 31
    };

    let key = SecretKey::from_byte_array(key.0).ok()?;
    let (id, parts) =
        SECP256K1.sign_ecdsa_recoverable(Message::from_digest(recovery.digest.0), &key).serialize_compact();
    let mut data = data.to_vec();
    data[r_at..r_at + 32].copy_from_slice(&parts[..32]);
    data[s_at..s_at + 32].copy_from_slice(&parts[32..]);
    data[v_at] = 27 + i32::from(id) as u8;
    Some(data.into())
}
