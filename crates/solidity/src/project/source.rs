//! One source file, and what its import and pragma lines say.

use std::{borrow::Cow, sync::Arc};

use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};
use solar_parse::{Cursor, lexer::token::RawTokenKind};

use super::MissingImport;

const BOM: char = '\u{feff}';

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Own,
    Dependency,
    Test,
    Script,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    /// As the user saved it.
    pub text: Arc<str>,
    pub role: Role,
    /// Whether the user asked about it. Only these are reported on.
    pub selected: bool,
    pub imports: Vec<Import>,
    /// What follows each `pragma solidity`.
    pub pragmas: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Import {
    /// The path between the quotes.
    pub written: String,
    /// Byte offset of the opening quote.
    pub start: usize,
    /// The key of the file that it names.
    pub resolved: Option<String>,
    /// Why a file that is there cannot be read.
    pub problem: Option<String>,
}

impl SourceFile {
    pub(super) fn new(text: Arc<str>, role: Role, selected: bool) -> Self {
        let mut source = Self { text, role, selected, imports: Vec::new(), pragmas: Vec::new() };
        (source.imports, source.pragmas) = directives(&source.parseable());
        source
    }

    /// The text with a byte-order mark, which solc refuses, turned into as many bytes of space.
    pub fn parseable(&self) -> Cow<'_, str> {
        match self.text.strip_prefix(BOM) {
            Some(rest) => Cow::Owned(" ".repeat(BOM.len_utf8()) + rest),
            None => Cow::Borrowed(&self.text),
        }
    }

    /// Whether its pragmas admit this compiler. One that cannot be understood is left for solc to judge.
    pub fn allows(&self, version: &Version) -> bool {
        self.pragmas.iter().all(|pragma| {
            pragma.split("||").any(|range| requirement(range).is_none_or(|required| required.matches(version)))
        })
    }

    pub(super) fn missing_import(&self, name: &str) -> Option<MissingImport> {
        let import = self.imports.iter().find(|import| import.resolved.is_none())?;
        Some(MissingImport {
            importer: name.to_owned(),
            line: self.text[..import.start].matches('\n').count() + 1,
            written: import.written.clone(),
            cause: import.problem.clone(),
        })
    }
}

/// Solidity's ranges are npm's: no commas, and a bare version is exact.
fn requirement(range: &str) -> Option<VersionReq> {
    let range = match range.split_once(" - ") {
        Some((low, high)) => Cow::Owned(format!(">={low} <={high}")),
        None => Cow::Borrowed(range),
    };
    let in_version = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '*');
    let mut comparators = Vec::new();
    let mut rest = range.trim();
    while !rest.is_empty() {
        let (operator, tail) = rest.split_at(rest.find(in_version)?);
        let (number, tail) = tail.split_at(tail.find(|c| !in_version(c)).unwrap_or(tail.len()));
        let operator = if operator.trim().is_empty() { "=" } else { operator.trim() };
        comparators.push(format!("{operator}{number}").parse().ok()?);
        rest = tail.trim_start();
    }
    Some(VersionReq { comparators })
}

/// Reads imports and pragmas from the tokens alone, so that it works on every version of the language.
fn directives(text: &str) -> (Vec<Import>, Vec<String>) {
    let (mut imports, mut pragmas) = (Vec::new(), Vec::new());
    // No directive can start after the last mention of one, and that is nearly always at the top.
    let Some(last) = text.rmatch_indices("import").take(1).chain(text.rmatch_indices("pragma").take(1)).max() else {
        return (imports, pragmas);
    };
    let mut tokens = Cursor::new(text)
        .with_position()
        .filter(|(_, token)| !token.kind.is_trivial())
        .map(|(start, token)| (start, token.kind, text.get(start..start + token.len as usize).unwrap_or_default()));

    while let Some((start, _, word)) = tokens.next() {
        if start > last.0 {
            break;
        }
        let mut statement = tokens.by_ref().take_while(|(_, kind, _)| *kind != RawTokenKind::Semi);
        match word {
            "import" => {
                if let Some((start, _, quoted)) = statement.find(|(.., word)| word.starts_with(['"', '\''])) {
                    let written = quoted.trim_matches(['"', '\'']).to_owned();
                    imports.push(Import { written, start, resolved: None, problem: None });
                }
            }
            "pragma" => {
                if let Some((name, _, "solidity")) = statement.next()
                    && let Some((last, _, word)) = statement.last()
                {
                    pragmas.push(text[name + "solidity".len()..last + word.len()].trim().to_owned());
                }
            }
            _ => {}
        }
    }
    (imports, pragmas)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> SourceFile {
        SourceFile::new(text.into(), Role::Own, true)
    }

    #[test]
    fn finds_directives_outside_comments_and_strings() {
        let source = read(
            "\u{feff}pragma solidity >=0.6.0<0.9;\r\n// import \"no.sol\";\nimport {A as B} from './a.sol';\n\
             contract C { string s = \"import 'no.sol';\"; }\nimport \"é.sol\" as E;",
        );
        assert_eq!(source.imports.iter().map(|import| &import.written).collect::<Vec<_>>(), ["./a.sol", "é.sol"]);
        assert_eq!(source.pragmas, [">=0.6.0<0.9"]);
    }

    #[test]
    fn pragmas_follow_npm_ranges() {
        for (pragma, version, allowed) in [
            ("^0.4.24", "0.4.26", true),
            ("^0.4.24", "0.5.0", false),
            ("0.8.1", "0.8.2", false),
            (">= 0.6.0 < 0.8.0", "0.7.6", true),
            (">=0.6.0<0.8.0", "0.8.0", false),
            ("^0.5.0 || ^0.7.0", "0.7.1", true),
            ("^0.5.0 || ^0.7.0", "0.6.1", false),
            ("0.8.0 - 0.8.4", "0.8.5", false),
            ("0.8.x", "0.8.30", true),
        ] {
            let source = read(&format!("pragma solidity {pragma};"));
            assert_eq!(source.allows(&version.parse().unwrap()), allowed, "{pragma} and {version}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn offsets_point_at_quotes(text in "(import|pragma|solidity|[ ;\"'/*\\\\\né→^<0.8-]){0,40}") {
            let source = read(&text);
            source.allows(&Version::new(0, 8, 0));
            for import in &source.imports {
                prop_assert!(text[import.start..].starts_with(['"', '\'']));
            }
        }
    }
}
