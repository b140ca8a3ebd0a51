//! What outsiders and operators can do during a watch, none of which may bring a rollback or a freeze.

use alloy_primitives::U256;
use salve_chain::AlertKind;

use crate::support::{ALICE, OUTSIDER, OWNER, SAVER, Stage, WHALE, Watcher, call, ether};

/// The re-entrant vault, healed by salve and under its watch.
async fn heal(stage: &Stage) -> Watcher {
    let chain = stage.chain().await;
    let (plan, upgraded) = stage.heal(&chain, "Reentrant", "Sound").await;
    stage.follow(&chain, chain.begin_watch(&plan, &upgraded).await.unwrap())
}

fn has(watch: &salve_chain::Watch, kind: AlertKind) -> bool {
    watch.alerts.iter().any(|alert| alert.kind == kind)
}

#[tokio::test]
async fn revert_spam_and_calls_starved_of_gas_only_alert() {
    let stage = Stage::vault("Reentrant").await;
    let watcher = heal(&stage).await;
    for _ in 0..6 {
        assert!(!stage.send(OUTSIDER, [0xde, 0xad, 0xbe, 0xef].into()).await);
        let starved = stage.node.post(SAVER, Some(stage.proxy), call("withdraw()", &[]), U256::ZERO, 25_000).await;
        assert_eq!(stage.node.receipt(&starved).await["status"], "0x0");
    }
    let watch = stage.expect_no_action(watcher).await;
    assert!(has(&watch, AlertKind::RevertSpike));
    assert_eq!(watch.samples.iter().map(|sample| sample.reverts).sum::<u32>(), 12);
}

#[tokio::test]
async fn a_call_padded_to_burn_gas_only_alerts() {
    let stage = Stage::vault("Reentrant").await;
    let watcher = heal(&stage).await;
    let padded = [&call("deposit()", &[])[..], &[0xff; 20_000]].concat();
    assert!(stage.node.pay(OUTSIDER, stage.proxy, padded.into(), ether(1)).await);
    assert!(has(&stage.expect_no_action(watcher).await, AlertKind::GasSpike));
}

#[tokio::test]
async fn a_harmless_reentry_and_a_blocked_try_at_the_old_bug_bring_nothing() {
    let stage = Stage::vault("Reentrant").await;
    let (thief, visitor) = (stage.visitor(20).await, stage.visitor(1).await);
    let watcher = heal(&stage).await;
    assert!(!stage.node.send(OUTSIDER, thief, call("leave(uint256,bool)", &[&2, &true])).await);
    assert!(stage.node.send(OUTSIDER, visitor, call("leave(uint256,bool)", &[&2, &false])).await);
    assert_eq!(stage.claim(visitor).await, U256::ZERO);
    let watch = stage.expect_no_action(watcher).await;
    assert_eq!(watch.samples.last().unwrap().levels[0].claims, Some(30.0));
}

#[tokio::test]
async fn a_donation_and_a_whale_leaving_only_alert() {
    let stage = Stage::vault("Reentrant").await;
    stage.deposit(WHALE, 5000).await;
    let watcher = heal(&stage).await;
    assert!(stage.send(WHALE, call("withdraw()", &[])).await);
    assert!(stage.node.pay(OUTSIDER, stage.proxy, Default::default(), ether(300)).await);
    let watch = stage.expect_no_action(watcher).await;
    assert!(has(&watch, AlertKind::BalanceDrift));
    let level = watch.samples.last().unwrap().levels[0];
    assert_eq!((level.assets, level.claims, level.lost), (310.0, Some(10.0), 0.0));
}

#[tokio::test]
async fn a_vault_that_was_already_insolvent_is_not_blamed_on_the_patch() {
    let mut stage = Stage::vault("Reentrant").await;
    // A holder from before the baseline, which salve has never seen.
    let unseen = stage.visitor(2).await;
    stage.node.mine(8).await;
    stage.config.monitor.baseline_blocks = 8;
    stage.deposit(SAVER, 1).await;
    let thief = stage.visitor(3).await;
    assert!(stage.node.send(OUTSIDER, thief, call("leave(uint256,bool)", &[&3, &false])).await);

    let watcher = heal(&stage).await;
    assert_eq!(
        (watcher.saved().baseline.levels[0].assets, watcher.saved().baseline.levels[0].claims),
        (4.0, Some(11.0))
    );
    assert!(!stage.send(SAVER, call("withdraw()", &[])).await);
    assert!(stage.node.send(OUTSIDER, unseen, call("leave(uint256,bool)", &[&0, &false])).await);
    stage.deposit(WHALE, 3).await;
    assert!(stage.send(WHALE, call("withdraw()", &[])).await);
    stage.expect_no_action(watcher).await;
}

#[tokio::test]
async fn a_claim_moved_by_an_agent_was_moved_with_consent() {
    let stage = Stage::vault("Reentrant").await;
    stage.deposit(OUTSIDER, 100).await;
    assert!(stage.send(OUTSIDER, call("appoint(address)", &[&ALICE])).await);
    let watcher = heal(&stage).await;
    assert!(stage.send(ALICE, call("moveFrom(address)", &[&OUTSIDER])).await);
    assert!(stage.send(ALICE, call("withdraw()", &[])).await);
    stage.expect_no_action(watcher).await;
}

#[tokio::test]
async fn an_outsider_cannot_turn_the_new_codes_own_rules_into_harm() {
    let stage = Stage::vault("Sound").await;
    stage.deposit(OUTSIDER, 100).await;
    stage.upgrade_by_hand("Stricter").await;
    let watcher = stage.watch(true).await;
    assert!(stage.send(OUTSIDER, call("lock()", &[])).await);
    watcher.catch_up(&stage.node).await;
    stage.deposit(WHALE, 389).await;
    watcher.catch_up(&stage.node).await;
    assert!(stage.alerted("deposit works on the previous code"));
    assert!(stage.send(OWNER, call("halt()", &[])).await);
    stage.expect_no_action(watcher).await;
    assert!(stage.alerted("fails on the new"));
}

#[tokio::test]
async fn an_outsider_sending_funds_on_to_the_strategy_only_alerts() {
    let stage = Stage::vault("Investing").await;
    let watcher = stage.watch(false).await;
    assert!(stage.send(OUTSIDER, call("earn()", &[])).await);
    let level = stage.expect_no_action(watcher).await.samples.last().unwrap().levels[0];
    assert_eq!((level.assets, level.excused, level.lost), (5.0, 5.0, 0.0));
}
