// SPDX-License-Identifier: MIT
pragma solidity ^0.8.0;

import {MockWallet, PlainWallet} from "./MockWallet.sol";

/// @dev The cheat codes that a witness uses.
interface WitnessVm {
    function chainId(uint256 id) external;
    function coinbase(address account) external;
    function deal(address account, uint256 balance) external;
    function etch(address account, bytes calldata code) external;
    function getBlockNumber() external view returns (uint256);
    function getBlockTimestamp() external view returns (uint256);
    function getCode(string calldata artifact) external view returns (bytes memory);
    function load(address account, bytes32 slot) external view returns (bytes32);
    function prank(address sender, address origin) external;
    function prevrandao(bytes32 value) external;
    function revertToState(uint256 id) external returns (bool);
    function roll(uint256 number) external;
    function setNonceUnsafe(address account, uint64 nonce) external;
    function snapshotState() external returns (uint256);
    function store(address account, bytes32 slot, bytes32 value) external;
    function warp(uint256 time) external;
}

abstract contract WitnessBase {
    WitnessVm internal constant vm = WitnessVm(address(uint160(uint256(keccak256("hevm cheat code")))));

    function start(uint256 chain, uint256 time, uint256 number, address miner, bytes32 randomness) internal {
        vm.chainId(chain);
        vm.warp(time);
        vm.roll(number);
        vm.coinbase(miner);
        (bool known,) = address(vm).call(abi.encodeWithSelector(vm.prevrandao.selector, randomness));
        known; // Hard forks before Paris have no such value.
    }

    function wait(uint256 time, uint256 blocks) internal {
        vm.warp(vm.getBlockTimestamp() + time);
        vm.roll(vm.getBlockNumber() + blocks);
    }

    /// @dev Runs the constructor in place, so that signatures and arguments that name the address stay valid.
    function deployAt(address place, address from, uint256 value, bytes memory creation) internal {
        vm.etch(place, creation);
        vm.setNonceUnsafe(place, 1);
        vm.prank(from, from);
        (bool done, bytes memory runtime) = place.call{value: value}("");
        must(done);
        vm.etch(place, runtime);
    }

    function makeProxy(address proxy, bytes memory code, address implementation) internal {
        vm.etch(proxy, code);
        bytes32 slot = bytes32(uint256(keccak256("eip1967.proxy.implementation")) - 1);
        vm.store(proxy, slot, bytes32(uint256(uint160(implementation))));
    }

    function makeWallet(address account) internal {
        vm.etch(account, type(PlainWallet).runtimeCode);
    }

    function reply(address wallet, MockWallet.Reply how) internal {
        vm.etch(wallet, type(MockWallet).runtimeCode);
        MockWallet(payable(wallet)).mockScript(MockWallet.Script(how, 0, false, address(0), 0, ""));
    }

    function reenter(address wallet, uint8 times, bool bubble, address to, uint256 value, bytes memory data) internal {
        vm.etch(wallet, type(MockWallet).runtimeCode);
        MockWallet(payable(wallet)).mockScript(MockWallet.Script(MockWallet.Reply.Reenter, times, bubble, to, value, data));
    }

    function send(address from, address origin, address to, uint256 value, bytes memory data) internal returns (bool done) {
        vm.prank(from, origin);
        (done,) = to.call{value: value, gas: 5_000_000}(data);
    }

    function gasOf(address from, address to, uint256 value, bytes memory data) internal returns (uint256 used) {
        uint256 state = vm.snapshotState();
        used = gasleft();
        send(from, from, to, value, data);
        used -= gasleft();
        vm.revertToState(state);
    }

    /// @dev Where one account may make the call only once, each time has its own.
    function repeat(uint160 times, address from, address to, uint256 value, bytes memory data) internal {
        for (uint160 i = 1; i <= times; i++) {
            address other = address(uint160(from) ^ i);
            vm.deal(other, value);
            if (!send(from, from, to, value, data)) send(other, other, to, value, data);
        }
    }

    function read(address to, bytes memory data, uint256 index) internal view returns (uint256 word) {
        (bool done, bytes memory output) = to.staticcall(data);
        for (uint256 i = 0; done && i < 32 && output.length >= 32 * index + 32; i++) {
            word = (word << 8) | uint8(output[32 * index + i]);
        }
    }

    /// @dev The first word of the answer that a wallet got when it called back.
    function heardBy(address wallet) internal view returns (uint256) {
        return uint256(vm.load(wallet, 0));
    }

    function gain(uint256 from, uint256 to) internal pure returns (uint256) {
        return to > from ? to - from : 0;
    }

    function must(bool done) internal pure {
        require(done, "the set-up failed");
    }
}
