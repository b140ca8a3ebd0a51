//! Gate 5's outside tools.

use salve_exec::tools;

use super::{TIP_JAR, assert_gate, fixed, replaced};
use crate::support::Scratch;

/// `test_reason` pins a revert message, which the fuzzer does not compare. The others hold only in a sandbox.
const TESTS: &str = r#"pragma solidity ^0.8.24;
import {TipJar} from "../src/TipJar.sol";
interface Vm {
    function ffi(string[] calldata) external returns (bytes memory);
    function envOr(string calldata, uint256) external view returns (uint256);
    function readFile(string calldata) external view returns (string memory);
}
contract TipJarTest {
    Vm constant vm = Vm(0x7109709ECfa91a80626fF3989D68f67F5b1DD12D);
    function test_reason() external {
        TipJar jar = new TipJar();
        try jar.upgradeTo(address(0)) { revert(); } catch Error(string memory why) { require(bytes(why).length == 9); }
    }
    /// forge-config: default.ffi = true
    function test_no_ffi() external {
        string[] memory command = new string[](1);
        command[0] = "true";
        try vm.ffi(command) { revert(); } catch {}
    }
    function test_no_dotenv() external view {
        require(vm.envOr("FIXTURE_SECRET", 0) == 0);
        try vm.readFile(".env") { revert(); } catch {}
    }
    function test_broken_all_along() external pure { revert(); }
}"#;

#[test]
fn the_projects_tests_run_in_a_sandbox_and_can_refuse_a_patch() {
    let scratch = Scratch::with(&[
        ("jar/foundry.toml", "[profile.default]\nffi = true\nfs_permissions = [{ access = 'read', path = './' }]"),
        ("jar/.env", "FIXTURE_SECRET=1"),
        ("jar/src/TipJar.sol", TIP_JAR),
        ("jar/test/TipJar.t.sol", TESTS),
        ("good.sol", &fixed()),
        ("reworded.sol", &replaced(&fixed(), "not owner", "no")),
    ]);
    let verify = |new| {
        let salve = scratch.command(&["verify", "jar/src/TipJar.sol", new, "--gates", "5", "--format", "json"]);
        crate::support::Ran::from(salve.env("SALVE_FORGE", tools::forge().unwrap()).run().unwrap()).json()
    };
    assert_gate(&verify("good.sol"), 5, "pass", "3 of the project's tests still pass");
    assert_gate(&verify("reworded.sol"), 5, "fail", "test_reason() passed before");
    assert_eq!(scratch.read("jar/src/TipJar.sol"), TIP_JAR);
    assert!(!scratch.path().join("jar/out").exists());
}

#[test]
#[ignore = "needs Echidna and crytic-compile on PATH"]
fn echidna_checks_the_contracts_properties() {
    let property =
        "function echidna_owned() external view returns (bool) { return owner != address(0); }\n    function tip(";
    let [old, new] = [TIP_JAR, &fixed()].map(|source| replaced(source, "function tip(", property));
    let scratch = Scratch::with(&[("old/A.sol", &old), ("A.sol", &new)]);
    let report = scratch.salve(&["verify", "old/A.sol", "A.sol", "--format", "json"]).json();
    assert_gate(&report, 5, "pass", "Echidna breaks no property");
}
