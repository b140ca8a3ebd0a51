//! Measured harm, and what salve does about it.

use alloy_primitives::{Address, U256};
use salve_chain::{AlertKind, HarmKind, Remedy, WatchEnd};

use crate::support::{Node, OUTSIDER, OWNER, SAVER, Stage, WATCHED_BLOCKS, WHALE, Watcher, call, code, done, ether};

fn skim(amount: U256) -> alloy_primitives::Bytes {
    call("skim(uint256,uint256)", &[&amount, &7777])
}

async fn expect(watcher: &mut Watcher, end: WatchEnd, kind: HarmKind) {
    assert_eq!((watcher.end().await, watcher.saved().harm.map(|harm| harm.kind)), (end, Some(kind)));
}

/// Views answer, withdrawals do not, and unfreezing to `to` brings them back.
async fn expect_frozen_and_unfreeze(stage: &Stage, to: Address) {
    assert_eq!(stage.claim(SAVER).await, ether(10));
    assert!(!stage.send(SAVER, call("withdraw()", &[])).await);
    let order = stage.order("unfreeze", Remedy::Unfreeze { to }).await;
    done(stage.chain().await.carry_out(&order, &stage.events).await);
    assert!(stage.send(SAVER, call("withdraw()", &[])).await);
}

#[tokio::test]
async fn a_bad_upgrade_over_clean_code_is_rolled_back() {
    let stage = Stage::vault("Sound").await;
    let (clean, visitor) = (stage.implementation().await, stage.visitor(1).await);
    let cases = [
        ("Stuck", HarmKind::Withdrawal),
        ("Costly", HarmKind::Gas),
        ("Stipend", HarmKind::Withdrawal),
        ("Shifted", HarmKind::Seizure),
    ];
    for (name, kind) in cases {
        stage.upgrade_by_hand(name).await;
        let chain = stage.chain().await;
        let watched =
            salve_chain::Watched { previous_is_clean: true, ..chain.find_watched(stage.proxy).await.unwrap() };
        let mut watcher = stage.follow(&chain, chain.begin_watching(name, &watched).await.unwrap());
        expect(&mut watcher, WatchEnd::RolledBack, kind).await;
        assert_eq!(stage.implementation().await, clean, "{name}");
    }
    assert!(stage.send(SAVER, call("withdraw()", &[])).await);
    assert!(stage.node.send(OUTSIDER, visitor, call("leave(uint256,bool)", &[&0, &false])).await);
}

#[tokio::test]
async fn a_bug_that_an_upgrade_brings_is_rolled_back_when_it_is_used() {
    let stage = Stage::vault("Sound").await;
    let clean = stage.implementation().await;
    stage.upgrade_by_hand("Reentrant").await;
    let mut watcher = stage.watch(true).await;
    let thief = stage.visitor(1).await;
    assert!(stage.node.send(OUTSIDER, thief, call("leave(uint256,bool)", &[&3, &false])).await);
    expect(&mut watcher, WatchEnd::RolledBack, HarmKind::Shortfall).await;
    assert_eq!((stage.implementation().await, watcher.saved().samples.last().unwrap().levels[0].lost), (clean, 3.0));
}

#[tokio::test]
async fn a_bad_upgrade_over_vulnerable_code_is_frozen() {
    let stage = Stage::vault("Reentrant").await;
    let vulnerable = stage.implementation().await;
    stage.upgrade_by_hand("Stuck").await;
    expect(&mut stage.watch(false).await, WatchEnd::Frozen, HarmKind::Withdrawal).await;
    expect_frozen_and_unfreeze(&stage, vulnerable).await;
}

