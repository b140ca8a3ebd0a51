// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

/// @notice Reads many views in one `eth_call`. It is never deployed: its constructor returns the answers as its code.
contract ViewReader {
    uint256 private constant GAS_PER_VIEW = 1_000_000;

    /// @dev Returns two words for each call: whether it answered, and the first word of the answer.
    constructor(address target, bytes[] memory calls) {
        uint256[] memory words = new uint256[](2 * calls.length);
        for (uint256 i = 0; i < calls.length; i++) {
            (bool answered, bytes memory answer) = target.staticcall{gas: GAS_PER_VIEW}(calls[i]);
            if (answered && answer.length >= 32) (words[2 * i], words[2 * i + 1]) = (1, abi.decode(answer, (uint256)));
        }
        assembly ("memory-safe") {
            return(add(words, 32), mul(mload(words), 32))
        }
    }
}
