// SPDX-License-Identifier: MIT
pragma solidity ^0.8.0;

/// @notice Stands in for any contract. It gives the answers that it was taught, and zeros otherwise.
contract MockStub {
    mapping(bytes4 => bytes) private answers;
    bool internal failing;

    receive() external payable virtual {
        require(!failing, "mock: failing");
    }

    fallback() external payable {
        require(!failing, "mock: failing");
        bytes memory answer = answers[msg.sig];
        if (answer.length == 0) answer = new bytes(512);
        assembly {
            return(add(answer, 32), mload(answer))
        }
    }

    function mockAnswer(bytes4 selector, bytes calldata answer) external {
        answers[selector] = answer;
    }

    function mockFail(bool value) external {
        failing = value;
    }
}
