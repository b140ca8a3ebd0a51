// VULNERABLE ON PURPOSE: this is the contract that salve's demo heals. Never deploy it with real funds.
// SPDX-License-Identifier: MIT
pragma solidity ^0.8.22;

import {OwnableUpgradeable} from "@openzeppelin/contracts-upgradeable/access/OwnableUpgradeable.sol";
import {UUPSUpgradeable} from "@openzeppelin/contracts-upgradeable/proxy/utils/UUPSUpgradeable.sol";

/// @notice Holds ether for its depositors.
contract VulnerableVault is OwnableUpgradeable, UUPSUpgradeable {
    /// @notice The wei that each account may withdraw.
    mapping(address account => uint256) public balances;

    event Deposited(address indexed account, uint256 amount);
    event Withdrawn(address indexed account, uint256 amount);

    error NothingToWithdraw();
    error TransferFailed();

    /// @custom:oz-upgrades-unsafe-allow constructor
    constructor() {
        _disableInitializers();
    }

    /// @param initialOwner The account that may upgrade the vault.
    function initialize(address initialOwner) external initializer {
        __Ownable_init(initialOwner);
    }

    /// @notice Books the ether sent to the caller.
    function deposit() external payable {
        balances[msg.sender] += msg.value;
        emit Deposited(msg.sender, msg.value);
    }

    /// @notice Pays the caller's whole balance.
    function withdraw() external {
        uint256 amount = balances[msg.sender];
        if (amount == 0) revert NothingToWithdraw();

        (bool paid,) = msg.sender.call{value: amount}("");
        if (!paid) revert TransferFailed();

        balances[msg.sender] = 0;
        emit Withdrawn(msg.sender, amount);
    }

    function _authorizeUpgrade(address) internal override onlyOwner {}
}
