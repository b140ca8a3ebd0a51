// SPDX-License-Identifier: MIT
pragma solidity ^0.8.0;

import {MockToken} from "./MockToken.sol";

/// @notice An exchange in Uniswap's style: pair, pool and router in one. Its resting price is one for one.
contract MockPair is MockToken {
    uint256 private constant DEPTH = 1e24;

    address public token0;
    address public token1;
    /// @dev How far a trade has pushed the spot price: each reserve moves by this power of two.
    int8 private skew;

    function mockTokens(address first, address second) external {
        (token0, token1) = (first, second);
        _stock();
    }

    function mockSkew(int8 value) external {
        skew = value;
        _stock();
    }

    function getReserves() public view returns (uint112, uint112, uint32) {
        return (uint112(_shift(DEPTH, -skew)), uint112(_shift(DEPTH, skew)), uint32(block.timestamp));
    }

    function slot0() external view returns (uint160, int24, uint16, uint16, uint16, uint8, bool) {
        return (uint160(_shift(1 << 96, skew)), int24(skew) * 13863, 0, 100, 100, 0, true);
    }

    function observe(uint32[] calldata times) external pure returns (int56[] memory, uint160[] memory) {
        return (new int56[](times.length), new uint160[](times.length));
    }

    function price0CumulativeLast() public view returns (uint256) {
        return block.timestamp << 112;
    }

    function price1CumulativeLast() external view returns (uint256) {
        return price0CumulativeLast();
    }

    function getAmountsOut(uint256 amount, address[] memory path) public view returns (uint256[] memory amounts) {
        amounts = new uint256[](path.length);
        amounts[0] = amount;
        amounts[path.length - 1] = _shift(amount, path[0] == token1 ? -2 * skew : 2 * skew);
    }

    function swapExactTokensForTokens(uint256 amount, uint256 least, address[] memory path, address to, uint256)
        external
        returns (uint256[] memory amounts)
    {
        amounts = getAmountsOut(amount, path);
        uint256 last = path.length - 1;
        require(amounts[last] >= least, "mock: too little out");
        MockToken(payable(path[0])).burn(msg.sender, amount);
        MockToken(payable(path[last])).mint(to, amounts[last]);
    }

    /// @dev Some code reads the price from the pair's balances, so they follow the reserves.
    function _stock() private {
        (uint112 first, uint112 second,) = getReserves();
        _hold(MockToken(payable(token0)), first);
        _hold(MockToken(payable(token1)), second);
    }

    function _hold(MockToken token, uint256 amount) private {
        token.burn(token.balanceOf(address(this)));
        token.mint(address(this), amount);
    }

    function _shift(uint256 value, int8 by) private pure returns (uint256) {
        return by < 0 ? value >> uint8(-by) : value << uint8(by);
    }
}
