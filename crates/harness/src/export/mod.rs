//! A witness as a Foundry test that needs nothing but the contract's own source.

mod names;
mod script;

use itertools::Itertools;

use self::script::Script;
use crate::{
    witness::Replay,
    world::{MockKind, ProxyKind, World, mocks},
};

const SUPPORT: &str = include_str!("../../mocks/WitnessBase.sol");
const WALLET: &str = include_str!("../../mocks/MockWallet.sol");

/// A test for the project's `test` folder. It fails while the harm can be done, and passes once it cannot.
pub fn foundry_test(world: &World, replay: &Replay, harm: &str) -> String {
    let artifact = world.subject.artifact();
    let name = &artifact.name;
    // A test in 0.8 cannot import older source, so forge is asked for the compiled code instead.
    let (import, code) = if world.subject.build.compiler.minor >= 8 {
        let path = literal(&format!("../{}", artifact.file));
        (format!("import {{{name} as Subject}} from {path};\n\n"), "type(Subject).creationCode".to_owned())
    } else {
        (String::new(), format!("vm.getCode({})", literal(&artifact.qualified_name())))
    };
    let mut script = Script::new(world);
    let setup = script.setup(replay, &code);
    let body = script.test(replay, harm);
    let constants = script.constants();

    let kinds = world.mocks.iter().filter(|mock| script.mentions(mock.address)).map(|mock| mock.kind);
    let sources = [SUPPORT, WALLET, mocks::STUB.source]
        .into_iter()
        .chain(
            kinds
                .flat_map(|kind| if kind == MockKind::Pair { vec![MockKind::Token, kind] } else { vec![kind] })
                .filter_map(|kind| Some(kind.code()?.source)),
        )
        .chain((world.proxy != ProxyKind::None).then_some(mocks::PROXY.source))
        .unique()
        .map(declarations);
    let [support, mocks] = [sources.clone().take(1).join("\n"), sources.skip(1).join("\n")];
    format!(
        "// SPDX-License-Identifier: MIT\npragma solidity ^0.8.0;\n\n{import}{support}\n\
         /// @notice Fails while this can happen, and passes once it cannot: {}\n\
         contract {name}WitnessTest is WitnessBase {{\n{constants}\n    function setUp() public {{\n{setup}    }}\n\n    \
         function test_harmIsClosed() public {{\n{body}    }}\n}}\n\n{mocks}",
        comment(harm).replace('@', " "),
    )
}

/// A source file without its licence, pragma and imports.
fn declarations(source: &str) -> &str {
    source.find("/// @").map_or(source, |start| &source[start..])
}

/// A Solidity string. Names come from the user's source, and must stay text.
fn literal(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

fn comment(text: &str) -> String {
    text.chars().map(|letter| if letter.is_ascii_graphic() { letter } else { ' ' }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_string_or_comment() {
        assert_eq!(literal("a\"; b\\\né"), r#""a\"; b\\\x0a\xc3\xa9""#);
        assert_eq!(comment("a\r\nb\u{2028}c"), "a  b c");
    }
}
