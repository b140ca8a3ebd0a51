mod accepting;
mod engines;
mod reading;
mod reports;

use serde_json::Value;

use crate::support::{Ran, Scratch};

/// Deliberately vulnerable: the call on line 9 can re-enter.
const BANK: &str = "pragma solidity ^0.8.20;

contract Bank {
    mapping(address => uint256) public credit;

    function deposit() external payable { credit[msg.sender] += msg.value; }

    function withdraw() external {
        (bool sent, ) = msg.sender.call{value: credit[msg.sender]}(\"\");
        require(sent);
        credit[msg.sender] = 0;
    }
}
";

/// The same bug on the same line, for 0.4.
const OLD_BANK: &str = "pragma solidity ^0.4.19;

contract Bank {
    mapping(address => uint256) public credit;

    function () payable { credit[msg.sender] = msg.value; }

    function withdraw() {
        if (!msg.sender.call.value(credit[msg.sender])())
            throw;
        credit[msg.sender] = 0;
    }
}
";

const SOUND: &str = "pragma solidity ^0.8.20;

contract Notes {
    mapping(address => uint256) public note;

    function write(uint256 value) external { note[msg.sender] = value; }
}
";

fn scan(scratch: &Scratch, args: &[&str]) -> Ran {
    scratch.salve(&[&["scan", "--format", "json"], args].concat())
}

fn list<'a>(report: &'a Value, key: &str) -> &'a [Value] {
    report[key].as_array().unwrap_or_else(|| panic!("no `{key}` in {report}"))
}

/// Each high or medium finding as `file:line class`.
fn serious(report: &Value) -> Vec<String> {
    let findings = list(report, "findings").iter().filter(|it| it["severity"] == "high" || it["severity"] == "medium");
    findings
        .map(|it| format!("{}:{} {}", it["file"].as_str().unwrap(), it["line"], it["class"].as_str().unwrap()))
        .collect()
}
