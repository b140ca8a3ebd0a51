//! What a rehearsal on the live state refuses, and what it lets through.

use alloy_primitives::U256;
use salve_chain::{ChainError, Guard, Remedy, Step, Upgrade};

use crate::support::{ALICE, BOB, OUTSIDER, OWNER, Stage, approve, call, done};

async fn refusal(stage: &Stage, old: &str, new: &str) -> String {
    let chain = stage.chain().await;
    match chain.rehearse(stage.request(&chain, old, new).await, &stage.events).await {
        Err(ChainError::Rehearsal(reason)) => reason,
        other => panic!("{new}: {:?}", other.map(|plan| plan.rehearsal)),
    }
}

#[tokio::test]
async fn bad_patches_are_refused_before_anything_is_signed() {
    let mut stage = Stage::vault("Reentrant").await;
    let cases = [
        ("Stuck", "fails on the new"),
        ("Costly", "gas on the new code"),
        ("Shifted", "changes the claim of"),
        ("Bricked", "could not upgrade again"),
        ("Open", "anyone could upgrade"),
    ];
    for (name, expected) in cases {
        let reason = refusal(&stage, "Reentrant", name).await;
        assert!(reason.contains(expected), "{name}: {reason}");
    }
    assert!(refusal(&stage, "Sound", "Next").await.contains("the source is not the code"));
    stage.config.chain.max_code_bytes = 2000;
    assert!(refusal(&stage, "Reentrant", "Sound").await.contains("the chain's limit is 2000"));
    assert_eq!(stage.node.nonce(OWNER).await, 0);
}

#[tokio::test]
async fn a_move_from_openzeppelin_4_to_5_that_loses_the_owner_is_refused() {
    assert!(refusal(&Stage::vault("Older").await, "Older", "Sound").await.contains("could not upgrade again"));
}

#[tokio::test]
async fn a_migration_runs_in_the_upgrade_transaction() {
    let stage = Stage::vault("Reentrant").await;
    let chain = stage.chain().await;
    let upgrade = Upgrade { migration: call("migrate()", &[]), ..stage.request(&chain, "Reentrant", "Next").await };
    let plan = chain.rehearse(upgrade, &stage.events).await.unwrap();
    let upgraded = done(chain.upgrade(&plan, &stage.events).await);
    let initialized = stage.node.logs("Initialized(uint64)").await.pop().unwrap();
    assert_eq!(initialized["transactionHash"], upgraded.transaction.to_string());
    assert_eq!(stage.node.word(stage.proxy, call("version()", &[])).await, Some(U256::from(2)));
}

#[tokio::test]
async fn a_proxy_that_anyone_can_upgrade_is_closed_by_its_owner() {
    let stage = Stage::vault("Open").await;
    let chain = stage.chain().await;
    let (plan, upgraded) = stage.heal(&chain, "Open", "Sound").await;
    let authority = plan.upgrade.proxy.authority.unwrap();
    assert_eq!((authority.guard, authority.holder), (Guard::Anyone, OWNER));
    assert!(!stage.send(OUTSIDER, call("upgradeToAndCall(address,bytes)", &[&upgraded.previous, &"0x"])).await);
}

#[tokio::test]
async fn an_attack_among_recent_transactions_does_not_hold_up_the_fix() {
    let stage = Stage::vault("Reentrant").await;
    let thief = stage.visitor(1).await;
    assert!(stage.node.send(OUTSIDER, thief, call("leave(uint256,bool)", &[&2, &true])).await);
    // The vault logs nothing, so this one is known to reach it only by naming it.
    let named = [&call("leave(uint256,bool)", &[&2, &true])[..], &stage.proxy[..]].concat();
    assert!(stage.node.send(OUTSIDER, stage.visitor(1).await, named.into()).await);
    let (plan, _) = stage.heal(&stage.chain().await, "Reentrant", "Sound").await;
    assert!(plan.rehearsal.notes.iter().any(|note| note.contains("used the bug")), "{:?}", plan.rehearsal);
    assert!(plan.rehearsal.checks.iter().any(|check| check.starts_with("3 recent transactions have the same outcome")));
}

#[tokio::test]
async fn an_honest_transaction_that_the_patch_would_break_calls_for_approvers() {
    let stage = Stage::vault("Reentrant").await;
    assert!(stage.send(OUTSIDER, call("appoint(address)", &[&ALICE])).await);
    let chain = stage.chain().await;
    let plan = stage.plan(&chain, "Reentrant", "Unappointing").await;
    assert!(plan.rehearsal.unexplained[0].contains("gone"));
    assert!(matches!(chain.upgrade(&plan, &stage.events).await, Ok(Step::NeedsApproval(_))));
    approve(&chain, &plan.subject(), &[ALICE, BOB]);
    done(chain.upgrade(&plan, &stage.events).await);
}

#[tokio::test]
async fn an_implementation_that_changed_since_stops_an_upgrade_and_a_rollback() {
    let stage = Stage::vault("Reentrant").await;
    let (chain, first) = (stage.chain().await, stage.implementation().await);
    let plan = stage.plan(&chain, "Reentrant", "Sound").await;
    let order = stage.order("order", Remedy::Rollback { to: stage.node.deploy(plan.creation.clone()).await }).await;
    let found = stage.upgrade_by_hand("Next").await;
    let changed = ChainError::ImplementationChanged { proxy: stage.proxy, expected: first, found };
    assert_eq!(chain.upgrade(&plan, &stage.events).await, Err(changed.clone()));
    assert_eq!(chain.carry_out(&order, &stage.events).await, Err(changed));
    assert_eq!(stage.node.nonce(OWNER).await, 1);
}
