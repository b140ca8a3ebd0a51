mod program;
mod reference;

use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use program::{CONTRACTS, SENDER, Step, assemble};
use salve_evm::{AccountData, Backing, BackingError, Block, Callback, Evm, Reentry, Status, Tx, opcode};

const CONTRACT: Address = CONTRACTS[0];
const WALLET: Address = CONTRACTS[1];

fn chain_with(steps: &[Step]) -> Evm {
    let mut evm = Evm::new();
    evm.set_code(CONTRACT, assemble(steps));
    evm.set_balance(CONTRACT, U256::from(100));
    evm.make_wallet(WALLET);
    evm
}

fn call() -> Tx {
    Tx::new(SENDER, CONTRACT, Bytes::new())
}

fn pay_wallet(gas: Option<u32>) -> Step {
    Step::Call { opcode: opcode::CALL, to: WALLET, value: 1, gas, result: 0 }
}

#[test]
fn a_rollback_undoes_calls_direct_changes_and_time_but_not_a_clone() {
    let mut evm = chain_with(&[Step::Store(1, 7), pay_wallet(None)]);
    let mark = evm.mark();
    evm.advance(60, 5);
    assert!(evm.run(&call()).succeeded());
    evm.set_code(CONTRACT, Bytes::new());
    let copy = evm.clone();

    evm.rollback(mark);
    assert_eq!((evm.slots(CONTRACT), evm.balance(WALLET), evm.block), (Vec::new(), U256::ZERO, Block::default()));
    assert!(!evm.code(CONTRACT).is_empty());
    assert_eq!((copy.storage(CONTRACT, U256::ONE), copy.balance(WALLET)), (U256::from(7), U256::ONE));
}

#[test]
fn wallets_do_what_the_transaction_says() {
    let paid = |gas, callback| {
        let trace = chain_with(&[pay_wallet(gas)]).run(&Tx { callback, ..call() });
        trace.transfers().count()
    };
    assert_eq!(paid(Some(0), Callback::Accept), 1);
    assert_eq!(paid(Some(0), Callback::Work), 0);
    assert_eq!(paid(None, Callback::Work), 1);
    assert_eq!(paid(None, Callback::Reject), 0);
    assert_eq!(paid(None, Callback::Exhaust), 0);

    let reentry = Reentry { to: CONTRACT, data: Bytes::new(), value: U256::ZERO, times: 2, bubble: false };
    let trace = chain_with(&[pay_wallet(None)]).run(&Tx { callback: Callback::Reenter(reentry), ..call() });
    assert_eq!((trace.transfers().count(), trace.reentries(CONTRACT).count()), (3, 2));
}

#[test]
fn a_plain_account_is_a_wallet_for_one_transaction() {
    let mut evm = chain_with(&[Step::Inspect(opcode::EXTCODESIZE, SENDER, 0)]);
    evm.run(&Tx { as_wallet: true, ..call() });
    assert!(!evm.storage(CONTRACT, U256::ZERO).is_zero());
    evm.run(&call());
    assert!(evm.storage(CONTRACT, U256::ZERO).is_zero());
}

#[test]
fn a_trace_shows_paths_comparisons_watched_operands_and_preimages() {
    use opcode::{JUMPDEST, JUMPI, KECCAK256, LT, MSTORE, PUSH0, PUSH1};
    let code =
        [PUSH1, 9, PUSH1, 4, LT, PUSH1, 8, JUMPI, JUMPDEST, PUSH1, 5, PUSH0, MSTORE, PUSH1, 64, PUSH0, KECCAK256];
    let mut evm = Evm::new();
    evm.set_code(CONTRACT, code);
    evm.cover(CONTRACT);
    evm.watch(CONTRACT, [12]);
    let trace = evm.run(&Tx { comparisons: true, ..call() });

    assert_eq!(trace.path.iter().map(|visit| visit.pc).collect::<Vec<_>>(), [7, 8]);
    assert_eq!((trace.comparisons[0].left, trace.comparisons[0].right), (U256::from(4), U256::from(9)));
    assert_eq!((trace.hits[0].opcode, trace.hits[0].operands[1]), (MSTORE, U256::from(5)));
    let hashed = [B256::with_last_byte(5), B256::ZERO].concat();
    assert_eq!((trace.preimages[0].key, B256::from(trace.preimages[0].hash)), (Some(U256::from(5)), keccak256(hashed)));
}

#[test]
fn endless_recursion_ends_within_a_thread_s_stack() {
    let mut evm = chain_with(&[Step::Call { opcode: opcode::CALL, to: CONTRACT, value: 0, gas: None, result: 0 }]);
    let trace = evm.run(&Tx { gas: 1 << 60, ..call() });
    assert_eq!(trace.frames.iter().map(|frame| frame.depth).max(), Some(1025));
}

/// A node that knows one contract and only its first slot.
struct Node;

impl Backing for Node {
    fn account(&self, address: Address) -> Result<AccountData, BackingError> {
        let steps = if address == CONTRACT { [Step::Copy(0, 0)] } else { [Step::Copy(1, 0)] };
        Ok(AccountData { code: assemble(&steps), ..AccountData::default() })
    }

    fn storage(&self, _: Address, slot: U256) -> Result<U256, BackingError> {
        if slot.is_zero() { Ok(U256::from(41)) } else { Err(BackingError("timed out".to_owned())) }
    }

    fn block_hash(&self, _: u64) -> Result<B256, BackingError> {
        Ok(B256::ZERO)
    }
}

#[test]
fn a_fork_reads_through_and_never_passes_off_a_failed_read() {
    let mut evm = Evm::fork(Arc::new(Node), Block::default());
    let copy = evm.clone();
    assert!(evm.run(&call()).succeeded());
    assert_eq!(
        (evm.storage(CONTRACT, U256::ZERO), copy.storage(CONTRACT, U256::ZERO)),
        (U256::from(42), U256::from(41))
    );

    assert_eq!(evm.run(&Tx::new(SENDER, WALLET, Bytes::new())).status, Status::Unavailable);
    assert!(copy.fault().is_some());
}
