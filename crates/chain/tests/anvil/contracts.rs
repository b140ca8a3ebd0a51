//! The contracts that salve deploys.

use std::{collections::BTreeMap, env, fs, path::Path};

use alloy_primitives::{Address, U256, address};
use salve_chain::{ChainError, ProxyKind, Remedy};
use salve_solidity::compile::compile_json;
use serde_json::{Value, json};

use crate::support::{Node, OUTSIDER, OWNER, SAVER, Stage, call, code, done, ether};

/// Run it with `UPDATE_CONTRACTS=1` after a change in `contracts/`.
#[test]
fn the_embedded_bytecode_is_what_the_sources_compile_to() {
    let (names, root) =
        (["DevProxy", "Frozen", "HealingRegistry", "ViewReader"], Path::new(env!("CARGO_MANIFEST_DIR")));
    let source = |name| fs::read_to_string(root.join(format!("../../contracts/{name}.sol"))).unwrap();
    let sources: Value = names.iter().map(|name| (*name, json!({ "content": source(name) }))).collect();
    // Paris has no PUSH0, which some chains lack. With no metadata, a comment does not move the registry's address.
    let settings = json!({
        "optimizer": { "enabled": true, "runs": 200 },
        "evmVersion": "paris",
        "metadata": { "appendCBOR": false },
        "outputSelection": { "*": { "*": ["evm.bytecode.object", "evm.deployedBytecode.object"] } },
    });
    let input = json!({ "language": "Solidity", "sources": sources, "settings": settings });
    let output = compile_json(&"0.8.39".parse().unwrap(), &input).unwrap();
    assert_eq!(output.get("errors"), None);
    let code = |name: &str, kind: &str| {
        format!("0x{}", output["contracts"][name][name]["evm"][kind]["object"].as_str().unwrap())
    };
    let mut compiled: BTreeMap<&str, String> = names.map(|name| (name, code(name, "bytecode"))).into();
    compiled.insert("Frozen runtime", code("Frozen", "deployedBytecode"));

    let (file, text) = (root.join("contracts.json"), serde_json::to_string_pretty(&compiled).unwrap() + "\n");
    if env::var_os("UPDATE_CONTRACTS").is_some() {
        fs::write(&file, &text).unwrap();
    }
    assert!(
        fs::read_to_string(file).unwrap() == text,
        "contracts.json is stale; run this test with UPDATE_CONTRACTS=1"
    );
}

#[tokio::test]
async fn a_development_proxy_takes_the_first_address_and_can_be_upgraded_whatever_its_code() {
    let mut stage = Stage::on(Node::start(&[]));
    let chain = stage.chain().await;
    let creation = |name| code::artifact(name).creation.bytes.clone();
    stage.proxy =
        chain.deploy_behind_proxy(creation("Reentrant"), call("initialize(address)", &[&OWNER])).await.unwrap();
    assert_eq!(stage.proxy, address!("5FbDB2315678afecb367f032d93F642f64180aa3"));
    assert_eq!(chain.inspect(stage.proxy).await.unwrap().kind, ProxyKind::Uups);

    stage.proxy = chain.deploy_behind_proxy(creation("Plain"), Default::default()).await.unwrap();
    stage.deposit(OWNER, 1).await;
    stage.heal(&chain, "Plain", "PlainNext").await;
    assert_eq!(stage.node.word(stage.proxy, call("VERSION()", &[])).await, Some(U256::from(2)));
}

#[tokio::test]
async fn a_freeze_made_from_bytecode_answers_views_refuses_the_rest_and_can_be_made_again() {
    let stage = Stage::vault("Leaky").await;
    let (chain, live) = (stage.chain().await, stage.implementation().await);
    for round in ["first", "second"] {
        let frozen = done(chain.carry_out(&stage.order(round, Remedy::Freeze).await, &stage.events).await);
        assert_eq!(chain.inspect(stage.proxy).await.unwrap().frozen_from, Some(live));
        assert_eq!(stage.claim(SAVER).await, ether(10));
        assert_eq!(stage.node.word_for(SAVER, stage.proxy, call("mine()", &[])).await, Some(ether(10)));

        let upgrade = call("upgradeToAndCall(address,bytes)", &[&live, &"0x"]);
        let smuggled = call("runAndRevert(bytes)", &[&call("withdraw()", &[])]);
        let calls = [
            call("withdraw()", &[]),
            call("appoint(address)", &[&OUTSIDER]),
            call("skim(uint256,uint256)", &[&1, &7777]),
        ];
        for data in calls.into_iter().chain([smuggled, upgrade.clone(), Default::default()]) {
            assert_eq!(stage.node.word_for(SAVER, stage.proxy, data).await, None);
        }
        assert_eq!(stage.node.word_for(OWNER, stage.proxy, call("transferOwnership(address)", &[&SAVER])).await, None);
        assert_eq!(stage.node.word_for(OWNER, frozen.implementation, upgrade).await, None);

        let nowhere = stage.order(round, Remedy::Unfreeze { to: Address::repeat_byte(9) }).await;
        assert!(matches!(chain.carry_out(&nowhere, &stage.events).await, Err(ChainError::NoCode(_))));
        let bricked = stage.node.deploy(code::artifact("Bricked").creation.bytes.clone()).await;
        let final_ = chain.carry_out(&stage.order(round, Remedy::Unfreeze { to: bricked }).await, &stage.events).await;
        assert!(matches!(final_, Err(ChainError::UnsafeRemedy { .. })), "{final_:?}");
        done(chain.carry_out(&stage.order(round, Remedy::Unfreeze { to: live }).await, &stage.events).await);
    }
    assert!(stage.send(SAVER, call("withdraw()", &[])).await);
}

#[tokio::test]
async fn a_freeze_follows_the_owner_of_the_moment_and_a_patch_can_end_it() {
    let mut stage = Stage::vault("Reentrant").await;
    stage.heal(&stage.chain().await, "Reentrant", "Leaky").await;
    stage.chain().await.release("job").unwrap();
    assert!(stage.send(OWNER, call("transferOwnership(address)", &[&OUTSIDER])).await);
    stage.key = Some(crate::support::node::key(OUTSIDER));
    let (chain, leaky) = (stage.chain().await, stage.implementation().await);
    done(chain.carry_out(&stage.order("freeze", Remedy::Freeze).await, &stage.events).await);
    assert_eq!(stage.node.word_for(OWNER, stage.proxy, call("upgradeTo(address)", &[&leaky])).await, None);

    let patch = salve_chain::Upgrade { job: "second".into(), ..stage.request(&chain, "Leaky", "Next").await };
    let plan = chain.rehearse(patch, &stage.events).await.unwrap();
    let upgraded = done(chain.upgrade(&plan, &stage.events).await);
    let watcher = stage.follow(&chain, chain.begin_watch(&plan, &upgraded).await.unwrap());
    assert!(stage.send(SAVER, call("withdraw()", &[])).await);
    stage.expect_no_action(watcher).await;
}
