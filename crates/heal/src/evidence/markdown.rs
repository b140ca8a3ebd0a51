//! The evidence as Markdown. Whatever came from the user's source is escaped or fenced, so it stays text.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use salve_core::{Finding, Verdict};

use super::{Evidence, call_lines, gas_percent};

pub(super) struct Page<'a>(pub(super) &'a Evidence);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.heading(f)?;
        self.bugs(f)?;
        if self.0.verdict.is_some() {
            self.patch(f)?;
            self.gates(f)?;
            self.measurements(f)?;
        }
        writeln!(f, "\n## Not checked\n")?;
        self.0.not_checked.iter().try_for_each(|what| writeln!(f, "- {}", plain(what)))
    }
}

impl Page<'_> {
    fn heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Evidence { verdict, left, measurements, .. } = self.0;
        let names = measurements.contracts.iter().map(|contract| plain(&contract.name)).join(", ");
        writeln!(f, "# Evidence{}{names}\n", if names.is_empty() { "" } else { ": " })?;
        let outcome = match verdict {
            Some(Verdict::Accept) => "**Proven.** All five gates passed.",
            Some(Verdict::Unproven) => "**Unproven.** No gate failed, but not all of them ran.",
            Some(Verdict::Refuse) => "**Refused.** A gate failed: do not deploy this patch.",
            None => "**No patch.**",
        };
        writeln!(f, "{outcome} High or medium findings left: {}.", left.len())
    }

    fn bugs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for finding in &self.0.closed {
            writeln!(f, "\n## Bug: {}\n\n{}", title(finding), plain(&finding.message))?;
            match &finding.witness {
                Some(witness) => {
                    writeln!(f, "\nOn the old code:\n\n{}", fenced("text", &call_lines(&witness.calls).join("\n")))?;
                    writeln!(f, "\nHarm: {}", plain(&witness.harm))?;
                }
                None => writeln!(f, "\nIt has no witness of its own.")?,
            }
        }
        if !self.0.left.is_empty() {
            writeln!(f, "\n## Left open\n")?;
        }
        for left in &self.0.left {
            let reason = left.reason.as_deref().map(plain).unwrap_or_default();
            writeln!(
                f,
                "{}",
                format!("- **{}**: {} {reason}", title(&left.finding), plain(&left.finding.message)).trim_end()
            )?;
        }
        Ok(())
    }

    fn patch(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n## Patch\n")?;
        if !self.0.summary.is_empty() {
            writeln!(f, "{}\n", plain(&self.0.summary))?;
        }
        writeln!(f, "{}", fenced("diff", &self.0.diff))?;
        for contract in &self.0.measurements.contracts {
            let (name, file, compiler) = (plain(&contract.name), plain(&contract.file), plain(&contract.compiler));
            write!(f, "\n{name} ({file}), solc {compiler}: creation code hash {}.", plain(&contract.creation_hash))?;
            if let Some(calldata) = &contract.migration {
                write!(f, " **The upgrade must carry the call {}.**", plain(calldata))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }

    fn gates(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n## Gates\n\n| gate | result | detail |\n|---|---|---|")?;
        for gate in &self.0.gates {
            writeln!(f, "| {} {} | {} | {} |", gate.gate, plain(&gate.name), gate.status, plain(&gate.detail))?;
        }
        for gate in &self.0.gates {
            let Some(example) = &gate.counterexample else { continue };
            let calls = call_lines(&example.calls).join("\n");
            let text = format!("{calls}\nold: {}\nnew: {}", example.old, example.new);
            writeln!(f, "\nWhat fails gate {}:\n\n{}", gate.gate, fenced("text", &text))?;
        }
        Ok(())
    }

    fn measurements(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let salve_core::Measurements { fuzz, coverage, gas, .. } = &self.0.measurements;
        if fuzz.calls == 0 {
            return Ok(());
        }
        writeln!(f, "\n## Coverage and gas\n")?;
        writeln!(
            f,
            "{} calls ran on both versions, from seed {}, and {} succeeded.",
            fuzz.calls, fuzz.seed, fuzz.succeeded
        )?;
        writeln!(f, "Changed lines that ran: {} of the {} that hold a statement.", coverage.covered, coverage.lines)?;
        if !gas.is_empty() {
            writeln!(f, "\n| function | median gas before | after | change |\n|---|--:|--:|--:|")?;
        }
        gas.iter().try_for_each(|change| {
            writeln!(
                f,
                "| {} | {} | {} | {:+.2}% |",
                plain(&change.function),
                change.old,
                change.new,
                gas_percent(change)
            )
        })
    }
}

fn title(finding: &Finding) -> String {
    let Finding { class, contract, function, severity, file, line, .. } = finding;
    plain(&format!("{class} in {contract}.{function} ({severity}, {file}:{line})"))
}

/// One line of text. Code in backticks stays code, and nothing else can format, link or mention.
fn plain(text: &str) -> String {
    let text = text.split_whitespace().join(" ");
    let has_spans = text.matches('`').count().is_multiple_of(2) && !text.contains("``");
    let mut escaped = String::new();
    let mut in_code = false;
    for character in text.chars() {
        match character {
            '`' if has_spans => in_code = !in_code,
            '|' => escaped.push('\\'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '#' | '&' | '~' | '@' if !in_code => escaped.push('\\'),
            _ => {}
        }
        escaped.push(character);
    }
    escaped
}

fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_text_cannot_format_the_page() {
        assert_eq!(plain("`a_b` <img>\n# [x](y) | z"), r"`a_b` \<img\> \# \[x\](y) \| z");
        assert_eq!(plain("odd ` <b>"), r"odd \` \<b\>");
        assert_eq!(fenced("diff", "+// ```\n"), "````diff\n+// ```\n````");
    }
}
