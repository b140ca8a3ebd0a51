//! The statements of an exported test.

use alloy_primitives::{Address, hex};
use salve_evm::{Block, Callback};

use super::{comment, literal, names::Names};
use crate::{
    fuzz::{Call, RELAYER, describe},
    witness::{Check, Gauge, Movement, Replay},
    world::{Purpose, Setup, World, mocks},
};

pub(super) struct Script<'w> {
    world: &'w World,
    names: Names<'w>,
    lines: Vec<String>,
}

impl<'w> Script<'w> {
    pub(super) fn new(world: &'w World) -> Self {
        Self { world, names: Names::new(world), lines: Vec::new() }
    }

    pub(super) fn mentions(&self, address: Address) -> bool {
        self.names.used.iter().any(|(known, _)| *known == address)
    }

    pub(super) fn constants(&self) -> String {
        let used = self.names.used.iter();
        used.map(|(address, name)| format!("    address private constant {name} = {address};\n")).collect()
    }

    pub(super) fn setup(&mut self, replay: &Replay, code: &str) -> String {
        let Block { chain_id, timestamp, number, coinbase, prevrandao, .. } = Block::default();
        self.lines.push(format!("start({chain_id}, {timestamp}, {number}, {coinbase}, {prevrandao});"));
        let world = self.world;
        let is_initializer = |step: &&Setup| matches!(step, Setup::Call { purpose: Purpose::Initialize, .. });
        for step in world.setup.iter().take_while(|step| !(replay.uninitialized && is_initializer(step))) {
            let names = &mut self.names;
            let line = match step {
                Setup::Deal { account, balance } => format!("vm.deal({}, {balance});", names.address(*account)),
                Setup::Wallet { account } => format!("makeWallet({});", names.address(*account)),
                Setup::Mock { address, kind } => {
                    let forcer = || format!("hex\"{}\"", hex::encode(mocks::FORCER_CODE));
                    let code = kind.code().map_or_else(forcer, |code| format!("type({}).runtimeCode", code.name));
                    format!("vm.etch({}, {code});", names.address(*address))
                }
                Setup::Deploy { address, from, arguments, value } => {
                    let (address, from, arguments) =
                        (names.address(*address), names.address(*from), names.data(arguments, 0));
                    format!("deployAt({address}, {from}, {value}, abi.encodePacked({code}, {arguments}));")
                }
                Setup::Proxy { address, implementation } => {
                    let (address, implementation) = (names.address(*address), names.address(*implementation));
                    format!("makeProxy({address}, type(MockProxy).runtimeCode, {implementation});")
                }
                Setup::Call { from, to, value, data, .. } => {
                    let function = world.subject.function(data).filter(|_| *to == world.target);
                    let note = function.map(|function| format!(" // {}", function.name)).unwrap_or_default();
                    let (from, to, data) = (names.address(*from), names.address(*to), names.data(data, 4));
                    format!("must(send({from}, {from}, {to}, {value}, {data}));{note}")
                }
                Setup::Wait { seconds, blocks } => format!("wait({seconds}, {blocks});"),
            };
            self.lines.push(line);
        }
        self.flush()
    }

    pub(super) fn test(&mut self, replay: &Replay, harm: &str) -> String {
        let Some((last, first)) = replay.calls.split_last() else { return String::new() };
        for call in first {
            self.announce(call);
            self.call(call, "");
        }
        self.announce(last);
        if let Some((by, each)) = &replay.check.growth {
            self.growth(by, last, *each, harm);
            return self.flush();
        }
        let readings = &replay.check.readings;
        let gauges: Vec<String> = readings.iter().map(|reading| self.gauge(&reading.gauge)).collect();
        if !gauges.is_empty() {
            self.lines.push(format!("uint256[{}] memory before;", gauges.len()));
        }
        self.lines.extend(gauges.iter().enumerate().map(|(index, gauge)| format!("before[{index}] = {gauge};")));
        self.call(last, if replay.check.succeeds { "bool harmed = " } else { "bool harmed = !" });
        for (index, (reading, gauge)) in readings.iter().zip(&gauges).enumerate() {
            let test = match reading.movement {
                Movement::Rises(by) => format!("gain(before[{index}], {gauge}) == {by}"),
                Movement::Falls(by) => format!("gain({gauge}, before[{index}]) == {by}"),
                Movement::Is(value) => format!("{gauge} == {value}"),
                Movement::Changes => format!("{gauge} != before[{index}]"),
                Movement::Stays => format!("{gauge} == before[{index}]"),
            };
            self.lines.push(format!("harmed = harmed && {test}; // {}", comment(&reading.gauge.label(self.world))));
        }
        if let Some(word) = replay.check.answer {
            let wallet = self.names.address(last.callback_of.unwrap_or(last.from));
            self.lines.push(format!("harmed = harmed && heardBy({wallet}) == {word};"));
        }
        self.lines.push(format!("require(!harmed, {});", literal(harm)));
        self.flush()
    }

