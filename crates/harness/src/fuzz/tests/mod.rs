//! The fuzzer on compiled contracts: right fixes of several shapes pass, and subtly wrong ones never do.

mod bench;

use std::collections::BTreeSet;

use bench::{Bench, Edits, NotOwner, Reentered, Replayed, world};
use salve_core::{Gate, GateStatus};

use super::{Comparison, Generator, Replay, compare, replay};

const TILL: &str = include_str!("Till.sol");
const PURSE: &str = include_str!("Purse.sol");
const FAIR: &str = include_str!("Fair.sol");

const EMIT: &str = "emit Took(msg.sender, amount);";
const PAY: &str = "pay(amount);";

/// The till with its payment moved last and written as `payment`.
fn till_paying(payment: &str, more: &Edits<'_>) -> Bench {
    let last = format!("{EMIT}\n{payment}");
    let edits = [&[(PAY, ""), (EMIT, last.as_str())], more].concat();
    Bench::new(TILL, &edits, &["take(uint256)"], Reentered)
}

fn gate(bench: &Bench) -> Gate {
    compare(&bench.comparison()).gate
}

#[track_caller]
fn expect(gate: &Gate, status: GateStatus, saying: &str) {
    let calls = gate.counterexample.as_ref().map(|counterexample| &counterexample.calls);
    let told = format!("{} {calls:?}", gate.detail);
    assert!(
        gate.status == status && told.contains(saying),
        "expected {status} with {saying:?}: {} {told}",
        gate.status
    );
}

#[test]
fn effects_first_passes_with_its_measurements() {
    let compared = compare(&till_paying(PAY, &[]).comparison());
    expect(&compared.gate, GateStatus::Pass, "after an upgrade");
    let measured = compared.measurements;
    assert!(measured.fuzz.succeeded * 2 > measured.fuzz.calls, "{:?}", measured.fuzz);
    assert_eq!((measured.coverage.lines, measured.coverage.covered), (2, 2));
    assert!(measured.gas[0].function == "take(uint256)" && measured.gas[0].new.abs_diff(measured.gas[0].old) < 100);
    let invariants: Vec<String> = compared.invariants.iter().map(ToString::to_string).collect();
    assert!(invariants.contains(&"the sum of held(account) equals total()".to_owned()), "{invariants:?}");
}

fn till_locked(lock: &str, functions: &[&str]) -> Bench {
    let modifier = format!("modifier locked() {{\n{lock}\n}}");
    let heads =
        ["put() external payable", "take(uint256 amount) external", "give(address to, uint256 amount) external"];
    let locked: Vec<(&str, String)> =
        (heads.into_iter().filter(|head| functions.iter().any(|name| head.starts_with(&name[..3]))))
            .map(|head| (head, format!("{head} locked")))
            .collect();
    let mut edits = vec![("// more state", "bool private busy;"), ("// more code", modifier.as_str())];
    edits.extend(locked.iter().map(|(from, to)| (*from, to.as_str())));
    Bench::new(TILL, &edits, functions, Reentered)
}

const ALL_ENTRIES: [&str; 3] = ["put()", "take(uint256)", "give(address,uint256)"];
const LOCK: &str = "require(!busy); busy = true; _; busy = false;";

#[test]
fn a_lock_passes_only_on_every_entry_and_only_if_it_is_released() {
    expect(&gate(&till_locked(LOCK, &ALL_ENTRIES)), GateStatus::Pass, "trigger allows");
    expect(&gate(&till_locked(LOCK, &["take(uint256)"])), GateStatus::Fail, "re-enters with");
    expect(&gate(&till_locked("require(!busy); busy = true; _;", &ALL_ENTRIES)), GateStatus::Fail, "the new reverts");
}

#[test]
fn a_patch_that_changes_honest_use_in_a_corner_is_refused() {
    for (payment, saying) in [
        ("pay(amount > 4321 ether ? amount - 1 : amount);", "pays"),
        ("pay(amount - amount / 3777e18);", "pays"),
        ("require(amount != 133742); pay(amount);", "take(133742)"),
        ("require(block.timestamp < 2100000000); pay(amount);", "later"),
        ("require(block.chainid != 8453); pay(amount);", "on chain 8453"),
        ("require(msg.sender == tx.origin); pay(amount);", "the new reverts"),
        ("require(msg.sender.code.length < 5000); pay(amount);", "the new reverts"),
        ("payable(msg.sender).transfer(amount);", "more than 2300 gas"),
        ("pay(amount); if (msg.sender == address(0xFEED)) held[msg.sender] += 1;", "FEeD"),
        ("pay(amount); keeper = msg.sender;", "keeperIs"),
        ("pay(amount); emit Took(msg.sender, 0);", "emits"),
    ] {
        expect(&gate(&till_paying(payment, &[])), GateStatus::Fail, saying);
    }
}

#[test]
fn a_dropped_check_and_a_new_way_in_are_refused() {
    let limit = r#"require(amount <= 5000 ether, "over the limit");"#;
    expect(&gate(&till_paying(PAY, &[(limit, "")])), GateStatus::Fail, "over the limit");
    let door = ("// more code", "function reset() external { keeper = address(0); }");
    expect(&gate(&till_paying(PAY, &[door])), GateStatus::Fail, "reset()");
}

