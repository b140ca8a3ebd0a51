// SPDX-License-Identifier: MIT
pragma solidity 0.8.39;

interface IProxiable {
    function proxiableUUID() external view returns (bytes32);
}

interface IAccessManager {
    function canCall(address caller, address target, bytes4 selector) external view returns (bool, uint32);
}

/// @notice An implementation that stops a proxy: it refuses every state change, answers a list of views from the
/// code that it replaced, and lets only the proxy's authority upgrade again. It has no storage of its own.
contract Frozen {
    /// @notice Who may upgrade out of the freeze.
    enum Guard {
        // Nobody through this code: a proxy admin or a beacon holds the authority.
        Outside,
        // The account `authority`.
        Account,
        // Whoever holds `role` in the frozen contract.
        Role,
        // Whoever the access manager `authority` allows.
        Manager
    }

    bytes32 private constant IMPLEMENTATION_SLOT = 0x360894a13ba1a3210667c828492db98dca3e2076cc3735a920a3ca505d382bbc;
    bytes4 private constant UPGRADE_TO_AND_CALL = 0x4f1ef286;

    /// @notice Tells upgrade tools that `upgradeToAndCall` makes no call when its data is empty.
    string public constant UPGRADE_INTERFACE_VERSION = "5.0.0";

    /// @notice The implementation that was frozen, whose code answers the views.
    address public immutable frozenImplementation;

    address private immutable self = address(this);
    /// @dev A contract whose code is a zero byte and then the allowed selectors.
    address private immutable viewList;
    Guard private immutable guard;
    address private immutable authority;
    bytes32 private immutable role;

    event Upgraded(address indexed implementation);

    error ContractFrozen();
    error NotTheAuthority(address caller);
    error NotUpgradeable(address implementation);
    error TooManyViews();
    error WrongCallContext();

    /// @param views The selectors to answer, four bytes each.
    constructor(address implementation, bytes memory views, Guard guard_, address authority_, bytes32 role_) {
        // Creation code that returns all that follows its own ten bytes.
        bytes memory creation = abi.encodePacked(hex"61", uint16(views.length + 1), hex"80600a3d393df300", views);
        address list;
        assembly ("memory-safe") {
            list := create(0, add(creation, 32), mload(creation))
        }
        if (list == address(0)) revert TooManyViews();
        (frozenImplementation, viewList, guard, authority, role) = (implementation, list, guard_, authority_, role_);
    }

    fallback(bytes calldata data) external returns (bytes memory) {
        if (data.length < 4 || !_isView(msg.sig)) revert ContractFrozen();
        (bool answered, bytes memory answer) = _ask(data);
        if (!answered) _revertWith(answer);
        return answer;
    }

    /// @notice Runs `data` on the frozen code and always reverts, with the outcome, so that nothing it does lasts.
    function runAndRevert(bytes calldata data) external {
        (bool answered, bytes memory answer) = frozenImplementation.delegatecall(data);
        _revertWith(abi.encode(answered, answer));
    }

    /// @notice ERC-1822. It refuses to answer through a proxy, so that no proxy is upgraded to a proxy.
    function proxiableUUID() external view returns (bytes32) {
        if (address(this) != self) revert WrongCallContext();
        return IMPLEMENTATION_SLOT;
    }

    /// @notice Ends the freeze.
    function upgradeTo(address implementation) external {
        _upgrade(implementation);
    }

    /// @notice Ends the freeze, and runs `data` on the new code if there is any.
    function upgradeToAndCall(address implementation, bytes calldata data) external {
        _upgrade(implementation);
        if (data.length == 0) return;
        (bool done, bytes memory reason) = implementation.delegatecall(data);
        if (!done) _revertWith(reason);
    }

    function _upgrade(address implementation) private {
        if (address(this) == self) revert WrongCallContext();
        if (!_isAuthority(msg.sender)) revert NotTheAuthority(msg.sender);
        // The frozen code may be older than ERC-1822, and is known to be able to upgrade.
        if (implementation != frozenImplementation && IProxiable(implementation).proxiableUUID() != IMPLEMENTATION_SLOT)
        {
            revert NotUpgradeable(implementation);
        }
        assembly ("memory-safe") {
            sstore(IMPLEMENTATION_SLOT, implementation)
        }
        emit Upgraded(implementation);
    }

    function _isAuthority(address caller) private returns (bool allowed) {
        if (guard == Guard.Account) return caller == authority;
        if (guard == Guard.Role) {
            (bool answered, bytes memory answer) = _ask(abi.encodeWithSignature("hasRole(bytes32,address)", role, caller));
            return answered && abi.decode(answer, (bool));
        }
        if (guard == Guard.Manager) {
            // Always this selector: the manager's rule for `upgradeTo`, which the frozen code lacked, was never meant.
            (allowed,) = IAccessManager(authority).canCall(caller, address(this), UPGRADE_TO_AND_CALL);
        }
    }

    /// @dev Two delegate calls keep `msg.sender`, which a static call to the proxy would lose.
    function _ask(bytes memory data) private returns (bool, bytes memory) {
        (, bytes memory outcome) = self.delegatecall(abi.encodeCall(this.runAndRevert, (data)));
        return abi.decode(outcome, (bool, bytes));
    }

    function _isView(bytes4 selector) private view returns (bool) {
        bytes memory list = viewList.code;
        for (uint256 offset = 1; offset < list.length; offset += 4) {
            bytes32 word;
            assembly ("memory-safe") {
                word := mload(add(add(list, 32), offset))
            }
            if (bytes4(word) == selector) return true;
        }
        return false;
    }

    function _revertWith(bytes memory reason) private pure {
        assembly ("memory-safe") {
            revert(add(reason, 32), mload(reason))
        }
    }
}
