// SPDX-License-Identifier: MIT
pragma solidity ^0.8.0;

/// @notice Foreign code. Run in another contract's context, it leaves a mark there and does nothing else.
contract MockMarker {
    bytes32 private constant IMPLEMENTATION = 0x360894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc;
    bytes32 private constant MARK = keccak256("salve.mark");

    receive() external payable {
        _mark();
    }

    fallback() external payable {
        _mark();
    }

    function proxiableUUID() external pure returns (bytes32) {
        return IMPLEMENTATION;
    }

    /// @dev OpenZeppelin before 4.5 tests a new implementation by upgrading back through it.
    function upgradeTo(address next) external {
        assembly {
            sstore(IMPLEMENTATION, next)
        }
    }

    function _mark() private {
        bytes32 slot = MARK;
        assembly {
            sstore(slot, add(sload(slot), 1))
        }
    }
}
