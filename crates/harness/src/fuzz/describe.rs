//! Calls, values and results as a person reads them.

use alloy_dyn_abi::{DynSolValue, EventExt, FunctionExt, JsonAbiExt};
use alloy_json_abi::{Function, JsonAbi};
use alloy_primitives::{Address, U256, hex, utils::format_ether};
use itertools::Itertools;
use salve_core::CallStep;
use salve_evm::{Callback, Log, Status, Trace};

use super::{Call, RELAYER};
use crate::world::{World, mocks};

const MAX_ITEMS_SHOWN: usize = 6;
const MAX_BYTES_SHOWN: usize = 36;

pub fn describe(world: &World, call: &Call) -> CallStep {
    Narrator { world, abi: &world.subject.artifact().abi }.step(call)
}

/// Names accounts as `world` does, and decodes with `abi`.
#[derive(Clone, Copy)]
pub(super) struct Narrator<'a> {
    pub(super) world: &'a World,
    pub(super) abi: &'a JsonAbi,
}

impl Narrator<'_> {
    pub(super) fn step(&self, call: &Call) -> CallStep {
        let mut notes = Vec::new();
        if call.warp > 0 {
            notes.push(format!("{} later", duration(call.warp)));
        }
        if call.as_wallet {
            notes.push("the caller is a contract wallet".to_owned());
        }
        if let Some(origin) = call.origin.filter(|origin| *origin != call.from) {
            notes.push(format!("in a transaction sent by {}", self.name(origin)));
        }
        let wallet = call.callback_of.map_or("the wallet".to_owned(), |wallet| self.name(wallet));
        match &call.callback {
            Callback::Accept => {}
            Callback::Work => notes.push(format!("{wallet} needs more than 2300 gas when called")),
            Callback::Reject => notes.push(format!("{wallet} reverts when called")),
            Callback::Exhaust => notes.push(format!("{wallet} uses all its gas when called")),
            Callback::Reenter(reentry) => {
                let times = if reentry.times > 1 { format!(", {} times", reentry.times) } else { String::new() };
                let paying =
                    if reentry.value.is_zero() { String::new() } else { format!(" and {}", ether(reentry.value)) };
                notes.push(format!(
                    "{wallet} re-enters with {}{paying}{times}",
                    self.invocation(reentry.to, &reentry.data)
                ));
            }
        }
        CallStep {
            caller: self.name(call.from),
            call: self.invocation(call.to, &call.data),
            value: call.value.to_string(),
            note: (!notes.is_empty()).then(|| notes.join("; ")),
        }
    }

    pub(super) fn name(&self, address: Address) -> String {
        let name = self.world.name_of(address).or((address == RELAYER).then_some("a relayer"));
        name.map_or_else(|| address.to_string(), str::to_owned)
    }

    fn function(&self, data: &[u8]) -> Option<&Function> {
        self.abi.functions().find(|function| data.starts_with(function.selector().as_slice()))
    }

    pub(super) fn invocation(&self, to: Address, data: &[u8]) -> String {
        if to != self.world.target {
            let moves = self.world.moves();
            let known = moves.iter().find(|step| step.call.to == to && step.call.data == *data);
            return known
                .map_or_else(|| format!("{}.{}", self.name(to), self.mock_call(data)), |step| step.name.clone());
        }
        match self.function(data).and_then(|function| self.decoded(function, data)) {
            Some(text) => text,
            None if data.is_empty() => "receive()".to_owned(),
            None => format!("fallback({})", bytes(data)),
        }
    }

    fn mock_call(&self, data: &[u8]) -> String {
        let decoded = mocks::function(data).and_then(|function| self.decoded(function, data));
        decoded.unwrap_or_else(|| format!("call({})", bytes(data)))
    }

    fn decoded(&self, function: &Function, data: &[u8]) -> Option<String> {
        Some(format!("{}({})", function.name, self.values(&function.abi_decode_input(&data[4..]).ok()?)))
    }

    fn values(&self, values: &[DynSolValue]) -> String {
        values.iter().map(|value| self.value(value)).join(", ")
    }

    fn value(&self, value: &DynSolValue) -> String {
        match value {
            DynSolValue::Address(address) => self.name(*address),
            DynSolValue::Bool(flag) => flag.to_string(),
            DynSolValue::Uint(number, _) => number.to_string(),
            DynSolValue::Int(number, _) => number.to_string(),
            DynSolValue::FixedBytes(word, size) => bytes(&word[..*size]),
            DynSolValue::Bytes(data) => bytes(data),
            DynSolValue::String(text) => format!("{text:?}"),
            DynSolValue::Array(items) if items.len() > MAX_ITEMS_SHOWN => {
                format!("[{}, … ({} items)]", self.values(&items[..MAX_ITEMS_SHOWN / 2]), items.len())
            }
            DynSolValue::Array(items) | DynSolValue::FixedArray(items) => format!("[{}]", self.values(items)),
            other => format!("({})", self.values(other.as_fixed_seq().unwrap_or_default())),
        }
    }

    pub(super) fn event(&self, log: &Log) -> String {
        let decoded = self.abi.events().filter(|_| log.address == self.world.target).find_map(|event| {
            let decoded = event.decode_log(&log.data).ok()?;
            let (mut indexed, mut body) = (decoded.indexed.iter(), decoded.body.iter());
            let values =
                event.inputs.iter().filter_map(|input| if input.indexed { indexed.next() } else { body.next() });
            Some(format!("{}({})", event.name, values.map(|value| self.value(value)).join(", ")))
        });
        decoded.unwrap_or_else(|| format!("{} from {}", bytes(&log.data.data), self.name(log.address)))
    }

    /// How the call ended: what it returned, or why it reverted.
    pub(super) fn ending(&self, call: &Call, trace: &Trace) -> String {
        let output = &trace.output;
        match trace.status {
            Status::Success if output.is_empty() => "succeeds".to_owned(),
            Status::Success => {
                let values = self.function(&call.data).and_then(|function| function.abi_decode_output(output).ok());
                format!("returns {}", values.map_or_else(|| bytes(output), |values| self.values(&values)))
            }
            Status::OutOfGas => "runs out of gas".to_owned(),
            _ if output.is_empty() => "reverts".to_owned(),
            _ => format!("reverts with {}", self.reason(output)),
        }
    }

    fn reason(&self, output: &[u8]) -> String {
        let declared = self.abi.errors().find(|error| output.starts_with(error.selector().as_slice()));
        declared
            .and_then(|error| {
                Some(format!("{}({})", error.name, self.values(&error.abi_decode_input(&output[4..]).ok()?)))
            })
            .or_else(|| {
                alloy_sol_types::decode_revert_reason(output)
                    .map(|reason| format!("{:?}", reason.trim_start_matches("revert: ")))
            })
            .unwrap_or_else(|| bytes(output))
    }
}

/// An amount of ether, with its unit.
pub fn ether(wei: U256) -> String {
    if wei < U256::from(10_u64.pow(12)) {
        return format!("{wei} wei");
    }
    format!("{} ether", format_ether(wei).trim_end_matches('0').trim_end_matches('.'))
}

fn bytes(data: &[u8]) -> String {
    let shown = hex::encode_prefixed(&data[..data.len().min(MAX_BYTES_SHOWN)]);
    if data.len() > MAX_BYTES_SHOWN { format!("{shown}… ({} bytes)", data.len()) } else { shown }
}

fn duration(seconds: u64) -> String {
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds.is_multiple_of(*length)).unwrap_or((1, "second"));
    format!("{} {unit}{}", seconds / length, if seconds == length { "" } else { "s" })
}
