//! What the surroundings of a contract can do to it between calls.

use alloy_primitives::{Address, Bytes, I256, U256};
use alloy_sol_types::SolCall;

use super::{
    ActorKind, Mock, MockKind, World,
    mocks::{self, RESTING_PRICE, TokenStyle},
};
use crate::fuzz::Call;

const ETHER: u128 = 1_000_000_000_000_000_000;
const HOUR: u64 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveKind {
    /// Puts a mock back to normal.
    Restore,
    /// Tokens or ether reach the contract without a call to it.
    Donation,
    /// An ordinary change: a new price, a transfer between users.
    Ordinary,
    /// A mock starts to misbehave.
    Fault,
}

/// A call to a mock.
#[derive(Clone, Debug)]
pub struct Move {
    pub name: String,
    pub kind: MoveKind,
    pub call: Call,
}

impl World {
    pub fn moves(&self) -> Vec<Move> {
        let mut moves = Moves { world: self, all: Vec::new() };
        for mock in &self.mocks {
            match mock.kind {
                MockKind::Token => moves.of_token(mock),
                MockKind::Feed => moves.of_feed(mock),
                MockKind::Pair => {
                    moves.add(
                        mock,
                        MoveKind::Restore,
                        "is back at its resting price",
                        mocks::mockSkewCall { value: 0 },
                    );
                    moves.add(mock, MoveKind::Fault, "is pushed up by a trade", mocks::mockSkewCall { value: 1 });
                    moves.add(mock, MoveKind::Fault, "is pushed down by a trade", mocks::mockSkewCall { value: -1 });
                }
                MockKind::Stub | MockKind::Nft => moves.of_failing(mock),
                MockKind::Forcer => moves.of_forcer(mock),
                MockKind::Marker => {}
            }
        }
        moves.all
    }
}

struct Moves<'a> {
    world: &'a World,
    all: Vec<Move>,
}

impl Moves<'_> {
    fn add(&mut self, mock: &Mock, kind: MoveKind, what: &str, call: impl SolCall) -> &mut Move {
        self.push(mock, kind, format!("{} {what}", mock.name), call.abi_encode().into())
    }

    fn push(&mut self, mock: &Mock, kind: MoveKind, name: String, data: Bytes) -> &mut Move {
        let from = self.world.actors_of(ActorKind::Attacker).last().map_or(Address::ZERO, |actor| actor.address);
        self.all.push_mut(Move { name, kind, call: Call::new(from, mock.address, data) })
    }

    fn of_failing(&mut self, mock: &Mock) {
        self.add(mock, MoveKind::Fault, "starts to refuse calls", mocks::mockFailCall { value: true });
        self.add(mock, MoveKind::Restore, "works again", mocks::mockFailCall { value: false });
    }

    fn of_token(&mut self, mock: &Mock) {
        let world = self.world;
        for (kind, style, what) in [
            (MoveKind::Restore, TokenStyle::Reverts, "reverts when a transfer fails"),
            (MoveKind::Ordinary, TokenStyle::ReturnsFalse, "returns false when a transfer fails"),
            (MoveKind::Ordinary, TokenStyle::ReturnsNothing, "returns nothing from a transfer"),
            (MoveKind::Ordinary, TokenStyle::CallsBack, "calls the hooks of senders and recipients"),
        ] {
            self.add(mock, kind, what, mocks::mockStyleCall { value: style as u8 });
        }
        self.of_failing(mock);
        for whole in [1, 1_000_000] {
            let donation = mocks::transferCall { to: world.target, amount: U256::from(whole * ETHER) };
            self.add(mock, MoveKind::Donation, &format!("is sent to the contract: {whole} tokens"), donation);
        }
        for actor in world.actors.iter().filter(|actor| actor.kind != ActorKind::Privileged && actor.contract) {
            for (kind, amount, what) in
                [(MoveKind::Fault, U256::ZERO, "withdrawn"), (MoveKind::Restore, U256::MAX, "given")]
            {
                let approval = mocks::approveCall { spender: world.target, amount };
                self.add(mock, kind, &format!("approval is {what}"), approval).call.from = actor.address;
            }
        }
    }

    fn of_feed(&mut self, mock: &Mock) {
        let price = |price: i64| mocks::mockPriceCall { price: I256::unchecked_from(price) };
        let behind = |rounds: u8| mocks::mockRoundsBehindCall { rounds: alloy_primitives::Uint::from(rounds) };
        for (kind, age, what) in [
            (MoveKind::Restore, 0, "is up to date"),
            (MoveKind::Ordinary, 30, "was last updated 30 seconds ago"),
            (MoveKind::Fault, HOUR - 1, "was last updated just under an hour ago"),
            (MoveKind::Fault, 24 * HOUR - 1, "was last updated just under a day ago"),
            (MoveKind::Fault, 2 * HOUR, "was last updated two hours ago"),
            (MoveKind::Fault, 90 * 24 * HOUR, "was last updated 90 days ago"),
        ] {
            self.add(mock, kind, what, mocks::mockAgeCall { value: U256::from(age) });
        }
        self.add(mock, MoveKind::Restore, "answers 1", price(RESTING_PRICE));
        // Beside an exchange, a feed that moved alone would make the honest spot price look pushed.
        if self.world.mocks_of(MockKind::Pair).next().is_none() {
            self.add(mock, MoveKind::Ordinary, "answers 2000", price(2000 * RESTING_PRICE));
            self.add(mock, MoveKind::Ordinary, "answers 0.5", price(RESTING_PRICE / 2));
        }
        self.add(mock, MoveKind::Fault, "answers 0", price(0));
        self.add(mock, MoveKind::Fault, "answers -1", price(-RESTING_PRICE));
        self.add(mock, MoveKind::Fault, "carries over an earlier round", behind(1));
        self.add(mock, MoveKind::Restore, "completes its round", behind(0));
    }

    fn of_forcer(&mut self, mock: &Mock) {
        let data = Bytes::from(self.world.target.into_word());
        for wei in [1, 100 * ETHER] {
            let name = "ether is forced into the contract".to_owned();
            self.push(mock, MoveKind::Donation, name, data.clone()).call.value = U256::from(wei);
        }
    }
}
