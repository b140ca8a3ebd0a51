// Vulnerable on purpose: `take` pays before it books, and anyone can call `setKeeper`.
// SPDX-License-Identifier: MIT
pragma solidity ^0.8.24;

contract Till {
    bytes32 private constant IMPLEMENTATION = 0x360894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc;

    address public owner;
    address private keeper;
    uint256 public total;
    mapping(address => uint256) public held;
    mapping(address => bool) private favoured;
    uint32 private visits;
    // more state

    event Took(address indexed account, uint256 amount);

    // more code

    function initialize(address first) external {
        require(owner == address(0) && first != address(0));
        owner = first;
    }

    function put() external payable {
        held[msg.sender] += msg.value;
        total += msg.value;
        require(++visits < 70000);
    }

    function take(uint256 amount) external {
        uint256 had = held[msg.sender];
        require(amount <= had, "too much");
        require(amount <= 5000 ether, "over the limit");
        pay(amount);
        held[msg.sender] = had - amount;
        total -= amount;
        emit Took(msg.sender, amount);
    }

    function give(address to, uint256 amount) external {
        held[msg.sender] -= amount;
        held[to] += amount;
    }

    function setKeeper(address next) external {
        keeper = next;
    }

    function keeperIs(address account) external view returns (bool) {
        return keeper == account;
    }

    function isOpenTo(bytes32 secret) external view returns (bool) {
        return keccak256(abi.encode(secret)) == bytes32(total) && favoured[msg.sender];
    }

    function echidna_solvent() external view returns (bool) {
        return address(this).balance >= total;
    }

    function proxiableUUID() external pure returns (bytes32) {
        return IMPLEMENTATION;
    }

    function upgradeToAndCall(address next, bytes calldata) external payable {
        require(msg.sender == owner);
        assembly {
            sstore(IMPLEMENTATION, next)
        }
    }

    function pay(uint256 amount) private {
        (bool ok,) = msg.sender.call{value: amount}("");
        require(ok);
    }
}
