//! The text of `salve explain`.

use anyhow::bail;
use salve_core::Class;
use salve_rules::detect::{Rule, explain, rules};

/// Findings that come from no built-in rule, by the start of their rule's id.
const OTHER_ENGINES: [(&str, &str); 5] = [
    (
        "slither/",
        "This is one of Slither's detectors, run by `salve scan --deep`; `slither --list-detectors` describes it.",
    ),
    ("mythril/", "This is Mythril's finding, from `salve scan --deep`, named by its number in the SWC registry."),
    (
        "model-review",
        "A language model suggested this, quoting the code. Its confidence is low until another lane agrees.",
    ),
    ("known-bug", "The function is built like a bug in the knowledge base. Names play no part in the likeness."),
    (
        "malformed-suppression",
        "A `salve-ignore` comment needs a rule or class, a colon and a reason, or it hides nothing.",
    ),
];

pub(super) fn page(name: Option<&str>) -> anyhow::Result<String> {
    let Some(name) = name else { return Ok(table(rules())) };
    if let Some(page) = explain(name) {
        return Ok(page);
    }
    if let Ok(class) = name.parse::<Class>() {
        return Ok(rules()
            .filter(|rule| rule.class == class)
            .filter_map(|rule| explain(rule.id))
            .collect::<Vec<_>>()
            .join("\n"));
    }
    if let Some((_, text)) = OTHER_ENGINES.iter().find(|(prefix, _)| name.starts_with(prefix)) {
        return Ok(format!("{text}\n"));
    }
    let similar: Vec<_> = rules().map(|rule| rule.id).filter(|id| id.contains(&name.to_lowercase())).collect();
    if similar.is_empty() {
        bail!("there is no rule or class `{name}`; `salve explain` lists them");
    }
    bail!("there is no rule or class `{name}`; these are close: {}", similar.join(", "))
}

fn table(rules: impl Iterator<Item = &'static Rule>) -> String {
    let rules: Vec<_> = rules.collect();
    let width = rules.iter().map(|rule| rule.id.len()).max().unwrap_or_default();
    let rows = |group: &[&Rule]| -> String {
        group.iter().map(|rule| format!("  {:width$}  {:6}  {}\n", rule.id, rule.severity, rule.summary)).collect()
    };
    rules.chunk_by(|a, b| a.class == b.class).map(|group| format!("{}\n{}", group[0].class, rows(group))).collect()
}
