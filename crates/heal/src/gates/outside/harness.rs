//! A world as Echidna can load it.
//!
//! The harness takes the contract's own address and storage, declares its functions, and delegates each to its code.
//! So Echidna's senders are the world's accounts, roles included. Everything else is restored from bytecode.

use std::collections::BTreeMap;

use alloy_json_abi::{Function, Param, StateMutability};
use alloy_primitives::{Address, B256, Bytes, U256, address};
use itertools::Itertools;
use salve_evm::{Evm, opcode};
use salve_harness::{
    fuzz::{Invariant, Quantity},
    world::World,
};
use salve_solidity::compile::Artifact;

pub(super) const NAME: &str = "SalveHarness";
/// Where the harness finds the contract's code, if the contract is not behind a proxy.
const CODE: Address = address!("0x00000000000000000000000000000000005a17e0");

pub(super) struct Harness {
    pub(super) source: String,
    pub(super) address: Address,
    pub(super) balance: U256,
    pub(super) senders: Vec<Address>,
    /// Creation code that restores each other account's code and storage.
    pub(super) accounts: BTreeMap<Address, Bytes>,
}

impl Harness {
    /// `None` if there is no property to check.
    pub(super) fn of(world: &World, mined: &[Invariant]) -> Option<Self> {
        let abi = &world.subject.artifact().abi;
        let is_property = |it: &&Function| {
            it.inputs.is_empty() && ["echidna_", "invariant_"].iter().any(|prefix| it.name.starts_with(prefix))
        };
        let (properties, others): (Vec<_>, Vec<_>) = abi.functions().partition(is_property);
        let mined =
            mined.iter().enumerate().filter_map(|(number, invariant)| relation(number, invariant, world)).collect_vec();
        if properties.is_empty() && mined.is_empty() {
            return None;
        }
        let evm = &world.evm;
        let code = if world.is_upgradeable() { world.implementation } else { CODE };
        let mut accounts = BTreeMap::from([(code, restorer(&evm.code(world.implementation), &[]))]);
        let mut others_needed: Vec<_> = world.mocks.iter().map(|mock| mock.address).collect();
        others_needed.extend((1..evm.nonce(world.target)).map(|nonce| world.target.create(nonce)));
        libraries(world, evm, world.subject.artifact(), world.implementation, &mut others_needed);
        accounts.extend(others_needed.into_iter().map(|at| (at, restorer(&evm.code(at), &evm.slots(at)))));

        let mut structs = Vec::new();
        let is_fuzzed = |it: &&Function| {
            matches!(it.state_mutability, StateMutability::NonPayable | StateMutability::Payable)
                && !it.name.starts_with("upgradeTo")
        };
        let stubs = others.into_iter().filter(is_fuzzed).map(|function| stub(function, &mut structs)).join("");
        let checks = properties.into_iter().map(property).chain(mined).join("");
        let stores = evm
            .slots(world.target)
            .into_iter()
            .map(|(slot, value)| format!("            sstore({slot:#x}, {value:#x})\n"))
            .join("");
        let source = format!(
            include_str!("Harness.sol.in"),
            name = NAME,
            code = code,
            structs = structs.join(""),
            stores = stores,
            timestamp = evm.block.timestamp,
            number = evm.block.number,
            stubs = stubs,
            checks = checks,
        );
        let senders = world.actors.iter().map(|actor| actor.address).collect();
        Some(Self { source, address: world.target, balance: evm.balance(world.target), senders, accounts })
    }
}

fn libraries(world: &World, evm: &Evm, artifact: &Artifact, at: Address, into: &mut Vec<Address>) {
    let code = evm.code(at);
    for link in &artifact.runtime.links {
        let linked = link.offsets.first().and_then(|&offset| code.get(offset..offset + 20)).map(Address::from_slice);
        let library = world.subject.build.artifact(&format!("{}:{}", link.file, link.library));
        if let (Some(linked), Ok(library)) = (linked.filter(|linked| !into.contains(linked)), library) {
            into.push(linked);
            libraries(world, evm, library, linked, into);
        }
    }
}

/// Creation code that stores `slots` and returns `code`.
fn restorer(code: &[u8], slots: &[(U256, U256)]) -> Bytes {
    const TAIL: usize = 17;
    let mut program = Vec::new();
    for &(slot, value) in slots {
        for word in [value, slot] {
            program.push(opcode::PUSH32);
            program.extend(B256::from(word));
        }
        program.push(opcode::SSTORE);
    }
    let push = |number: usize| [&[opcode::PUSH4][..], &(number as u32).to_be_bytes()].concat();
    let start = program.len() + TAIL;
    program.extend([push(code.len()), vec![opcode::DUP1], push(start)].concat());
    program.extend([opcode::PUSH1, 0, opcode::CODECOPY, opcode::PUSH1, 0, opcode::RETURN]);
    [&program, code].concat().into()
}