#[tokio::test]
async fn funds_leaving_through_a_second_bug_are_frozen_in_the_next_block() {
    let stage = Stage::vault("Reentrant").await;
    let chain = stage.chain().await;
    let (plan, upgraded) = stage.heal(&chain, "Reentrant", "Leaky").await;
    let mut watcher = stage.follow(&chain, chain.begin_watch(&plan, &upgraded).await.unwrap());
    stage.deposit(WHALE, 50).await;
    stage.node.automine(false).await;
    stage.node.post(OUTSIDER, Some(stage.proxy), skim(ether(2)), U256::ZERO, 200_000).await;
    stage.node.mine(1).await;
    let harmed_at = stage.node.head().await;

    stage.node.pooled(1).await;
    stage.node.mine(1).await;
    expect(&mut watcher, WatchEnd::Frozen, HarmKind::Shortfall).await;
    let last = chain.transactions("job").unwrap().pop().unwrap();
    assert_eq!((&*last.step, last.block), ("freeze", Some(harmed_at + 1)));
    stage.node.automine(true).await;
    expect_frozen_and_unfreeze(&stage, upgraded.implementation).await;
}

#[tokio::test]
async fn previous_code_that_misbehaves_too_is_not_rolled_back_to() {
    let stage = Stage::vault("Leaky").await;
    stage.upgrade_by_hand("LeakyNext").await;
    let mut watcher = stage.watch(true).await;
    // Each of these is under the threshold, and together they are over it.
    for _ in 0..3 {
        stage.send(OUTSIDER, skim(ether(4) / U256::from(1000))).await;
    }
    expect(&mut watcher, WatchEnd::Frozen, HarmKind::Shortfall).await;
    assert!(watcher.saved().harm.unwrap().previous_misbehaves);
}

#[tokio::test]
async fn a_claim_taken_without_consent_is_harm_though_no_funds_move() {
    let stage = Stage::vault("Sound").await;
    stage.upgrade_by_hand("Seizable").await;
    let mut watcher = stage.watch(false).await;
    assert!(stage.send(OUTSIDER, call("moveFrom(address)", &[&SAVER])).await);
    expect(&mut watcher, WatchEnd::Frozen, HarmKind::Seizure).await;
}

#[tokio::test]
async fn gas_alone_never_freezes() {
    let stage = Stage::vault("Reentrant").await;
    let costly = stage.upgrade_by_hand("Costly").await;
    let mut watcher = stage.watch(false).await;
    stage.node.mine(WATCHED_BLOCKS).await;
    expect(&mut watcher, WatchEnd::Harmed, HarmKind::Gas).await;
    assert_eq!(stage.implementation().await, costly);
}

#[tokio::test]
async fn a_recovery_that_fails_in_simulation_is_an_alert_and_no_transaction() {
    let stage = Stage::vault("Sound").await;
    stage.upgrade_by_hand("Stuck").await;
    assert!(stage.send(OWNER, call("renounceOwnership()", &[])).await);
    let (nonce, mut watcher) = (stage.node.nonce(OWNER).await, stage.watch(true).await);
    watcher.catch_up(&stage.node).await;
    stage.node.mine(WATCHED_BLOCKS).await;
    expect(&mut watcher, WatchEnd::Harmed, HarmKind::Withdrawal).await;
    assert!(watcher.alerts(AlertKind::Recovery)[0].message.contains("a person must act"));
    assert_eq!(stage.node.nonce(OWNER).await, nonce);
}

#[tokio::test]
async fn the_contracts_own_pause_is_used_only_where_it_stops_the_harm() {
    for is_thorough in [true, false] {
        let mut stage = Stage::on(Node::start(&[]));
        stage
            .put_behind_proxy(
                code::with_arguments(&code::artifact("Pausing").creation.bytes, "(bool)", &[&is_thorough]),
                OWNER,
            )
            .await;
        stage.deposit(WHALE, 5).await;
        let (live, mut watcher) = (stage.implementation().await, stage.watch(false).await);
        assert!(stage.send(OUTSIDER, skim(ether(1))).await);
        expect(&mut watcher, WatchEnd::Frozen, HarmKind::Shortfall).await;
        assert_eq!(
            (watcher.saved().recovered.unwrap().paused, stage.implementation().await == live),
            (is_thorough, is_thorough)
        );
        assert!(!stage.send(OUTSIDER, skim(ether(1))).await);
        expect_frozen_and_unfreeze(&stage, live).await;
    }
}

