use salve_solidity::{model::Model, project::Project};

use super::hazards;

const BASES: &str = "
    contract Once {
        bool used;
        modifier initializer() { require(!used); _; used = true; }
        modifier onlyInitializing() { _; }
        function _lock() internal { used = true; }
    }
    contract A is Once { uint256 a; function __A_init() internal onlyInitializing { a = 1; } }
    contract B is Once { uint256 b; function __B_init() internal onlyInitializing { b = 1; } }";

fn kinds_with(source: &str, links: &[String], waivers: bool) -> Vec<&'static str> {
    let sources = [("C.sol".to_owned(), format!("pragma solidity ^0.8.29;\n{BASES}\n{source}"))];
    let model = Model::read(&Project::from_sources(sources.into(), None).unwrap());
    let contract = model.contract("C.sol", "C").unwrap_or_else(|| panic!("{source}: {:?}", model.skipped));
    hazards(&model, contract.id, links, &|_| waivers).iter().map(|hazard| hazard.problem.kind).collect()
}

fn kinds(source: &str) -> Vec<&'static str> {
    kinds_with(source, &[], true)
}

#[test]
fn each_hazard_is_found() {
    let start = "function initialize() external initializer";
    for (source, kind) in [
        ("contract C { uint256 x; constructor() { x = 1; } }", "constructor"),
        ("contract C { uint256 x = 1; }", "state-variable-assignment"),
        ("contract C { uint256 immutable x = 1; }", "state-variable-immutable"),
        ("contract C { function f(address a) external { a.delegatecall(''); } }", "delegatecall"),
        (
            "contract C { function f(address a) external { assembly { pop(delegatecall(0, a, 0, 0, 0, 0)) } } }",
            "delegatecall",
        ),
        (
            "library L { function k() internal { selfdestruct(payable(0)); } } contract C { function f() external { L.k(); } }",
            "selfdestruct",
        ),
        ("contract C { struct S { function() internal f; } mapping(uint256 => S) s; }", "internal-function-storage"),
        ("contract C is A {}", "missing-initializer"),
        (&format!("contract C is A, B {{ {start} {{ __A_init(); }} }}"), "missing-initializer-call"),
        (&format!("contract C is A {{ {start} {{ __A_init(); __A_init(); }} }}"), "duplicate-initializer-call"),
        (&format!("contract C is A, B {{ {start} {{ __B_init(); __A_init(); }} }}"), "incorrect-initializer-order"),
    ] {
        assert_eq!(kinds(source), [kind], "{source}");
    }
    assert_eq!(kinds_with("contract C {}", &["Maths".to_owned()], true), ["external-library-linking"]);
}

#[test]
fn a_namespace_may_not_be_declared_twice_or_hold_the_layouts_base() {
    let tagged = |name| format!("/// @custom:storage-location erc7201:example.main\n struct {name} {{ uint256 a; }}\n");
    assert_eq!(
        kinds(&format!("contract P {{ {} }} contract C is P {{ {} }}", tagged("S"), tagged("T"))),
        ["namespace-conflict"]
    );
    let base = super::erc7201("example.main");
    assert_eq!(kinds(&format!("contract C layout at {base:#x} {{ {} }}", tagged("S"))), ["namespace-conflict"]);
}

#[test]
fn safe_lookalikes_are_left_alone() {
    let guard = "contract Guard {
        bytes32 constant SLOT = keccak256('guard');
        constructor() { bytes32 slot = SLOT; assembly { sstore(slot, 1) } }
        modifier locked() { _; }
    }";
    for source in [
        "contract C is A, B { constructor() { _lock(); } function initialize() external initializer { __A_init(); __B_init(); } }",
        "contract C { address o; constructor() { o = address(1); } function init(address a) external { require(o == address(0)); o = a; } }",
        "contract C { uint256 constant X = 1; function() external callback; }",
        "contract P { function _unused(address a) internal { a.delegatecall(''); } } contract C is P {}",
        &format!("{guard} contract C is Guard {{}}"),
    ] {
        assert_eq!(kinds(source), [""; 0], "{source}");
    }
}

#[test]
fn a_waiver_counts_only_where_it_is_honoured() {
    let inner = "library L { function d() internal { address(0).delegatecall(''); } }";
    let tagged =
        |tag| format!("{inner} contract C {{\n/// @custom:{tag} delegatecall\nfunction f() external {{ L.d(); }} }}");
    assert_eq!(kinds(&tagged("oz-upgrades-unsafe-allow")), ["delegatecall"]);
    let reachable = tagged("oz-upgrades-unsafe-allow-reachable");
    assert_eq!(kinds(&reachable), [""; 0]);
    assert_eq!(kinds_with(&reachable, &[], false), ["delegatecall"]);
}
