// SPDX-License-Identifier: MIT
pragma solidity ^0.8.0;

import {MockStub} from "./MockStub.sol";

/// @notice An ERC-721 and an ERC-1155 in one. Anyone can mint it.
contract MockNft is MockStub {
    uint256 private minted;
    mapping(uint256 => address) public ownerOf;
    mapping(uint256 => address) public getApproved;
    mapping(address => mapping(address => bool)) public isApprovedForAll;
    mapping(address => uint256) private counts;
    mapping(address => mapping(uint256 => uint256)) private copies;

    event Transfer(address indexed from, address indexed to, uint256 indexed id);
    event TransferSingle(address indexed operator, address indexed from, address indexed to, uint256 id, uint256 value);

    /// @dev Ids count up from one, and go round the accounts.
    function mockFund(address[] calldata accounts, uint256 each, address spender) external {
        for (uint256 i = 0; i < accounts.length * each; i++) {
            address account = accounts[i % accounts.length];
            _move(address(0), account, ++minted);
            copies[account][1] = 1000;
            isApprovedForAll[account][spender] = true;
        }
    }

    function supportsInterface(bytes4 id) external pure returns (bool) {
        return id == 0x01ffc9a7 || id == 0x80ac58cd || id == 0xd9b67a26;
    }

    function balanceOf(address account) external view returns (uint256) {
        return counts[account];
    }

    function balanceOf(address account, uint256 id) external view returns (uint256) {
        return copies[account][id];
    }

    function mint(address to, uint256 id) external {
        _move(address(0), to, id);
    }

    function approve(address spender, uint256 id) external {
        require(ownerOf[id] == msg.sender, "mock: not the owner");
        getApproved[id] = spender;
    }

    function setApprovalForAll(address spender, bool approved) external {
        isApprovedForAll[msg.sender][spender] = approved;
    }

    function transferFrom(address from, address to, uint256 id) public {
        require(_mayMove(from) || getApproved[id] == msg.sender, "mock: not approved");
        _move(from, to, id);
    }

    function safeTransferFrom(address from, address to, uint256 id) external {
        safeTransferFrom(from, to, id, "");
    }

    function safeTransferFrom(address from, address to, uint256 id, bytes memory data) public {
        transferFrom(from, to, id);
        _notify(to, abi.encodeWithSelector(0x150b7a02, msg.sender, from, id, data));
    }

    function safeTransferFrom(address from, address to, uint256 id, uint256 amount, bytes memory data) external {
        require(_mayMove(from) && !failing, "mock: not approved");
        copies[from][id] -= amount;
        copies[to][id] += amount;
        emit TransferSingle(msg.sender, from, to, id, amount);
        _notify(to, abi.encodeWithSelector(0xf23a6e61, msg.sender, from, id, amount, data));
    }

    function _mayMove(address from) private view returns (bool) {
        return from == msg.sender || isApprovedForAll[from][msg.sender];
    }

    function _move(address from, address to, uint256 id) private {
        require(ownerOf[id] == from && to != address(0) && !failing, "mock: transfer refused");
        if (from != address(0)) counts[from]--;
        counts[to]++;
        ownerOf[id] = to;
        delete getApproved[id];
        emit Transfer(from, to, id);
    }

    function _notify(address to, bytes memory hook) private {
        if (to.code.length == 0) return;
        (bool heard, bytes memory answer) = to.call(hook);
        require(heard && answer.length >= 32, "mock: receiver refused");
    }
}
