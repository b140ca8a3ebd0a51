// Vulnerable on purpose: one example of each class for the knowledge base. Never deploy it.
// SPDX-License-Identifier: MIT
pragma solidity ^0.4.24;

interface Token {
    function transfer(address to, uint256 amount) external returns (bool);
    function transferFrom(address from, address to, uint256 amount) external returns (bool);
    function balanceOf(address account) external view returns (uint256);
}

interface Market {
    function latestRoundData() external view returns (uint80, int256, uint256, uint256, uint80);
    function getReserves() external view returns (uint256, uint256, uint32);
    function swap(uint256 amountIn, uint256 leastOut, address to) external returns (uint256);
}

contract Examples {
    struct Note {
        address author;
        uint256 amount;
    }

    address owner;
    address signer;
    address code;
    address pendingCode;
    address leader;
    Token token;
    Market market;
    uint256 supply;
    uint256 price;
    uint256 readyAt;
    address[] members;
    mapping(address => uint256) credit;
    mapping(uint256 => uint256) tally;
    mapping(address => bool) voted;
    mapping(uint256 => Note) notes;

    /// @custom:bug reentrancy the whole balance is sent before it is cleared
    function withdrawAll() external {
        uint256 amount = credit[msg.sender];
        require(amount > 0);
        bool sent = msg.sender.call.value(amount)("");
        require(sent);
        credit[msg.sender] = 0;
    }

    /// @custom:bug reentrancy an amount is sent before it is debited
    function withdraw(uint256 amount) external {
        require(credit[msg.sender] >= amount);
        require(msg.sender.call.value(amount)(""));
        credit[msg.sender] -= amount;
    }

    /// @custom:bug access-control anyone can send the contract's ether anywhere
    function sweep(address to) external {
        to.transfer(address(this).balance);
    }

    /// @custom:bug access-control anyone can destroy the contract
    function close() external {
        selfdestruct(msg.sender);
    }

    /// @custom:bug tx-origin a payment is authorised by the transaction's origin
    function spend(address to, uint256 amount) external {
        require(tx.origin == owner);
        to.transfer(amount);
    }

    /// @custom:bug unprotected-initializer the set-up makes any caller the owner, any number of times
    function setUp(Token asset) external {
        owner = msg.sender;
        token = asset;
    }

    /// @custom:bug unprotected-upgrade anyone can replace the code and run it
    function upgrade(address next, bytes data) external {
        code = next;
        require(code.delegatecall(data));
    }

    /// @custom:bug unsafe-delegatecall the caller picks the code that runs on this storage
    function run(address target, bytes data) external {
        require(target.delegatecall(data));
    }

    /// @custom:bug arbitrary-from tokens are pulled from any account and credited to the caller
    function depositFrom(address from, uint256 amount) external {
        require(token.transferFrom(from, address(this), amount));
        credit[msg.sender] += amount;
    }

    /// @custom:bug unchecked-call a balance is cleared although its payment may fail
    function release(address to) external {
        uint256 amount = credit[to];
        credit[to] = 0;
        to.send(amount);
    }

    /// @custom:bug unchecked-transfer a deposit is credited although the token may return false
    function deposit(uint256 amount) external {
        token.transferFrom(msg.sender, address(this), amount);
        credit[msg.sender] += amount;
    }

    /// @custom:bug arithmetic a total wraps before it is compared with the balance
    function payEach(address[] receivers, uint256 each) external {
        uint256 total = receivers.length * each;
        require(credit[msg.sender] >= total);
        credit[msg.sender] -= total;
        for (uint256 i = 0; i < receivers.length; i++) {
            credit[receivers[i]] += each;
        }
    }

    /// @custom:bug signature-replay a signed payment is never marked as used
    function redeem(address to, uint256 amount, uint8 v, bytes32 r, bytes32 s) external {
        require(ecrecover(keccak256(abi.encodePacked(to, amount)), v, r, s) == signer);
        to.transfer(amount);
    }

    /// @custom:bug stale-oracle a feed's answer sets a price whatever its age
    function buy() external payable {
        (, int256 answer,,,) = market.latestRoundData();
        require(answer > 0);
        credit[msg.sender] += msg.value * uint256(answer) / 1e8;
    }

    /// @custom:bug spot-price a loan is sized by a pool's present reserves
    function borrow(uint256 amount) external {
        (uint256 base, uint256 quote,) = market.getReserves();
        require(amount <= credit[msg.sender] * quote / base);
        require(token.transfer(msg.sender, amount));
    }

    /// @custom:bug share-inflation shares are priced by a balance that a gift can raise
    function mint(uint256 amount) external {
        uint256 shares = supply == 0 ? amount : amount * supply / token.balanceOf(address(this));
        supply += shares;
        credit[msg.sender] += shares;
        require(token.transferFrom(msg.sender, address(this), amount));
    }

    /// @custom:bug msg-value-loop one payment is credited to every account of a list
    function fundAll(address[] accounts) external payable {
        for (uint256 i = 0; i < accounts.length; i++) {
            credit[accounts[i]] += msg.value;
        }
    }

    /// @custom:bug denial-of-service a leader who refuses the refund cannot be outbid
    function bid() external payable {
        require(msg.value > price);
        leader.transfer(price);
        leader = msg.sender;
        price = msg.value;
    }

    /// @custom:bug denial-of-service one member who refuses ether stops every payment
    function payMembers() external {
        for (uint256 i = 0; i < members.length; i++) {
            members[i].transfer(credit[members[i]]);
            credit[members[i]] = 0;
        }
    }

    /// @custom:bug flash-vote a vote weighs what the voter holds at that moment
    function vote(uint256 proposal) external {
        require(!voted[msg.sender]);
        voted[msg.sender] = true;
        tally[proposal] += token.balanceOf(msg.sender);
    }

    /// @custom:bug missing-timelock a queued change is applied without waiting for its time
    function applyQueued() external {
        require(msg.sender == owner);
        require(readyAt != 0);
        code = pendingCode;
        delete readyAt;
    }

    /// @custom:bug bad-randomness a prize is drawn from the last block's hash
    function flip() external payable {
        if (uint256(keccak256(abi.encodePacked(blockhash(block.number - 1), msg.sender))) % 2 == 0) {
            msg.sender.transfer(msg.value * 2);
        }
    }

    /// @custom:bug timestamp the last digits of the time pick the winner
    function spin() external payable {
        require(msg.value == price);
        if (block.timestamp % 10 == 0) {
            msg.sender.transfer(address(this).balance);
        }
    }

    /// @custom:bug front-running a trade accepts any price
    function trade(uint256 amount) external {
        require(token.transferFrom(msg.sender, address(this), amount));
        market.swap(amount, 0, msg.sender);
    }

    /// @custom:bug uninitialized-storage a local record points at the first slots
    function note(uint256 id, uint256 amount) external {
        Note storage fresh;
        fresh.author = msg.sender;
        fresh.amount = amount;
        notes[id] = fresh;
    }

    /// @custom:bug logic a balance is paid and never cleared
    function refund() external {
        require(credit[msg.sender] > 0);
        msg.sender.transfer(credit[msg.sender]);
    }
}
