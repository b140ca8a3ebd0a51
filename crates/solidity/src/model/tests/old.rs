use super::*;

const WALLET: &str = "pragma solidity ^0.4.10;
    library Sums { function add(uint a, uint b) internal constant returns (uint) { return a + b; } }
    contract Base { using Sums for uint; event Paid(address to); modifier open { if (now < 1) throw; _ } }
    contract Wallet is Base {
        struct Entry { uint amount; mapping(uint => bool) seen; }
        Entry[] entries;
        uint override = 2 finney;
        byte flag;
        string motto = 'péché';
        function Wallet() { override =+ 1; }
        function () payable { receive(msg.sender); }
        function pair() public public returns (uint, Entry storage) {}
        function receive(address to) open {
            var last = entries[0];
            var (count, picked) = pair();
            Entry loose;
            for (var i = 0; i < 3; i++) { uint inner; }
            inner.add(count);
            entries.push(Entry(1));
            to.call.gas(5).value(6)();
            to.call.value(7);
            this.transfer(this.balance);
            Paid(to);
            assembly { let chainid := gas top: jumpi(top, sload(flag_slot)) 1 pop }
            suicide(to);
        }
    }";

fn wallet() -> Model {
    let model = read_all(&[("A.sol", WALLET)]);
    assert_eq!(model.skipped, []);
    model
}

#[test]
fn old_declarations_get_their_modern_meaning() {
    let model = wallet();
    let kinds: Vec<_> = model[contract(&model, "Wallet")].functions.iter().map(|&id| model[id].kind).collect();
    assert_eq!(
        kinds,
        [FunctionKind::Constructor, FunctionKind::Fallback, FunctionKind::Function, FunctionKind::Function]
    );
    assert!(function(&model, "Wallet.receive(address)").is_entry());
    assert!(function(&model, "Sums.add(uint256,uint256)").is_read_only());
    assert_eq!(variable(&model, "flag").ty, Type::FixedBytes(1));
    assert_eq!(model.constant(expr(&model, "2 finney")), Some(U256::from(2_000_000_000_000_000_u64)));
    assert!(matches!(expr(&model, "a + b").kind, ExprKind::Binary { checked: false, .. }));
}

#[test]
fn var_and_missing_locations_are_inferred() {
    let model = wallet();
    assert_eq!(variable(&model, "i").ty, Type::Uint(8));
    assert_eq!((&variable(&model, "count").ty, variable(&model, "count").location), (&Type::UINT256, None));
    for name in ["last", "picked", "loose"] {
        assert!(variable(&model, name).is_storage_pointer(), "{name}");
    }
}

#[test]
fn old_calls_and_statements_resolve() {
    let model = wallet();
    assert_eq!(callee(&model, "inner.add(count)"), "Sums.add(uint256,uint256)");
    assert_eq!(callee(&model, "receive(msg.sender)"), "Wallet.receive(address)");
    assert!(matches!(call(&model, "Entry(1)").callee, Callee::Struct(_)));
    assert!(matches!(call(&model, "this.transfer(this.balance)").callee, Callee::LowLevel { .. }));
    assert!(matches!(call(&model, "suicide(to)").callee, Callee::Builtin(Builtin::SelfDestruct)));
    assert!(matches!(expr(&model, "flag_slot").kind, ExprKind::Slot(_)));
    assert!(matches!(expr(&model, "gas").kind, ExprKind::Env(Env::GasLeft)));

    let made = call(&model, "to.call.gas(5).value(6)()");
    assert_eq!([&made.gas, &made.value].map(|it| model.text(it.as_ref().unwrap().span)), ["5", "6"]);
    assert!(made.is_made && !call(&model, "to.call.value(7)").is_made);

    let mut seen = Vec::new();
    for function in model.functions() {
        function.walk_stmts(&mut |stmt| match stmt.kind {
            StmtKind::Revert { .. } | StmtKind::Placeholder | StmtKind::Emit { .. } => seen.push(model.text(stmt.span)),
            _ => {}
        });
    }
    assert_eq!(seen, ["throw;", "_", "Paid(to);"]);
}

#[test]
fn a_variable_of_function_type_is_no_fallback() {
    let model = read("pragma solidity ^0.5.0; contract C { function (uint) external hook; function () external; }");
    assert!(matches!(variable(&model, "hook").ty, Type::Function(_)));
    assert_eq!(model.functions().iter().map(|function| function.kind).collect::<Vec<_>>(), [FunctionKind::Fallback]);
}

#[test]
fn arithmetic_is_checked_as_the_file_will_be_built() {
    let model = read_all(&[
        ("New.sol", "pragma solidity ^0.8.4; import './Wide.sol';"),
        ("NoPragma.sol", "contract C { function f() { throw; } }"),
        ("Old.sol", "pragma solidity 0.7.6; import './Shared.sol';"),
        ("Shared.sol", "pragma solidity >=0.6.0;"),
        ("Uses.sol", "pragma solidity >=0.6.0; import './New.sol';"),
        ("Wide.sol", "pragma solidity >=0.6.0 <0.9.0;"),
    ]);
    let facts: Vec<_> = model.files().iter().map(|file| (file.version.to_string(), file.checked_arithmetic)).collect();
    let expected =
        [("0.8.4", true), ("0.4.0", false), ("0.7.6", false), ("0.6.0", false), ("0.8.4", true), ("0.6.0", true)];
    assert_eq!(facts, expected.map(|(version, checked)| (version.to_owned(), checked)));
}
