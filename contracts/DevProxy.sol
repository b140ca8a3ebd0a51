// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

/// @notice The ERC-1967 proxy of `salve dev`, for local chains only. It creates its first implementation itself, so
/// that the proxy takes the address of its deployer's next nonce.
contract DevProxy {
    bytes32 private constant IMPLEMENTATION_SLOT = 0x360894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc;
    bytes32 private constant ADMIN_SLOT = 0xb53127684a568b3173ae13b9f8a6016e243e63b6e8ee1178d6a717850b5d6103;
    bytes4 private constant UPGRADE_TO_AND_CALL = 0x4f1ef286;

    address private immutable admin;

    event Upgraded(address indexed implementation);

    error NoCode(address implementation);

    /// @param admin_ Zero if the implementation has its own upgrade function; otherwise the account that may upgrade.
    constructor(bytes memory creation, bytes memory initialization, address admin_) payable {
        admin = admin_;
        address implementation;
        assembly ("memory-safe") {
            implementation := create(0, add(creation, 32), mload(creation))
            sstore(ADMIN_SLOT, admin_)
        }
        _upgrade(implementation, initialization);
    }

    fallback(bytes calldata data) external payable returns (bytes memory) {
        address implementation;
        if (admin != address(0) && msg.sender == admin && msg.sig == UPGRADE_TO_AND_CALL) {
            bytes memory migration;
            (implementation, migration) = abi.decode(data[4:], (address, bytes));
            _upgrade(implementation, migration);
            return "";
        }
        assembly ("memory-safe") {
            implementation := sload(IMPLEMENTATION_SLOT)
        }
        return _delegate(implementation, data);
    }

    function _upgrade(address implementation, bytes memory data) private {
        if (implementation.code.length == 0) revert NoCode(implementation);
        assembly ("memory-safe") {
            sstore(IMPLEMENTATION_SLOT, implementation)
        }
        emit Upgraded(implementation);
        if (data.length > 0) _delegate(implementation, data);
    }

    function _delegate(address implementation, bytes memory data) private returns (bytes memory) {
        (bool done, bytes memory output) = implementation.delegatecall(data);
        if (done) return output;
        assembly ("memory-safe") {
            revert(add(output, 32), mload(output))
        }
    }
}