fn stub(function: &Function, structs: &mut Vec<String>) -> String {
    let declare = |input: &Param| {
        let is_reference = input.ty.contains('[') || matches!(input.ty.as_str(), "bytes" | "string" | "tuple");
        format!("{}{}", type_name(input, structs), if is_reference { " memory" } else { "" })
    };
    let payable = if function.state_mutability == StateMutability::Payable { " payable" } else { "" };
    format!(
        "    function {}({}) external{payable} {{ _salveForward(); }}\n",
        function.name,
        function.inputs.iter().map(declare).join(", ")
    )
}

fn type_name(param: &Param, structs: &mut Vec<String>) -> String {
    let Some(dimensions) = param.ty.strip_prefix("tuple") else { return param.ty.clone() };
    let fields = param
        .components
        .iter()
        .enumerate()
        .map(|(at, field)| format!("{} f{at}; ", type_name(field, structs)))
        .join("");
    let name = format!("SalveTuple{}", structs.len());
    structs.push(format!("    struct {name} {{ {fields}}}\n"));
    name + dimensions
}

fn property(function: &Function) -> String {
    let name = if function.name.starts_with("echidna_") {
        function.name.clone()
    } else {
        format!("echidna_{}", function.name)
    };
    format!("    function {name}() external returns (bool) {{ return _salveHolds({}); }}\n", function.selector())
}

/// Echidna also credits accounts that the world does not know, so a sum over the known ones is only a lower bound.
fn relation(number: usize, invariant: &Invariant, world: &World) -> Option<String> {
    let read = |quantity: &Quantity| match quantity {
        Quantity::View { selector, .. } => format!("_salveRead({selector}, address(0))"),
        Quantity::Sum { selector, .. } => {
            world.actors.iter().map(|actor| format!("_salveRead({selector}, {})", actor.address)).join(" + ")
        }
        Quantity::Ether => "address(this).balance".to_owned(),
        Quantity::Tokens { token, .. } => format!("SalveToken({token}).balanceOf(address(this))"),
    };
    let Invariant { claims, cover, .. } = invariant;
    (!matches!(cover, Quantity::Sum { .. })).then(|| {
        format!(
            "    function echidna_mined_{number}() external returns (bool) {{ return {} <= {}; }}\n",
            read(claims),
            read(cover)
        )
    })
}

#[cfg(test)]
mod tests {
    use alloy_primitives::keccak256;
    use salve_evm::Tx;
    use salve_harness::world::{Subject, WorldOptions};
    use salve_solidity::{compile::compile, model::Model, project::Project};

    use super::*;

    const COUNTER: &str = "pragma solidity ^0.8.24;
        contract Counter {
            struct Step { uint256 by; bytes note; }
            address owner = msg.sender;
            uint256 public count = 5;
            function add(Step calldata step) external { require(msg.sender == owner); count += step.by; }
            function invariant_small() external view returns (bool) { return count > 0 && count < 10; }
        }";

    fn project(source: &str) -> Project {
        Project::from_sources([("A.sol".to_owned(), source.to_owned())].into(), None).unwrap()
    }

    #[test]
    fn the_harness_keeps_state_and_roles_and_reports_a_broken_property() {
        let counter = project(COUNTER);
        let subject = Subject::new(compile(&counter, "A.sol").unwrap(), "A.sol", "Counter").unwrap();
        let world = World::build(&Model::read(&counter), subject, &WorldOptions::default()).unwrap();
        let selector = |signature: &str| keccak256(signature)[..4].to_vec();
        let count = Quantity::View { name: "count()".into(), selector: selector("count()")[..].try_into().unwrap() };
        let harness =
            Harness::of(&world, &[Invariant { claims: count, cover: Quantity::Ether, exact: false }]).unwrap();

        let mut evm = Evm::new();
        for (&address, code) in &harness.accounts {
            assert!(evm.deploy_at(address, Address::ZERO, code.clone(), U256::ZERO).succeeded());
            assert_eq!(evm.slots(address), world.evm.slots(address));
        }
        let build = compile(&project(&harness.source), "A.sol").unwrap();
        let creation = build.artifact(NAME).unwrap().creation.bytes.clone();
        assert!(evm.deploy_at(harness.address, Address::ZERO, creation, U256::ZERO).succeeded());

        evm.set_balance(harness.address, U256::from(8));
        let properties = ["echidna_invariant_small()", "echidna_mined_0()"];
        let hold = |evm: &mut Evm| properties.map(|name| evm.view(harness.address, selector(name)).unwrap()[31] == 1);
        assert_eq!(hold(&mut evm), [true; 2]);
        let words = [32_u8, 7, 64, 0].map(|word| B256::with_last_byte(word).to_vec()).concat();
        let add = [selector("add((uint256,bytes))"), words].concat();
        let accepted = harness
            .senders
            .iter()
            .filter(|&&sender| evm.run(&Tx::new(sender, harness.address, add.clone())).succeeded());
        assert_eq!(accepted.count(), 1);
        assert_eq!(hold(&mut evm), [false; 2]);
    }
}
