use super::*;

#[test]
fn calls_run_the_most_derived_body() {
    let model = read(
        "pragma solidity ^0.8.0;
        contract Root { modifier guard() virtual { _; } function hook() internal virtual {} function own() private {}
            function run() public guard { hook(); own(); } }
        contract Left is Root { function hook() internal virtual override { super.hook(); } }
        contract Right is Root { function hook() internal virtual override { Root.hook(); } function own() private {} }
        contract Leaf is Right, Left { modifier guard() override { _; }
            function hook() internal override(Left, Right) { super . hook(); } }",
    );
    let reach = |name| {
        let reached = model.reach(contract(&model, name), function(&model, "Root.run()").id);
        reached.into_iter().map(|id| label(&model, id)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(reach("Left"), "Root.run() Root.guard() Left.hook() Root.own() Root.hook()");
    assert_eq!(reach("Leaf"), "Root.run() Leaf.guard() Leaf.hook() Root.own() Left.hook() Right.hook() Root.hook()");
    assert_eq!(model[contract(&model, "Root")].derived.len(), 3);
}

#[test]
fn reach_follows_function_values_and_calls_on_this() {
    let model = read(
        "interface Hook { function hook() external; }
        contract Base { function step() internal virtual {} }
        contract C is Base { function step() internal override {} function hook() external {} function idle() internal {}
            function run() external { function() internal next = super.step; next(); Hook(address(this)).hook(); } }",
    );
    let reached = model.reach(contract(&model, "C"), function(&model, "C.run()").id);
    let names: Vec<_> = reached.into_iter().map(|id| label(&model, id)).collect();
    assert_eq!(names, ["C.run()", "Base.step()", "C.step()", "C.hook()"]);
}

#[test]
fn overloads_are_told_apart_by_type_and_by_name() {
    let model = read(
        "pragma solidity ^0.8.20;
        type Price is uint128;
        using {plus as +} for Price global;
        function plus(Price a, Price b) pure returns (Price) { return Price.wrap(Price.unwrap(a) + Price.unwrap(b)); }
        library Cast { function fit(uint256 x) internal pure {} function fit(int256 x) internal pure {} }
        contract C {
            using Cast for *;
            function f(uint8 a) internal {} function f(string memory a) internal {} function f(bytes4 a, bool b) internal {}
            function g(int64 signed, Price p) external { f(7); f('x'); f({b: true, a: 0x01020304}); signed.fit(); p + p; }
        }",
    );
    assert_eq!(callee(&model, "f(7)"), "C.f(uint8)");
    assert_eq!(callee(&model, "f('x')"), "C.f(string)");
    assert_eq!(callee(&model, "signed.fit()"), "Cast.fit(int256)");
    assert_eq!(callee(&model, "p + p"), "plus(uint128,uint128)");
    let named = call(&model, "f({b: true, a: 0x01020304})");
    assert_eq!(named.args.iter().map(|arg| model.text(arg.span)).collect::<Vec<_>>(), ["0x01020304", "true"]);
    assert_eq!(model.text(call(&model, "signed.fit()").args[0].span), "signed");
}

#[test]
fn a_token_transfer_is_not_a_payment() {
    let model = read(
        "pragma solidity ^0.8.0;
        interface Token { function transfer(address to, uint256 amount) external returns (bool); }
        contract Book { struct Row { uint128 debt; uint[] past; address by; } mapping(address => Row[]) public rows; }
        contract C { function f(Token t, address payable to, Book book) external {
            t.transfer(to, 1); to.transfer(2); to.call{value: 3, gas: 4}(''); book.rows(to, 0); } }",
    );
    assert_eq!(callee(&model, "t.transfer(to, 1)"), "Token.transfer(address,uint256)");
    assert_eq!(model.selector(function(&model, "Token.transfer(address,uint256)").id), Some([0xa9, 0x05, 0x9c, 0xbb]));
    for (text, kind, sent) in
        [("to.transfer(2)", LowLevel::Transfer, "2"), ("to.call{value: 3, gas: 4}('')", LowLevel::Call, "3")]
    {
        let call = call(&model, text);
        assert!(matches!(call.callee, Callee::LowLevel { kind: found, .. } if found == kind));
        assert_eq!(model.text(call.value.as_ref().unwrap().span), sent);
    }
    assert_eq!(model.type_name(&expr(&model, "book.rows(to, 0)").ty), "(uint128, address)");
}

#[test]
fn namespaced_storage_is_storage() {
    let model = read(
        "pragma solidity ^0.8.20;
        contract C {
            /// @custom:storage-location erc7201:example.main
            struct Main { mapping(address => uint96) owed; }
            bytes32 constant SLOT = keccak256(abi.encode(uint256(keccak256('example.main')) - 1)) & ~bytes32(uint256(0xff));
            function main() private pure returns (Main storage $) { assembly { $.slot := SLOT } }
            function f(uint96 x) external { main().owed[msg.sender] += x; unchecked { x - 1; } }
        }",
    );
    assert_eq!(model.structs()[0].namespace.as_deref(), Some("example.main"));
    // The example in ERC-7201.
    let slot: U256 = "0x183a6125c38840424c4a85fa12bab2ab606c4b6d0e7cc73c0c06ba5300eab500".parse().unwrap();
    assert_eq!(model.constant(expr(&model, "SLOT")), Some(slot));
    assert_eq!(namespace_slot(b"example.main"), slot);
    assert!(matches!(expr(&model, "$.slot").kind, ExprKind::Slot(id) if model[id].is_storage_pointer()));
    let owed = expr(&model, "main().owed[msg.sender]");
    assert_eq!((&owed.ty, owed.location), (&Type::Uint(96), Some(Location::Storage)));
    assert!(matches!(expr(&model, "main().owed[msg.sender] += x").kind, ExprKind::Assign { checked: true, .. }));
    assert!(matches!(expr(&model, "x - 1").kind, ExprKind::Binary { checked: false, .. }));
}

#[test]
fn constants_have_the_compilers_values() {
    for (ty, text, value) in [
        ("uint", "2 ** 256 / 2 ** 255", Some(U256::from(2))),
        ("uint", "1.5 ether + 1 days", Some(U256::from(1_500_000_000_000_086_400_u64))),
        ("uint", "uint8(uint256(0x1ff))", Some(U256::from(0xff))),
        ("int", "type(int8).min + 127", Some(U256::MAX)),
        ("uint", "type(uint256).max", Some(U256::MAX)),
        ("bytes4", "bytes4(keccak256('transfer(address,uint256)'))", Some(U256::from(0xa9059cbb_u32))),
        ("bytes2", "bytes2('a')", Some(U256::from(0x6100))),
        ("uint", "7 / 2 * 2", None),
        ("uint", "X + 1", None),
        ("uint", "1 / 0", None),
    ] {
        let model = read(&format!("{ty} constant X = {text};"));
        assert_eq!(model.constant(expr(&model, text)), value, "{text}");
    }
}

#[test]
fn assembly_has_scopes_functions_and_the_environment() {
    let model = read(
        "contract C { uint total; function f(uint x) external { assembly {
            sstore(total.slot, twice(x))
            function twice(n) -> r { r := add(n, n) }
            for { let i := 0 } lt(i, x) { i := add(i, 1) } { if eq(caller(), i) { revert(0, 0) } }
        } } }",
    );
    assert!(matches!(call(&model, "sstore(total.slot, twice(x))").callee, Callee::Opcode("sstore")));
    assert_eq!(callee(&model, "twice(x)"), "C.twice(uint256)");
    assert!(matches!(expr(&model, "caller()").kind, ExprKind::Env(Env::MsgSender)));
    let mut reverts = 0;
    function(&model, "C.f(uint256)")
        .walk_stmts(&mut |stmt| reverts += u32::from(matches!(stmt.kind, StmtKind::Revert { .. })));
    assert_eq!(reverts, 1);
}

