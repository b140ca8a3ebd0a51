use salve_solidity::{model::Model, project::Project};

use super::{Layout, compare, erc7201, read};

/// `source` declares `contract C`, or is the body of one.
fn layout(source: &str) -> Layout {
    let source = if source.contains("contract C") { source.to_owned() } else { format!("contract C {{ {source} }}") };
    let sources = [("C.sol".to_owned(), format!("pragma solidity ^0.8.29;\n{source}"))];
    let model = Model::read(&Project::from_sources(sources.into(), None).unwrap());
    let contract = model.contract("C.sol", "C").unwrap_or_else(|| panic!("{source}: {:?}", model.skipped));
    read(&model, contract.id).unwrap()
}

fn problems(old: &str, new: &str) -> String {
    itertools::join(compare(&layout(old), &layout(new), &|_| false), "\n")
}

#[track_caller]
fn accepted(old: &str, new: &str) {
    assert_eq!(problems(old, new), "");
}

#[track_caller]
fn refused(old: &str, new: &str, because: &str) {
    let found = problems(old, new);
    assert!(found.contains(because), "wanted `{because}`, found `{found}`");
}

fn namespace(members: &str, slot: &str) -> String {
    format!(
        "/// @custom:storage-location erc7201:app.main
        struct S {{ {members} }}
        bytes32 constant SLOT = {slot};
        function _s() private pure returns (S storage s) {{ assembly {{ s.slot := SLOT }} }}
        function get() external view returns (uint256) {{ return _s().a; }}"
    )
}

#[test]
fn variables_are_packed_as_solc_packs_them() {
    let source = "struct P { uint8 a; uint256 b; } bool a; address b; uint96 c; P d; uint128[3] e; uint256 transient t; bytes1 f;";
    let positions: Vec<_> =
        layout(source).variables.iter().map(|field| (field.slot.to::<u8>(), field.offset)).collect();
    assert_eq!(positions, [(0, 0), (0, 1), (1, 0), (2, 0), (4, 0), (6, 0)]);
}

#[test]
fn appending_is_safe_and_nothing_else_is() {
    let old = "uint256 a; uint256 b;";
    accepted(old, "uint256 a; uint256 b; uint256 c;");
    refused(old, "uint256 a;", "[delete]");
    refused(old, "uint256 a; uint256 c;", "[rename]");
    refused(old, "uint256 a; bytes c;", "[replace]");
    refused(old, "uint256 b; uint256 a;", "[layoutchange]");
}

#[test]
fn an_insertion_is_told_once_with_its_cause() {
    assert_eq!(
        problems("uint256 a; uint256 b; uint256 c;", "uint256 x; uint256 a; uint256 b; uint256 c;"),
        "[insert] new `x` takes the place of `a`, which moves from slot 0 to 1; 2 later ones move too (C.sol:2)\n\
         help: declare `x` after `c`, or in an ERC-7201 namespace"
    );
}

#[test]
fn a_gap_may_be_used_if_nothing_after_it_moves() {
    let old = "uint256 a; uint256[3] __gap; uint256 z;";
    accepted(old, "uint256 a; uint256 b; uint256[2] __gap; uint256 z;");
    accepted(old, "uint256 a; uint256 b; uint256 c; bool d; uint256 z;");
    refused(old, "uint256 a; uint256 b; uint256[3] __gap; uint256 z;", "a length of 2");
    refused(old, "uint256 a; uint256 b; uint256[1] __gap; uint256 z;", "a length of 2");
    refused("uint256[3] spare; uint256 z;", "uint256 b; uint256[2] spare; uint256 z;", "[insert]");
}

#[test]
fn spare_bytes_may_be_used_but_packed_names_not_swapped() {
    accepted("bool a; uint256 z;", "bool a; bool b; uint256 z;");
    refused("bool a; bool b;", "bool b; bool a;", "moves from byte 0 to 1 of slot 0");
}

#[test]
fn a_rename_or_retype_tag_counts_only_once_a_person_accepts_it() {
    let old = "bool a; uint256 z;";
    for new in [
        "/// @custom:oz-renamed-from a\n bool b; bool c; uint256 z;",
        "/// @custom:oz-retyped-from bool\n uint8 a; uint256 z;",
    ] {
        assert_ne!(problems(old, new), "");
        assert_eq!(compare(&layout(old), &layout(new), &|_| true), []);
    }
    let wider = layout("/// @custom:oz-retyped-from bool\n uint16 a; uint256 z;");
    assert_eq!(compare(&layout(old), &wider, &|_| true)[0].kind, "layoutchange");
}