    fn growth(&mut self, by: &Call, last: &Call, each: u64, harm: &str) {
        let [by, last] = [by, last].map(|call| {
            let (from, to) = (self.names.address(call.from), self.names.address(call.to));
            format!("{from}, {to}, {}, {}", call.value, self.names.data(&call.data, 4))
        });
        self.lines.extend([
            format!("uint256 before = gasOf({last});"),
            format!("repeat({}, {by});", Check::GROWTH),
            format!("require(gain(before, gasOf({last})) < {}, {});", each * Check::GROWTH, literal(harm)),
        ]);
    }

    fn announce(&mut self, call: &Call) {
        let step = describe(self.world, call);
        let note = step.note.map(|note| format!(" ({note})")).unwrap_or_default();
        self.lines.push(format!("// {}", comment(&format!("{}: {}{note}", step.caller, step.call))));
        if call.warp > 0 || call.roll > 0 {
            self.lines.push(format!("wait({}, {});", call.warp, call.roll));
        }
    }

    fn call(&mut self, call: &Call, assignment: &str) {
        let world = self.world;
        let is_contract = call.is_from_contract(&world.evm);
        let borrows_code = call.as_wallet && world.evm.code(call.from).is_empty();
        let wallets = world.actors.iter().filter(|actor| actor.contract).map(|actor| actor.address);
        let wallets = wallets.chain(borrows_code.then_some(call.from));
        let scripted: Vec<String> = wallets
            .filter(|&wallet| call.callback != Callback::Accept && call.callback_of.is_none_or(|only| only == wallet))
            .map(|wallet| self.names.address(wallet))
            .collect();
        let from = self.names.address(call.from);
        let origin = self.names.address(call.origin.unwrap_or(if is_contract { RELAYER } else { call.from }));
        let (to, data) = (self.names.address(call.to), self.names.data(&call.data, 4));

        self.lines.extend(borrows_code.then(|| format!("makeWallet({from});")));
        for wallet in &scripted {
            let reply = |name: &str| format!("reply({wallet}, MockWallet.Reply.{name});");
            let line = match &call.callback {
                Callback::Accept => reply("Accept"),
                Callback::Work => reply("Work"),
                Callback::Reject => reply("Reject"),
                Callback::Exhaust => reply("Exhaust"),
                Callback::Reenter(inner) => {
                    let (to, data) = (self.names.address(inner.to), self.names.data(&inner.data, 4));
                    format!("reenter({wallet}, {}, {}, {to}, {}, {data});", inner.times, inner.bubble, inner.value)
                }
            };
            self.lines.push(line);
        }
        self.lines.push(format!("{assignment}send({from}, {origin}, {to}, {}, {data});", call.value));
        self.lines.extend(scripted.iter().map(|wallet| format!("makeWallet({wallet});")));
        self.lines.extend(borrows_code.then(|| format!("vm.etch({from}, \"\");")));
    }

    fn gauge(&mut self, gauge: &Gauge) -> String {
        match gauge {
            Gauge::Ether { account } => format!("{}.balance", self.names.address(*account)),
            Gauge::Slot { address, slot } => {
                format!("uint256(vm.load({}, {slot:#066x}))", self.names.address(*address))
            }
            Gauge::View { to, data, word } => {
                format!("read({}, {}, {word})", self.names.address(*to), self.names.data(data, 4))
            }
        }
    }

    fn flush(&mut self) -> String {
        self.lines.drain(..).map(|line| format!("        {line}\n")).collect()
    }
}
