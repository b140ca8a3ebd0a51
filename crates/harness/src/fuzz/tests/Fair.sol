// Vulnerable on purpose: a coupon can be redeemed twice. Each function is hard to call by chance.
// SPDX-License-Identifier: MIT
pragma solidity ^0.8.24;

contract Fair {
    struct Stall {
        address holder;
        uint96 price;
        uint64 opens;
    }

    // more state
    address public immutable warden;
    Stall[] public stalls;
    mapping(address => bytes32) public sealedBids;
    mapping(address => uint256) public points;
    mapping(uint256 => bool) public spent;

    constructor(address warden_) {
        warden = warden_;
    }

    function open(Stall[] calldata list) external {
        require(msg.sender == warden);
        for (uint256 i; i < list.length; i++) {
            require(list[i].price >= 1 gwei);
            stalls.push(Stall(list[i].holder, list[i].price, uint64(block.timestamp + 3 days)));
        }
    }

    function buy(uint256 id, uint8 count) external payable {
        require(block.timestamp >= stalls[id].opens && count > 1);
        require(msg.value == uint256(stalls[id].price) * count);
        points[msg.sender] += count;
    }

    function seal(bytes32 bid) external {
        sealedBids[msg.sender] = bid;
    }

    function reveal(uint256 bid, bytes32 salt) external {
        require(keccak256(abi.encode(bid, salt)) == sealedBids[msg.sender]);
        delete sealedBids[msg.sender];
    }

    function redeem(uint256 serial, uint32 worth, uint8 v, bytes32 r, bytes32 s) external {
        require(!spent[serial]);
        require(ecrecover(keccak256(abi.encode(serial, worth, msg.sender)), v, r, s) == warden);
        points[msg.sender] += worth;
    }
}
