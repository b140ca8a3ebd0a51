// SPDX-License-Identifier: MIT
pragma solidity ^0.8.0;

/// @notice A contract wallet that accepts whatever it is sent, within the 2300 gas of `transfer`.
contract PlainWallet {
    receive() external payable virtual {}

    fallback() external payable {
        _onHook();
        bytes32 answer = bytes32(uint256(1));
        if (msg.sig == 0x150b7a02 || msg.sig == 0xf0b9e5ba || msg.sig == 0xf23a6e61 || msg.sig == 0xbc197c81) {
            answer = msg.sig;
        }
        if (msg.sig == 0x23e30c8b) answer = keccak256("ERC3156FlashBorrower.onFlashLoan");
        assembly {
            mstore(0, answer)
            return(0, 32)
        }
    }

    function _onHook() internal virtual {}
}

/// @notice A contract wallet that works, refuses or calls back when it is paid or one of its hooks is called.
contract MockWallet is PlainWallet {
    enum Reply {
        Accept,
        Work,
        Reject,
        Exhaust,
        Reenter
    }

    struct Script {
        Reply reply;
        uint8 times;
        bool bubble;
        address to;
        uint256 value;
        bytes data;
    }

    uint256 private heard;
    Script private script;
    uint256[] private receipts;

    receive() external payable override {
        _onHook();
    }

    function mockScript(Script memory next) external {
        script = next;
    }

    function _onHook() internal override {
        Reply reply = script.reply;
        require(reply != Reply.Reject, "wallet: refused");
        while (reply == Reply.Exhaust) receipts.push(1);
        if (reply == Reply.Work) receipts.push(1);
        if (reply == Reply.Reenter && gasleft() > 22100 && script.times > 0) {
            script.times--;
            (bool done, bytes memory answer) = script.to.call{value: script.value}(script.data);
            if (done && answer.length >= 32) heard = abi.decode(answer, (uint256));
            require(done || !script.bubble, "wallet: call failed");
        }
    }
}