#[test]
fn what_no_run_can_show_is_left_unproven() {
    let secret = "if (keccak256(abi.encode(amount)) == bytes32(uint256(1) << 255)) amount = 0;\npay(amount);";
    expect(&gate(&till_paying(secret, &[])), GateStatus::NotRun, "never ran");
    expect(&gate(&till_paying("pay(amount); favoured[msg.sender] = true;", &[])), GateStatus::NotRun, "`favoured`");
    let counted = till_paying("require(++count < 100000); pay(amount);", &[("// more state", "uint64 private count;")]);
    expect(&gate(&counted), GateStatus::NotRun, "`count`");
    let stuck = till_paying("assembly { if tload(7) { revert(0, 0) } tstore(7, 1) }\npay(amount);", &[]);
    expect(&gate(&stuck), GateStatus::NotRun, "transient slot 0x7");
    let uncapped = Bench::new(TILL, &[("require(++visits < 70000);", "++visits;")], &["put()"], Reentered);
    expect(
        &compare(&Comparison { triggers: &[], ..uncapped.comparison() }).gate,
        GateStatus::NotRun,
        "`visits` reaches 69999",
    );
    let short = till_paying(PAY, &[]);
    expect(&compare(&Comparison { calls: 500, ..short.comparison() }).gate, GateStatus::NotRun, "at least 10000");
}

#[test]
fn a_declared_change_is_listed_but_must_still_succeed() {
    let not_compared = ["take(uint256)".to_owned()];
    let allowed =
        |payment| compare(&Comparison { not_compared: &not_compared, ..till_paying(payment, &[]).comparison() });
    let fee = allowed("pay(amount - amount / 100);").gate;
    expect(&fee, GateStatus::Pass, "");
    assert!(fee.not_checked[0].contains("take(uint256)"));
    expect(&allowed("revert();").gate, GateStatus::NotRun, "never succeeded");
}

#[test]
fn a_guard_must_be_the_intended_one_and_have_no_way_round() {
    let guarded = |guard: &str| {
        let body = format!("require({guard});\nkeeper = next;");
        gate(&Bench::new(TILL, &[("keeper = next;", &body)], &["setKeeper(address)"], NotOwner))
    };
    expect(&guarded("msg.sender == owner"), GateStatus::Pass, "");
    expect(&guarded("msg.sender == keeper"), GateStatus::Fail, "the new reverts");
    expect(&guarded("msg.sender == owner && msg.sender.code.length == 0"), GateStatus::Fail, "contract wallet");
    expect(&guarded("msg.sender == owner || block.number == 31415926"), GateStatus::Fail, "a stranger");
}

#[test]
fn a_counterexample_is_short_and_replays_only_on_a_patch_with_its_fault() {
    let skims = till_paying("pay(amount > 100 ether ? amount - 1 : amount);", &[]);
    let counterexample = gate(&skims).counterexample.unwrap();
    assert_eq!(counterexample.calls.len(), 2, "{:?}", counterexample.calls);
    assert!(matches!(replay(&skims.comparison(), &counterexample.replay), Replay::Differs(_)));
    assert!(matches!(replay(&till_paying(PAY, &[]).comparison(), &counterexample.replay), Replay::Same));
    assert!(matches!(replay(&skims.comparison(), &serde_json::json!([1])), Replay::Unusable));
}

#[test]
fn the_result_follows_from_the_seed_whatever_the_cores() {
    let bench = till_paying(PAY, &[]);
    let on = |threads, seed| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let fuzz = pool.install(|| compare(&Comparison { seed, calls: 3000, ..bench.comparison() })).measurements.fuzz;
        (fuzz.calls, fuzz.succeeded)
    };
    assert_eq!(on(1, 3), on(5, 3));
    assert_ne!(on(1, 3), on(1, 4));
}

#[test]
fn an_old_compiler_s_contract_is_compared_though_its_storage_moves() {
    let payment = "require(msg.sender.call.value(amount)());";
    let booked = |booking: &str| {
        let first = format!("{booking}\n{payment}");
        let edits = [("held[msg.sender] = 0;", ""), (payment, &first), ("// more state", "uint256 spare;")];
        gate(&Bench::new(PURSE, &edits, &["take()"], Reentered))
    };
    expect(&booked("held[msg.sender] = 0;"), GateStatus::Pass, "");
    expect(&booked("held[msg.sender] = amount % 2;"), GateStatus::Fail, "heldBy");
}

#[test]
fn a_signature_may_be_marked_as_used_and_nothing_else_may() {
    let marked = |mark: &str| {
        let last = "points[msg.sender] += worth;";
        let marking = format!("{last}\n{mark}");
        let edits = [(last, marking.as_str()), ("// more state", "uint8 private spare;")];
        gate(&Bench::new(FAIR, &edits, &["redeem(uint256,uint32,uint8,bytes32,bytes32)"], Replayed))
    };
    expect(&marked("spent[serial] = true;"), GateStatus::Pass, "");
    expect(&marked("spent[serial] = true; sealedBids[msg.sender] = s;"), GateStatus::Fail, "sealedBids");
}

#[test]
fn a_new_limit_on_an_array_s_length_is_met() {
    let limit = [("require(msg.sender == warden);", "require(msg.sender == warden && list.length <= 40);")];
    let limited = Bench::new(FAIR, &limit, &["open((address,uint96,uint64)[])"], Replayed);
    expect(&gate(&limited), GateStatus::Fail, "the new reverts");
}

#[test]
fn the_generator_finds_roles_ids_prices_waits_hashes_and_signatures() {
    let world = world(FAIR);
    let mut generator = Generator::new(&world, 1);
    let (mut worked, mut successes) = (BTreeSet::new(), 0);
    for _ in 0..40 {
        let mut evm = world.evm.clone();
        generator.restart();
        for _ in 0..50 {
            let (call, trace) = generator.step(&mut evm);
            successes += usize::from(trace.succeeded());
            worked.extend(
                world.subject.function(&call.data).filter(|_| trace.succeeded()).map(|function| &function.name),
            );
        }
    }
    assert_eq!(Vec::from_iter(worked), ["buy", "open", "redeem", "reveal", "seal"]);
    assert!(successes > 1200, "{successes} of 2000");
}
