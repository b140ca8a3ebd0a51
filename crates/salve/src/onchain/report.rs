//! Writes out what other people must sign or send.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use alloy_primitives::keccak256;
use anyhow::Context;
use salve_chain::{Approval, Handover};
use serde_json::Value;

/// Files are named by their content, so that a newer one never replaces one that someone is signing.
fn write(outbox: &Path, kind: &str, content: &Value) -> anyhow::Result<PathBuf> {
    let text = serde_json::to_string_pretty(content)? + "\n";
    let path = outbox.join(format!("{kind}-{}.json", &format!("{:x}", keccak256(&text))[..12]));
    fs::create_dir_all(outbox).with_context(|| format!("cannot create {}", outbox.display()))?;
    salve_exec::write_atomically(&path, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

/// Returns the file, and what to do with it.
pub(super) fn request(outbox: &Path, approval: &Approval) -> anyhow::Result<(PathBuf, String)> {
    let path = write(outbox, &format!("approve-{}", approval.action), &approval.typed_data)?;
    let signed = if approval.signed_by.is_empty() { "nobody".into() } else { approval.signed_by.join(", ") };
    let text = format!(
        "Two approvers must sign, and {signed} has. Each runs, with their own key:\n  salve approve {}\n\
         Then run this command again with --signature for each signature.\n",
        path.display()
    );
    Ok((path, text))
}

pub(super) fn handover(outbox: &Path, handover: &Handover) -> anyhow::Result<String> {
    let mut text = String::new();
    for (number, batch) in (1..).zip(&handover.batches) {
        let ready = batch.ready_at.map(|time| format!(", from Unix time {time}")).unwrap_or_default();
        writeln!(text, "{number}. {}, as {}{ready}", batch.title, batch.from)?;
        match &batch.safe_file {
            Some(file) => {
                writeln!(text, "   Load into the Transaction Builder: {}", write(outbox, "safe", file)?.display())?
            }
            None => writeln!(
                text,
                "   Send these calls in order: {}",
                write(outbox, "calls", &serde_json::to_value(&batch.calls)?)?.display()
            )?,
        }
    }
    Ok(text)
}
