//! Valid signatures for any scheme that ends in `ecrecover`.
//!
//! A call carries a placeholder that names a signer and a serial number. The first time that a state meets it, a dry
//! run shows the digest, which is then signed. Later calls with that placeholder get the same bytes: a repeated call
//! is a replay, and one with other arguments is a forgery.

use alloy_dyn_abi::DynSolValue;
use alloy_json_abi::Function;
use alloy_primitives::{Address, B256, Bytes, U256, b256, keccak256, uint};
use salve_evm::{Callback, Evm, Tx};
use secp256k1::{Message, SECP256K1, SecretKey};

use super::{Actor, World};

/// The `r` of a placeholder. It is on the curve, so a dry run recovers some address and carries on.
const R: B256 = b256!("0x79be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798");
const CURVE_ORDER: U256 = uint!(0xfffffffffffffffffffffffffffffffebaaedce6af48a03bbfd25e8cd0364141_U256);
/// Its storage holds the signatures made so far, so that they follow snapshots.
const NOTEBOOK: Address = Address::repeat_byte(0x51);

/// Bytes of a placeholder's `s`. The signer's address and the serial number come after them.
const LAYOUT: usize = 1;
const MIRRORED: usize = 2;
const SIGNER: std::ops::Range<usize> = 4..24;

#[derive(Clone, Copy)]
enum Layout {
    Packed,
    VFirst,
    VLast,
}

impl World {
    /// Puts placeholders in the signature arguments of a function that checks one, and says whether it did.
    /// `random` picks the signer, who is usually one that the contract expects.
    pub fn mark_signature(&self, function: &Function, arguments: &mut [DynSolValue], random: u64) -> bool {
        if !self.signing.contains(&function.selector().0) {
            return false;
        }
        let keyed = || self.actors.iter().filter(|actor| actor.key.is_some());
        let named = |actor: &&Actor| arguments.iter().any(|argument| mentions(argument, actor.address));
        let mut signers: Vec<Address> = match random % 8 {
            0 => Vec::new(),
            1 => keyed().filter(|actor| actor.kind == super::ActorKind::Privileged).map(|a| a.address).collect(),
            _ if keyed().any(|actor| actor.signs) => keyed().filter(|actor| actor.signs).map(|a| a.address).collect(),
            2 | 3 => keyed().filter(|actor| actor.kind == super::ActorKind::Privileged).map(|a| a.address).collect(),
            _ => keyed().filter(named).map(|actor| actor.address).collect(),
        };
        if signers.is_empty() {
            signers = keyed().map(|actor| actor.address).collect();
        }
        let first = (random >> 8) as usize % signers.len().max(1);
        signers.rotate_left(first);
        let names: Vec<&str> = function.inputs.iter().map(|input| input.name.as_str()).collect();
        !signers.is_empty() && mark(arguments, &names, &signers, random)
    }

    /// Replaces the transaction's placeholders by signatures. Run it on each version's own state.
    pub fn sign(&self, evm: &mut Evm, tx: &mut Tx) {
        while let Some(at) = find(&tx.data) {
            tx.data = self.fill(evm, tx, at);
        }
        if let Callback::Reenter(reentry) = &tx.callback
            && has_signature(&reentry.data)
        {
            let mut inner = Tx::new(tx.from, reentry.to, reentry.data.clone()).with_value(reentry.value);
            self.sign(evm, &mut inner);
            tx.callback = Callback::Reenter(salve_evm::Reentry { data: inner.data, ..reentry.clone() });
        }
    }

    fn fill(&self, evm: &mut Evm, tx: &Tx, at: usize) -> Bytes {
        let placeholder = B256::from_slice(&tx.data[at + 32..at + 64]);
        let page: U256 = keccak256(&placeholder[SIGNER.start..]).into();
        let slots = [page, page.wrapping_add(U256::ONE), page.wrapping_add(U256::from(2))];
        if evm.storage(NOTEBOOK, page).is_zero()
            && let Some(words) = self.make(evm, tx, placeholder)
        {
            slots.into_iter().zip(words).for_each(|(slot, word)| evm.set_storage(NOTEBOOK, slot, word));
        }
        let [r, mut s, parity] = slots.map(|slot| evm.storage(NOTEBOOK, slot));
        let mut v = 27 + parity.byte(0);
        if placeholder[MIRRORED] == 1 {
            (s, v) = (CURVE_ORDER - s, 55 - v);
        }
        let mut data = tx.data.to_vec();
        data[at..at + 32].copy_from_slice(&r.to_be_bytes::<32>());
        data[at + 32..at + 64].copy_from_slice(&s.to_be_bytes::<32>());
        let v_at = match placeholder[LAYOUT] {
            layout if layout == Layout::VFirst as u8 => at - 1,
            layout if layout == Layout::VLast as u8 => at + 95,
            _ => at + 64,
        };
        if let Some(byte) = data.get_mut(v_at) {
            *byte = v;
        }
        data.into()
    }

