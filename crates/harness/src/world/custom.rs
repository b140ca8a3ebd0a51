//! A set-up that the user wrote, for a contract whose arguments cannot be inferred.

use std::collections::BTreeMap;

use alloy_dyn_abi::{DynSolType, DynSolValue, Specifier};
use alloy_json_abi::Param;
use alloy_primitives::{Address, U256};
use serde::{Deserialize, Serialize};

use super::{MockKind, ProxyKind, Purpose, Setup, WorldError, build::Builder, flow::Uses};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct WorldOptions {
    /// By contract name.
    pub setups: BTreeMap<String, CustomSetup>,
}

/// Whatever is left out is inferred.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CustomSetup {
    pub proxy: Option<ProxyKind>,
    pub constructor: Option<Vec<String>>,
    pub initializer: Option<CustomCall>,
    /// Made after the initializer, in this order.
    pub calls: Vec<CustomCall>,
}

/// Values are written as in Solidity. `$name` is an account, and `$token:name` a mock of that kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CustomCall {
    /// A name, or a signature if the name is overloaded.
    pub function: String,
    #[serde(default)]
    pub arguments: Vec<String>,
    /// The deployer, if it is left out.
    pub from: Option<String>,
    pub value: Option<String>,
}

impl Builder<'_> {
    pub(super) fn custom_constructor(&mut self, arguments: &[String]) -> Result<(), WorldError> {
        let constructor = self.world.subject.artifact().abi.constructor.clone();
        let inputs = constructor.map(|constructor| constructor.inputs).unwrap_or_default();
        let arguments = self.encode("the constructor", &inputs, arguments)?.into();
        self.require(Setup::Deploy {
            address: self.world.implementation,
            from: self.deployer,
            arguments,
            value: U256::ZERO,
        })
    }

    pub(super) fn custom_call(&mut self, call: &CustomCall, purpose: Purpose) -> Result<(), WorldError> {
        let functions = self.world.subject.artifact().abi.functions();
        let named: Vec<_> =
            functions.filter(|f| f.name == call.function || f.signature() == call.function).cloned().collect();
        let [function] = &named[..] else {
            let problem =
                if named.is_empty() { "is not a public function" } else { "is overloaded: give its signature" };
            return Err(self.invalid(format!("`{}` {problem}", call.function)));
        };
        let arguments = self.encode(&format!("`{}`", function.name), &function.inputs, &call.arguments)?;
        let from = call.from.as_ref().map(|from| self.parse(&DynSolType::Address, from)).transpose()?;
        let value = call.value.as_ref().map(|value| self.parse(&DynSolType::Uint(256), value)).transpose()?;
        self.require(Setup::Call {
            purpose,
            from: from.and_then(|from| from.as_address()).unwrap_or(self.deployer),
            to: self.world.target,
            value: value.and_then(|value| value.as_uint()).map_or(U256::ZERO, |(value, _)| value),
            data: [&function.selector()[..], &arguments].concat().into(),
        })
    }

    fn encode(&mut self, what: &str, inputs: &[Param], arguments: &[String]) -> Result<Vec<u8>, WorldError> {
        if inputs.len() != arguments.len() {
            return Err(self.invalid(format!("{what} takes {} arguments, not {}", inputs.len(), arguments.len())));
        }
        let values = inputs.iter().zip(arguments).map(|(input, text)| {
            let ty = input.resolve().map_err(|error| self.invalid(error.to_string()))?;
            self.parse(&ty, text)
        });
        Ok(DynSolValue::Tuple(values.collect::<Result<_, _>>()?).abi_encode_params())
    }

    fn parse(&mut self, ty: &DynSolType, text: &str) -> Result<DynSolValue, WorldError> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$').filter(|_| *ty != DynSolType::String) {
            let end =
                after.find(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)).unwrap_or(after.len());
            expanded += &format!("{before}{}", self.resolve(&after[..end])?);
            rest = &after[end..];
        }
        ty.coerce_str(&(expanded + rest)).map_err(|_| self.invalid(format!("`{text}` is not a value of type {ty}")))
    }

    fn resolve(&mut self, reference: &str) -> Result<Address, WorldError> {
        let Some((kind, name)) = reference.split_once(':') else {
            let known = self.world.actors.iter().find(|actor| actor.name == reference).map(|actor| actor.address);
            return known.map_or_else(|| self.role(reference, &Uses::default()), Ok);
        };
        let kind = match kind {
            "token" => MockKind::Token,
            "nft" => MockKind::Nft,
            "feed" => MockKind::Feed,
            "pair" => MockKind::Pair,
            "stub" => MockKind::Stub,
            _ => return Err(self.invalid(format!("`{kind}` is not one of token, nft, feed, pair and stub"))),
        };
        self.mock(name, kind, &Uses { names: ["transferFrom".to_owned()].into(), ..Uses::default() })
    }

    fn invalid(&self, reason: String) -> WorldError {
        WorldError::Custom { contract: self.world.subject.name().to_owned(), reason }
    }
}
