//! Source text without its comments and spacing.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use similar::{Algorithm, DiffTag, capture_diff_slices};

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let comment = r"//[^\r\n]*|/\*(?s:.*?)\*/";
    let string = r#""(?s:\\.|[^"\\])*"|'(?s:\\.|[^'\\])*'"#;
    Regex::new(&format!(r"{comment}|{string}|[0-9A-Za-z_$]+|\+\+|--|\*\*|&&|\|\||[^\s\u{{feff}}]"))
        .expect("the pattern is fixed")
});

fn spanned(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    TOKEN.find_iter(text).filter(|token| !token.as_str().starts_with("//") && !token.as_str().starts_with("/*"))
}

pub(crate) fn tokens(text: &str) -> impl Iterator<Item = &str> {
    spanned(text).map(|token| token.as_str())
}

/// Equal for two texts that differ only in comments and spacing.
pub(crate) fn normalised(text: &str) -> String {
    itertools::join(tokens(text), " ")
}

/// The bytes of `new` that hold code which `old` lacks.
pub(crate) fn added_ranges(old: &str, new: &str) -> Vec<Range<usize>> {
    let spans: Vec<_> = spanned(new).collect();
    let (old, new): (Vec<_>, Vec<_>) = (tokens(old).collect(), spans.iter().map(|token| token.as_str()).collect());
    capture_diff_slices(Algorithm::Patience, &old, &new)
        .iter()
        .filter(|op| matches!(op.tag(), DiffTag::Insert | DiffTag::Replace))
        .map(|op| spans[op.new_range().start].start()..spans[op.new_range().end - 1].end())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_spacing_do_not_count_but_strings_do() {
        assert_eq!(normalised("\u{feff}a =\tb; // →\r\n/* c; */"), normalised("a=b;"));
        assert_ne!(normalised(r#"f("a // b");"#), normalised(r#"f("a // c");"#));
        assert_ne!(normalised("i++ + j"), normalised("i + ++j"));
    }

    #[test]
    fn added_ranges_cover_new_code_only() {
        let new = "a; /* why */ b = 1; c;";
        let added: Vec<_> = added_ranges("a; c;", new).into_iter().map(|range| &new[range]).collect();
        assert_eq!(added, ["b = 1;"]);
    }
}