    /// `r`, `s` and the parity, if the call gets as far as checking this signature.
    fn make(&self, evm: &mut Evm, tx: &Tx, placeholder: B256) -> Option<[U256; 3]> {
        let key = self.actor(Address::from_slice(&placeholder[SIGNER]))?.key?;
        let digest = evm.simulate(tx).recoveries().find(|recovery| recovery.s == placeholder)?.digest;
        let secret = SecretKey::from_byte_array(key.0).ok()?;
        let (id, bytes) = SECP256K1.sign_ecdsa_recoverable(Message::from_digest(digest.0), &secret).serialize_compact();
        Some([U256::from_be_slice(&bytes[..32]), U256::from_be_slice(&bytes[32..]), U256::from(i32::from(id) & 1)])
    }
}

/// Whether calldata holds a placeholder.
pub fn has_signature(data: &[u8]) -> bool {
    find(data).is_some()
}

/// The same call with the mirror image of its signature, which anyone can compute and `ecrecover` accepts too.
pub fn malleate(data: &[u8]) -> Option<Bytes> {
    let at = find(data)?;
    let mut data = data.to_vec();
    data[at + 32 + MIRRORED] ^= 1;
    Some(data.into())
}

fn find(data: &[u8]) -> Option<usize> {
    (4..data.len().saturating_sub(63)).step_by(32).find(|&at| data[at..at + 32] == R)
}

fn placeholder(layout: Layout, signer: Address, serial: u64) -> B256 {
    let mut s = B256::ZERO;
    s[LAYOUT] = layout as u8;
    s[SIGNER].copy_from_slice(signer.as_slice());
    s[SIGNER.end..].copy_from_slice(&serial.to_be_bytes());
    s
}

fn packed(signer: Address, serial: u64) -> DynSolValue {
    DynSolValue::Bytes([&R[..], &placeholder(Layout::Packed, signer, serial)[..], &[27]].concat())
}

fn mark(values: &mut [DynSolValue], names: &[&str], signers: &[Address], serial: u64) -> bool {
    use DynSolValue::{Array, Bytes, FixedBytes, Tuple, Uint};
    for at in (0..values.len().saturating_sub(2)).rev() {
        let (layout, v, r, s) = match &mut values[at..at + 3] {
            [Uint(v, 8), FixedBytes(r, 32), FixedBytes(s, 32)] => (Layout::VFirst, v, r, s),
            [FixedBytes(r, 32), FixedBytes(s, 32), Uint(v, 8)] => (Layout::VLast, v, r, s),
            _ => continue,
        };
        (*v, *r, *s) = (U256::from(27), R, placeholder(layout, signers[0], serial));
        return true;
    }
    // Of several byte strings, the one named as a signature, or else the last.
    let mut order: Vec<usize> = (0..values.len()).rev().collect();
    order.sort_by_key(|&at| !names.get(at).is_some_and(|name| name.to_lowercase().contains("sig")));
    order.into_iter().any(|at| match &mut values[at] {
        value @ Bytes(_) => {
            *value = packed(signers[0], serial);
            true
        }
        Array(items) if matches!(items.first(), Some(Bytes(_))) => {
            // Schemes with several signers want them distinct and in ascending order.
            let mut chosen = signers[..items.len().min(signers.len())].to_vec();
            chosen.sort_unstable();
            *items = chosen.into_iter().map(|signer| packed(signer, serial)).collect();
            true
        }
        Tuple(fields) => mark(fields, &[], signers, serial),
        _ => false,
    })
}

fn mentions(value: &DynSolValue, account: Address) -> bool {
    value.as_address() == Some(account) || value.as_tuple().is_some_and(|all| all.iter().any(|v| mentions(v, account)))
}
