//! Relations between the books and the assets that the old code keeps in honest use.

use std::{collections::BTreeSet, fmt, sync::Arc};

use alloy_dyn_abi::DynSolType;
use alloy_primitives::{Address, Selector, U256, hex};
use rayon::prelude::*;
use salve_evm::Evm;

use crate::{
    fuzz::{
        Generator,
        abi::{word_at, word_of},
        dice::Dice,
        generate::{Knowledge, Setting},
    },
    world::World,
};

const BALANCE_OF: Selector = Selector::new(hex!("70a08231"));
const SEQUENCES: u64 = 8;
const READINGS: usize = 8;
const CALLS_A_READING: usize = 5;
/// At how many different non-zero values two quantities must have been equal, for their relation not to be chance.
const EVIDENCE: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Quantity {
    /// A view with no arguments.
    View { name: String, selector: Selector },
    /// A view of one address, added up over all accounts.
    Sum { name: String, selector: Selector },
    /// The contract's ether.
    Ether,
    /// The contract's balance of a token.
    Tokens { name: String, token: Address },
}

/// `claims` equals `cover` or, if not `exact`, never exceeds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invariant {
    pub claims: Quantity,
    pub cover: Quantity,
    pub exact: bool,
}

/// Reads quantities from a chain.
#[derive(Clone, Copy)]
pub(super) struct Meter<'a> {
    pub(super) target: Address,
    pub(super) accounts: &'a [Address],
}

impl Meter<'_> {
    fn read(self, evm: &mut Evm, quantity: &Quantity) -> Option<U256> {
        let mut ask = |to, selector: &Selector, account: Address| {
            word_at(&evm.view(to, [selector.as_slice(), &word_of(account).to_be_bytes::<32>()].concat())?, 0)
        };
        match quantity {
            Quantity::View { selector, .. } => word_at(&evm.view(self.target, *selector)?, 0),
            Quantity::Sum { selector, .. } => {
                let mut shares = self.accounts.iter().filter_map(|account| ask(self.target, selector, *account));
                shares.try_fold(U256::ZERO, U256::checked_add)
            }
            Quantity::Ether => Some(evm.balance(self.target)),
            Quantity::Tokens { token, .. } => ask(*token, &BALANCE_OF, self.target),
        }
    }

    /// The two sides, if they break the invariant.
    pub(super) fn breach(self, evm: &mut Evm, invariant: &Invariant) -> Option<(U256, U256)> {
        let (claims, cover) = (self.read(evm, &invariant.claims)?, self.read(evm, &invariant.cover)?);
        (claims > cover || invariant.exact && claims != cover).then_some((claims, cover))
    }

    pub(super) fn mine(self, world: &World, setting: &Arc<Setting>, seed: u64) -> Vec<Invariant> {
        let quantities = quantities(world, setting);
        let knowledge = Arc::new(Knowledge::new(&setting.interface));
        let read_along = |sequence: u64| {
            let focus = vec![false; setting.interface.entries.len()];
            let dice = Dice::new(seed, u64::MAX - sequence);
            let mut generator = Generator::sharing(world, setting.clone(), knowledge.clone(), focus, dice);
            generator.leave_surroundings();
            let mut evm = world.evm.clone();
            (0..READINGS).map(move |_| {
                (0..CALLS_A_READING).for_each(|_| drop(generator.step(&mut evm)));
                evm.clone()
            })
        };
        let read_all = |mut evm: Evm| quantities.iter().map(|quantity| self.read(&mut evm, quantity)).collect();
        let readings: Vec<Vec<Option<U256>>> =
            (0..SEQUENCES).into_par_iter().flat_map_iter(|sequence| read_along(sequence).map(read_all)).collect();

        let mut invariants = Vec::new();
        for ((a, claims), (b, cover)) in
            itertools::iproduct!(quantities.iter().enumerate(), quantities.iter().enumerate())
        {
            let exact = match (claims, cover) {
                (Quantity::Sum { .. }, Quantity::View { .. }) => true,
                (Quantity::Sum { .. } | Quantity::View { .. }, Quantity::Ether | Quantity::Tokens { .. }) => false,
                _ => continue,
            };
            let pairs = || readings.iter().filter_map(|reading| reading[a].zip(reading[b]));
            let met: BTreeSet<U256> = pairs().filter(|(a, b)| a == b && !a.is_zero()).map(|(a, _)| a).collect();
            if met.len() >= EVIDENCE && pairs().all(|(a, b)| if exact { a == b } else { a <= b }) {
                invariants.push(Invariant { claims: claims.clone(), cover: cover.clone(), exact });
            }
        }
        invariants
    }
}

fn quantities(world: &World, setting: &Setting) -> Vec<Quantity> {
    let views = setting.interface.entries.iter().filter(|entry| entry.view && !entry.added);
    let books = views.filter(|view| matches!(view.outputs.first(), Some(DynSolType::Uint(64..)))).filter_map(|view| {
        let (name, selector) = (view.name().to_owned(), view.selector()?);
        match view.inputs[..] {
            [] => Some(Quantity::View { name, selector }),
            [DynSolType::Address] => Some(Quantity::Sum { name, selector }),
            _ => None,
        }
    });
    let tokens = world.mocks.iter().map(|mock| Quantity::Tokens { name: mock.name.clone(), token: mock.address });
    books.chain([Quantity::Ether]).chain(tokens).collect()
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::View { name, .. } => write!(f, "{name}()"),
            Self::Sum { name, .. } => write!(f, "the sum of {name}(account)"),
            Self::Ether => write!(f, "the contract's ether"),
            Self::Tokens { name, .. } => write!(f, "the contract's balance of {name}"),
        }
    }
}

impl fmt::Display for Invariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.claims, if self.exact { "equals" } else { "is at most" }, self.cover)
    }
}
