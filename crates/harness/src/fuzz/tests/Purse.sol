// Vulnerable on purpose: `take` pays before it books.
pragma solidity ^0.4.24;

contract Purse {
    // more state
    mapping(address => uint256) held;

    function() public payable {
        held[msg.sender] += msg.value;
    }

    function take() public {
        uint256 amount = held[msg.sender];
        require(msg.sender.call.value(amount)());
        held[msg.sender] = 0;
    }

    function heldBy(address account) public view returns (uint256) {
        return held[account];
    }
}
