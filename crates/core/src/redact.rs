//! Takes secrets out of text that is about to be stored, shown or sent to a model.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const MASK: &str = "[redacted]";

/// In each pattern, the group `keep` stays and the rest of the match goes.
const PATTERNS: [&str; 10] = [
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
    r"(?P<keep>\b[a-z][a-z0-9+]*://[^\s/:@]*:)[^\s/@]+@",
    r"(?P<keep>(?i-u:\b(?:bearer|basic) ))[A-Za-z0-9._~+/=-]{12,}",
    r"(?P<keep>(?i-u:authorization: *token ))[A-Za-z0-9._~+/=-]+",
    // These hold spaces, so they go to the end of the line.
    r#"(?P<keep>(?i-u:(?:mnemonic|seed[ _-]?phrase|cookie)[ \t]*[:=][ \t]*))[^\s"'][^\r\n]*"#,
    concat!(
        r#"(?P<keep>(?i-u:(?:secret|token|passw(?:or)?d|pwd|mnemonic|seed[ _-]?phrase|credentials?|cookie"#,
        r#"|(?:api|private|access|secret|signing|service[_-]?role)[ _-]?key)\\?["']?[ \t]*[:=][ \t]*))"#,
        r#"(?:\\"[^"\n]*\\"|"[^"\n]*"|'[^'\n]*'|[^\s"'&,;}\]]+)"#
    ),
    // Tokens that their issuers mark with a prefix, and JSON web tokens.
    concat!(
        r"(?-u:\b)(?:[sr]k_(?:live|test)_|whsec_|sk-|gsk_|gh[pousr]_|github_pat_|xox[abeprs]-|AIza|A[KS]IA|npm_|sb_secret_)",
        r"[A-Za-z0-9_-]{12,}|eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]*"
    ),
    // Webhook and RPC URLs carry their secret in the path.
    r"(?P<keep>hooks\.slack\.com/|discord(?:app)?\.com/api/webhooks/)[A-Za-z0-9/_-]+",
    r"(?P<keep>(?:https?|wss?)://[A-Za-z0-9.-]+/(?:ws/)?(?:v[0-9]/)?)[A-Za-z0-9_-]{32,}",
    r"(?P<keep>[?&](?i-u:key|sig|signature)=)[^\s&\x22']+",
];

/// A private key and a transaction hash look alike, so 32 bytes of hex stay only after a word that names a hash.
const WORD: &str = r#"(?P<named>(?i-u:(?:hash|tx|transaction|block|topic|digest|slot)[a-z_]*)[\\"':=/ ]{1,6})?(?-u:\b)(?:0x)?[0-9a-fA-F]{64}(?-u:\b)"#;

pub fn redact(text: &str) -> String {
    static COMPILED: LazyLock<Vec<Regex>> =
        LazyLock::new(|| PATTERNS.iter().chain([&WORD]).map(|pattern| Regex::new(pattern).expect("valid")).collect());

    COMPILED.iter().fold(text.to_owned(), |text, pattern| {
        let masked = |found: &Captures<'_>| {
            let whole = &found[0];
            if found.name("named").is_some() {
                return whole.to_owned();
            }
            let keep = found.name("keep").map_or("", |keep| keep.as_str());
            // Quotes stay, so that JSON is still JSON.
            match ["\\\"", "\"", "'"].into_iter().find(|quote| whole[keep.len()..].starts_with(quote)) {
                Some(quote) => format!("{keep}{quote}{MASK}{quote}"),
                None if whole.ends_with('@') => format!("{keep}{MASK}@"),
                None if whole[keep.len()..].starts_with("[redacted") => whole.to_owned(),
                None => format!("{keep}{MASK}"),
            }
        };
        pattern.replace_all(&text, masked).into_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_redacting_twice_changes_nothing() {
        let key = "ab".repeat(32);
        for (text, expected) in [
            ("postgres://app:hunter2@db/main".to_owned(), "postgres://app:[redacted]@db/main"),
            ("Authorization: Bearer abcdefghijklmnop".to_owned(), "Authorization: Bearer [redacted]"),
            (r#"{"api_key": "a b", "n": 1}"#.to_owned(), r#"{"api_key": "[redacted]", "n": 1}"#),
            ("MNEMONIC=one two three\nnext".to_owned(), "MNEMONIC=[redacted]\nnext"),
            ("Authorization: Token abc".to_owned(), "Authorization: Token [redacted]"),
            (format!("wss://rpc.example/ws/v3/{}", "k".repeat(32)), "wss://rpc.example/ws/v3/[redacted]"),
            ("DB_PASSWORD=x1 next".to_owned(), "DB_PASSWORD=[redacted] next"),
            (format!("with sk_live_{}", "a".repeat(24)), "with [redacted]"),
            (format!("invalid signer 0x{key}"), "invalid signer [redacted]"),
            (format!("https://rpc.example/v2/{}", "k".repeat(32)), "https://rpc.example/v2/[redacted]"),
        ] {
            assert_eq!(redact(&text), expected);
            assert_eq!(redact(expected), expected);
        }
    }

    #[test]
    fn what_a_diagnosis_needs_stays() {
        let text = format!("KeyError: 'amount' in tx 0x{} at /app/pay.py:12 to 0x{}", "ab".repeat(32), "cd".repeat(20));
        assert_eq!(redact(&text), text);
    }
}
