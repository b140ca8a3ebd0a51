//! Safe 1.4.1, as its makers publish it, and its owners executing a Transaction Builder file.

use alloy::signers::{SignerSync, local::PrivateKeySigner};
use alloy_primitives::{Address, B256, Bytes, U256};
use salve_chain::Batch;
use salve_exec::tools;

use super::{
    ALICE, BOB, Node, OUTSIDER, call,
    code::{published, with_arguments},
    node::secret,
};

const TRANSACTION: &str = "address,uint256,bytes,uint8,uint256,uint256,uint256,address,address";

pub(crate) struct Safe {
    pub(crate) address: Address,
    multi_send: Address,
}

impl Safe {
    /// Owned by `ALICE` and `BOB`.
    pub(crate) async fn deploy(node: &Node, threshold: u8) -> Self {
        let package = tools::npm_package("@safe-global/safe-contracts", "1.4.1").unwrap();
        let code = |path: &str| published(&package.join(format!("build/artifacts/contracts/{path}.json")));
        let singleton = node.deploy(code("Safe.sol/Safe")).await;
        let address =
            node.deploy(with_arguments(&code("proxies/SafeProxy.sol/SafeProxy"), "(address)", &[&singleton])).await;
        let (owners, none) = (format!("[{ALICE},{BOB}]"), Address::ZERO);
        let signature = "setup(address[],uint256,address,bytes,address,address,uint256,address)";
        assert!(
            node.send(ALICE, address, call(signature, &[&owners, &threshold, &none, &"0x", &none, &none, &0, &none]))
                .await
        );
        Self { address, multi_send: node.deploy(code("libraries/MultiSendCallOnly.sol/MultiSendCallOnly")).await }
    }

    /// Both owners sign the batch's file, and an outsider relays it.
    pub(crate) async fn execute(&self, node: &Node, batch: &Batch) -> bool {
        let file = batch.safe_file.as_ref().unwrap();
        assert_eq!(
            (&file["chainId"], &file["meta"]["createdFromSafeAddress"]),
            (&"31337".into(), &self.address.to_string().into())
        );
        let mut packed = Vec::new();
        for transaction in file["transactions"].as_array().unwrap() {
            let field = |name: &str| transaction[name].as_str().unwrap();
            let (to, value, data): (Address, U256, Bytes) =
                (field("to").parse().unwrap(), field("value").parse().unwrap(), field("data").parse().unwrap());
            packed.extend(
                [&[0][..], &to[..], &B256::from(value)[..], &B256::from(U256::from(data.len()))[..], &data].concat(),
            );
        }
        let (data, none) = (call("multiSend(bytes)", &[&Bytes::from(packed)]), Address::ZERO);
        let with_last = |name: &str, last_type: &str, last: String| {
            call(
                &format!("{name}({TRANSACTION},{last_type})"),
                &[&self.multi_send, &0, &data, &1, &0, &0, &0, &none, &none, &last],
            )
        };
        let nonce = node.word(self.address, call("nonce()", &[])).await.unwrap();
        let hash =
            node.word(self.address, with_last("getTransactionHash", "uint256", nonce.to_string())).await.unwrap();
        let sign =
            |owner| secret(owner).parse::<PrivateKeySigner>().unwrap().sign_hash_sync(&hash.into()).unwrap().as_bytes();
        // By ascending address.
        let signatures = Bytes::from([sign(BOB), sign(ALICE)].concat());
        node.send(OUTSIDER, self.address, with_last("execTransaction", "bytes", signatures.to_string())).await
    }
}
