//! The built-in entries.

use std::sync::LazyLock;

use salve_core::Counterexample;

use crate::{Embedding, Entry, Partition};

/// Every scan reads these, so they are embedded ahead of time from `seeds/bugs.sol`.
static BUGS: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let lines = include_str!("../seeds/bugs.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).expect("a test reads every built-in bug")).collect()
});

static FIXES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let examples = include_str!("../seeds/fixes.txt").split("\n=== ").skip(1);
    examples.map(|example| fix(example).expect("a test reads every built-in fix")).collect()
});

pub(crate) fn of(partition: Partition) -> impl Iterator<Item = &'static Entry> {
    let entries = if partition == Partition::Bugs { &*BUGS } else { &*FIXES };
    entries.iter().filter(move |entry| entry.partition == partition)
}

fn fix(example: &str) -> Option<Entry> {
    let (heading, diff) = example.split_once('\n')?;
    let mut parts = heading.trim_end().split(" | ");
    let (partition, class, title) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?);
    let counterexample = parts.next().map(|fault| Counterexample { new: fault.into(), ..Counterexample::default() });
    Some(Entry { counterexample, last_used: None, ..Entry::new(partition, class, title, Embedding::of_edit(diff)) })
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use salve_core::Class;
    use salve_solidity::{model::Model, project::Project};
    use strum::IntoEnumIterator;

    use super::*;

    /// With `SALVE_UPDATE=1` it writes the file instead.
    #[test]
    fn the_stored_bugs_are_those_of_their_source() {
        let sources = BTreeMap::from([("bugs.sol".to_owned(), include_str!("../seeds/bugs.sol").to_owned())]);
        let model = Model::read(&Project::from_sources(sources, None).unwrap());
        let (mut lines, mut classes) = (String::new(), BTreeSet::new());
        for function in model.functions() {
            let Some(label) = function.docs.and_then(|docs| model.text(docs).strip_prefix("/// @custom:bug ")) else {
                continue;
            };
            let (class, title) = label.trim().split_once(' ').unwrap();
            let entry =
                Entry::new(Partition::Bugs, class.parse().unwrap(), title, Embedding::of_function(&model, function.id));
            classes.insert(entry.class);
            lines += &(serde_json::to_string(&Entry { last_used: None, ..entry }).unwrap() + "\n");
        }
        assert_eq!(classes, Class::iter().collect());
        if std::env::var_os("SALVE_UPDATE").is_some() {
            return std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/seeds/bugs.jsonl"), lines).unwrap();
        }
        assert!(
            lines == include_str!("../seeds/bugs.jsonl"),
            "seeds/bugs.jsonl is stale; run this test with SALVE_UPDATE=1"
        );
    }

    #[test]
    fn every_built_in_fix_is_distinct_and_each_bad_one_says_why() {
        assert_eq!(FIXES.iter().map(|fix| &fix.id).collect::<BTreeSet<_>>().len(), FIXES.len());
        assert!(FIXES.iter().all(|fix| fix.counterexample.is_some() == (fix.partition == Partition::BadFixes)));
    }
}