#[tokio::test]
async fn tokens_leaving_are_harm_and_a_whale_unstaking_is_not() {
    let mut stage = Stage::on(Node::start(&[]));
    let node = &stage.node;
    let token = node.deploy(code::artifact("Token").creation.bytes.clone()).await;
    let implementation = node.deploy(code::artifact("TokenVault").creation.bytes.clone()).await;
    let initialize = call("initialize(address,address)", &[&OWNER, &token]);
    stage.proxy =
        node.deploy(code::openzeppelin("ERC1967Proxy", "(address,bytes)", &[&implementation, &initialize])).await;
    for (holder, amount) in [(SAVER, 100_000_000u64), (WHALE, 9_000_000_000)] {
        assert!(node.send(holder, token, call("mint(address,uint256)", &[&holder, &amount])).await);
        assert!(node.send(holder, token, call("approve(address,uint256)", &[&stage.proxy, &amount])).await);
        assert!(stage.send(holder, call("stake(uint256)", &[&amount])).await);
    }
    let mut watcher = stage.watch(false).await;
    assert!(stage.send(WHALE, call("unstake(uint256)", &[&9_000_000_000u64])).await);
    watcher.catch_up(node).await;
    assert_eq!((watcher.saved().harm, watcher.alerts(AlertKind::BalanceDrift).len()), (None, 1));

    assert!(stage.send(OUTSIDER, skim(U256::from(40_000_000))).await);
    expect(&mut watcher, WatchEnd::Frozen, HarmKind::Shortfall).await;
    let level = watcher.saved().samples.last().unwrap().levels[1];
    assert_eq!((level.assets, level.claims, level.lost), (60.0, Some(100.0), 40.0));
}

/// Behind the proxy of `salve dev`, which needs no upgrade function.
async fn transparent(stage: &mut Stage, name: &str, initialize: alloy_primitives::Bytes) {
    let creation = code::artifact(name).creation.bytes.clone();
    stage.proxy = stage.chain().await.deploy_behind_proxy(creation, initialize).await.unwrap();
}

#[tokio::test]
async fn an_erc_4626_vault_bears_gifts_and_exits_and_is_frozen_on_a_theft() {
    let mut stage = Stage::on(Node::start(&[]));
    let token = stage.node.deploy(code::artifact("Token").creation.bytes.clone()).await;
    transparent(&mut stage, "Shares", call("initialize(address)", &[&token])).await;
    let node = &stage.node;
    for (holder, amount) in [(SAVER, 100_000_000u64), (WHALE, 900_000_000)] {
        assert!(node.send(holder, token, call("mint(address,uint256)", &[&holder, &amount])).await);
        assert!(node.send(holder, token, call("approve(address,uint256)", &[&stage.proxy, &amount])).await);
        assert!(stage.send(holder, call("deposit(uint256,address)", &[&amount, &holder])).await);
    }
    let gift = call("mint(address,uint256)", &[&stage.proxy, &500_000_000]);
    assert!(node.send(OUTSIDER, token, gift.clone()).await);
    let mut watcher = stage.watch(false).await;
    assert!(node.send(OUTSIDER, token, gift).await);
    assert!(stage.send(WHALE, call("approve(address,uint256)", &[&OUTSIDER, &900_000_000])).await);
    assert!(stage.send(OUTSIDER, call("redeem(uint256,address,address)", &[&900_000_000, &OUTSIDER, &WHALE])).await);
    watcher.catch_up(node).await;
    assert_eq!(watcher.saved().harm, None);

    assert!(stage.send(OUTSIDER, skim(U256::from(50_000_000))).await);
    expect(&mut watcher, WatchEnd::Frozen, HarmKind::Seizure).await;
}

