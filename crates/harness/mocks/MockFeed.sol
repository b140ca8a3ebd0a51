// SPDX-License-Identifier: MIT
pragma solidity ^0.8.0;

import {MockStub} from "./MockStub.sol";

/// @notice A price feed in Chainlink's style, with 8 decimals. Its answer is fresh until it is told otherwise.
contract MockFeed is MockStub {
    int256 public latestAnswer;
    uint256 private age;
    uint80 private roundsBehind;

    function mockPrice(int256 price) external {
        latestAnswer = price;
    }

    /// @dev An age beyond the present time gives the earliest time, and the greatest age gives the latest.
    function mockAge(uint256 value) external {
        age = value;
    }

    function mockRoundsBehind(uint80 rounds) external {
        roundsBehind = rounds;
    }

    function decimals() external pure returns (uint8) {
        return 8;
    }

    function latestRound() external pure returns (uint256) {
        return 100;
    }

    function latestTimestamp() public view returns (uint256) {
        if (age == type(uint256).max) return age;
        return age < block.timestamp ? block.timestamp - age : 1;
    }

    function latestRoundData() public view returns (uint80, int256, uint256, uint256, uint80) {
        require(!failing, "mock: failing");
        return (100, latestAnswer, latestTimestamp(), latestTimestamp(), 100 - roundsBehind);
    }

    function getRoundData(uint80) external view returns (uint80, int256, uint256, uint256, uint80) {
        return latestRoundData();
    }

    /// @dev Pyth's form: price, confidence, exponent and time.
    function getPriceUnsafe(bytes32) public view returns (int64, uint64, int32, uint256) {
        return (int64(latestAnswer), 0, -8, latestTimestamp());
    }

    function getPriceNoOlderThan(bytes32 id, uint256 limit) external view returns (int64, uint64, int32, uint256) {
        require(age <= limit, "mock: stale");
        return getPriceUnsafe(id);
    }

    function _time() internal view override returns (uint256) {
        return latestTimestamp();
    }
}
