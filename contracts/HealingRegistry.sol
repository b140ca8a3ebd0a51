// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

/// @notice A public record of healed contracts, one per chain, so that a healed contract gains no code of salve's.
/// @dev Anyone can record. Trust an entry as far as you trust its `reporter`.
contract HealingRegistry {
    event HealingComplete(
        address indexed proxy,
        address indexed reporter,
        address oldImplementation,
        address newImplementation,
        bytes32 evidenceHash
    );

    /// @notice Records that `proxy` was upgraded, on the evidence whose hash is given.
    function record(address proxy, address oldImplementation, address newImplementation, bytes32 evidenceHash)
        external
    {
        emit HealingComplete(proxy, msg.sender, oldImplementation, newImplementation, evidenceHash);
    }
}
