// SPDX-License-Identifier: MIT
pragma solidity ^0.8.0;

/// @notice Stands in for any contract. It gives the answers that it was taught, and zeros otherwise.
contract MockStub {
    mapping(bytes4 => bytes) private answers;
    /// @dev Where in the calldata the amount ends that a function answers with.
    mapping(bytes4 => uint256) private echoes;
    bool internal failing;

    receive() external payable virtual {
        require(!failing, "mock: failing");
    }

    fallback() external payable {
        require(!failing, "mock: failing");
        bytes memory answer = answers[msg.sig];
        uint256 end = echoes[msg.sig];
        if (end != 0) answer = msg.data[end - 32:end];
        if (answer.length == 0) answer = new bytes(512);
        uint256 time = _time();
        assembly {
            // A word of all ones stands for the time.
            for { let i := mload(answer) } i { i := sub(i, 32) } {
                if iszero(not(mload(add(answer, i)))) { mstore(add(answer, i), time) }
            }
            return(add(answer, 32), mload(answer))
        }
    }

    function mockAnswer(bytes4 selector, bytes calldata answer) external {
        answers[selector] = answer;
    }

    function mockEcho(bytes4 selector, uint256 position) external {
        echoes[selector] = 36 + 32 * position;
    }

    function mockFail(bool value) external {
        failing = value;
    }

    function _time() internal view virtual returns (uint256) {
        return block.timestamp;
    }
}