#[test]
fn a_struct_may_grow_only_where_nothing_lies_behind_it() {
    let [old, new] =
        ["uint256 a;", "uint256 a; uint256 b;"].map(|members| move |rest| format!("struct S {{ {members} }} {rest}"));
    for rest in ["uint256 z; S s;", "mapping(address => S) s; uint256 z;"] {
        accepted(&old(rest), &new(rest));
    }
    for rest in ["S s; uint256 z;", "S[] s;", "S[2] s;", "mapping(address => S[]) s;"] {
        refused(&old(rest), &new(rest), "it grows from 1 to 2 slots");
    }
}

#[test]
fn each_kind_of_type_change_is_named() {
    for (old, new, kind) in [
        ("uint256 a;", "int256 a;", "obvious mismatch"),
        ("type T is uint8; T a;", "type T is uint16; T a;", "type resize"),
        ("uint256[2] a;", "uint256[3] a;", "array grow"),
        ("uint256[2] a;", "uint256[1] a;", "array shrink"),
        ("uint256[1] a;", "uint256[] a;", "array dynamic"),
        ("uint256[] a;", "uint128[] a;", "array value"),
        ("mapping(uint8 => bool) a;", "mapping(bytes1 => bool) a;", "mapping key"),
        ("mapping(uint8 => bool) a;", "mapping(uint8 => uint8) a;", "mapping value"),
        ("struct S { bool x; bool y; } S a;", "struct S { bool y; } S a;", "struct members"),
        ("enum E { X, Y } mapping(E => bool) a;", "enum E { Y, X } mapping(E => bool) a;", "enum members"),
        ("function() external a;", "function() internal a;", "visibility change"),
        ("Missing a;", "Missing a;", "unknown type"),
    ] {
        refused(old, new, kind);
    }
}

#[test]
fn harmless_type_changes_are_tolerated() {
    accepted("address a;", "C a;");
    accepted("C a;", "address payable a;");
    accepted("enum E { X } E a; bool b;", "enum E { X, Y } E a; bool b;");
    accepted("mapping(uint8 => uint256[2]) a;", "mapping(uint8 => uint256[3]) a;");
}

#[test]
fn any_layout_passes_against_itself() {
    let source = "enum E { X } struct T { T[] kids; mapping(E => T) named; } mapping(E => T) a; T b; uint8[40] __gap;";
    accepted(source, source);
    let twins = "contract A { uint256 private x; uint256[2] private __gap; } contract C is A { uint256 private x; uint256[2] private __gap; }";
    accepted(twins, twins);
}

#[test]
fn a_namespace_keeps_its_members_and_its_slot() {
    let slot = format!("{:#066x}", erc7201("app.main"));
    let old = namespace("uint256 a;", &slot);
    accepted("", &old);
    accepted(&old, &namespace("uint256 a; uint256 b;", &slot));
    refused(&old, &namespace("uint256 b; uint256 a;", &slot), "in namespace `erc7201:app.main`, new `b`");
    refused(&old, &namespace("uint256 a;", "keccak256('elsewhere')"), "[namespace-slot]");
    refused("", &namespace("uint256 a;", "keccak256('elsewhere')"), &slot);
    refused("uint256 z;", &format!("uint256 z;\n{}", namespace("uint256 a;", "0")), "on top of `z`");
    refused(&old, "", "[delete-namespace]");
}

#[test]
fn an_untagged_struct_at_a_fixed_slot_is_compared_too() {
    let untagged = |members| namespace(members, "keccak256('app')").replace("@custom:storage-location", "");
    refused(&untagged("uint256 a;"), &untagged("uint256 b; uint256 a;"), "struct members");
}

#[test]
fn a_namespace_slot_keeps_its_leading_zeros() {
    let known = "0x183a6125c38840424c4a85fa12bab2ab606c4b6d0e7cc73c0c06ba5300eab500";
    assert_eq!(format!("{:#066x}", erc7201("example.main")), known);
    let id = (0..).map(|number| format!("app.{number}")).find(|id| erc7201(id).leading_zeros() >= 8).unwrap();
    let wrong = namespace("uint256 a;", "keccak256('elsewhere')").replace("app.main", &id);
    refused("", &wrong, "use 0x00");
}

#[test]
fn the_base_of_a_layout_is_256_bits_and_may_not_change() {
    let at = |base| format!("contract C layout at {base} {{ uint256 a; }}");
    accepted(&at("2**200"), &at("0x100000000000000000000000000000000000000000000000000"));
    refused(&at("2**200"), &at("2**201"), "[layoutchange]");
    refused(&at("1"), "uint256 a;", "from slot 1 to 0");
}

#[test]
fn a_base_with_storage_may_not_come_first() {
    let guard = "contract Guard { uint256 private _status; }";
    refused(
        "uint256 a;",
        &format!("{guard} contract C is Guard {{ uint256 a; }}"),
        "new `_status` takes the place of `a`",
    );
}