#[tokio::test]
async fn a_token_whose_transfers_stop_working_is_rolled_back() {
    let mut stage = Stage::on(Node::start(&[]));
    transparent(&mut stage, "Coin", Default::default()).await;
    stage.deposit(SAVER, 0).await;
    stage.upgrade_by_hand("StuckCoin").await;
    expect(&mut stage.watch(true).await, WatchEnd::RolledBack, HarmKind::Withdrawal).await;
}

#[tokio::test]
async fn a_view_that_is_capped_by_the_funds_at_hand_is_no_claim_unless_it_is_configured() {
    let mut stage = Stage::on(Node::start(&[]));
    transparent(&mut stage, "Illiquid", Default::default()).await;
    stage.deposit(SAVER, 10).await;
    let watch = stage.watch(false).await.kill().await;
    assert!(!watch.baseline.books[0].has_claims() && watch.alerts[0].message.contains("found no claims"));
    let claim = salve_chain::ClaimSetting { view: "available(address)".into(), token: None };
    stage.config.contracts.entry(stage.proxy).or_default().claims.push(claim);
    assert_eq!(stage.watch(false).await.kill().await.baseline.levels[0].claims, Some(10.0));
}

#[tokio::test]
async fn an_ordered_freeze_uses_pause_only_if_it_leaves_no_function_open() {
    for (name, is_paused) in [("Sealed", true), ("Unsealed", false)] {
        let stage = Stage::vault(name).await;
        let live = stage.implementation().await;
        let frozen =
            done(stage.chain().await.carry_out(&stage.order("order", Remedy::Freeze).await, &stage.events).await);
        assert_eq!((frozen.paused, frozen.implementation == live), (is_paused, is_paused));
        expect_frozen_and_unfreeze(&stage, live).await;
    }
}

#[tokio::test]
async fn a_loan_is_no_loss_and_repaying_it_does_not_cover_a_theft() {
    let stage = Stage::vault("Lending").await;
    stage.deposit(OUTSIDER, 100).await;
    let mut watcher = stage.watch(false).await;
    assert!(stage.send(OUTSIDER, call("borrow(uint256)", &[&ether(40)])).await);
    assert!(stage.node.pay(OUTSIDER, stage.proxy, call("repay()", &[]), ether(30)).await);
    watcher.catch_up(&stage.node).await;
    let level = watcher.saved().samples.last().unwrap().levels[0];
    assert_eq!((watcher.saved().harm, level.excused, level.lost), (None, 10.0, 0.0));
    assert!(stage.send(OUTSIDER, skim(ether(5))).await);
    expect(&mut watcher, WatchEnd::Frozen, HarmKind::Shortfall).await;
}

#[tokio::test]
async fn claims_that_others_pay_for_are_found_and_only_funds_leaving_are_harm() {
    let mut stage = Stage::on(Node::start(&[]));
    transparent(&mut stage, "Tips", Default::default()).await;
    let zero = alloy_primitives::B256::ZERO;
    let tip = call("tip(bytes32,bytes32,bytes32,address)", &[&zero, &zero, &zero, &SAVER]);
    assert!(stage.node.pay(WHALE, stage.proxy, tip, ether(10)).await);
    let mut watcher = stage.watch(false).await;
    assert_eq!(watcher.saved().baseline.levels[0].claims, Some(10.0));
    assert!(
        stage
            .send(OUTSIDER, call("promise_(bytes32,bytes32,bytes32,uint256)", &[&zero, &zero, &zero, &ether(5)]))
            .await
    );
    watcher.catch_up(&stage.node).await;
    assert_eq!(watcher.saved().harm, None);
    assert!(stage.send(OUTSIDER, skim(ether(1))).await);
    expect(&mut watcher, WatchEnd::Frozen, HarmKind::Shortfall).await;
}