#[test]
fn names_follow_imports_and_not_spelling() {
    let model = read_all(&[
        ("a/Vault.sol", "import '../Main.sol'; contract Vault { function a() public {} }"),
        ("b/Vault.sol", "contract Vault { function b() public {} }"),
        ("Index.sol", "import {Vault as Second} from './b/Vault.sol';"),
        (
            "Main.sol",
            "import './a/Vault.sol'; import * as Index from './Index.sol';
             contract Main { function f(Vault x, Index.Second y) external { x.a(); y.b(); } }",
        ),
    ]);
    assert_eq!(model.skipped, []);
    assert_eq!(variable(&model, "x").ty, Type::Contract(model.contract("a/Vault.sol", "Vault").unwrap().id));
    assert_eq!(variable(&model, "y").ty, Type::Contract(model.contract("b/Vault.sol", "Vault").unwrap().id));
    assert_eq!(callee(&model, "y.b()"), "Vault.b()");
}

#[test]
fn spans_are_in_the_users_bytes() {
    let model = read(
        "\u{feff}// →→→\r\ncontract C /* { */ {\r\n\t/// é\r\n\tfunction f(uint a) public payable\r\n\t\treturns (uint) {\r\n\
         \t\treturn (a + 1) * 2; } }",
    );
    let f = function(&model, "C.f(uint256)");
    let header = f.header;
    let parts =
        [header.name, header.parameters, header.visibility.unwrap(), header.mutability.unwrap(), f.docs.unwrap()];
    assert_eq!(parts.map(|span| model.text(span).trim_end()), ["f", "(uint a)", "public", "payable", "/// é"]);
    assert_eq!(header.attributes_end, header.mutability.unwrap().end);
    assert!(model.text(model.contracts()[0].body_span).starts_with("{\r\n"));
    assert_eq!(model.text(f.body.as_ref().unwrap().stmts[0].span), "return (a + 1) * 2;");
    let sum = expr(&model, "(a + 1)").span;
    assert_eq!((model.line(sum), model.function_at(sum.file, sum.start).unwrap().id), (6, f.id));
}
