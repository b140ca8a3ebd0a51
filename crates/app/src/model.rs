//! Asks a model for a minimal patch. It only proposes: the proof decides.

use salve_core::redact;
use salve_llm::{Models, Prompt, Role, strict_object};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Location,
    repository::{Patch, Repository},
};

const INSTRUCTIONS: &str = "You repair a production application. Find the cause of the failure in the files given, and \
    reply with the smallest edits that fix it. Each edit replaces `old`, which must occur exactly once in its file, \
    with `new`. Keep the code's style. Do not edit tests, hide the error, or special-case the failing input.";
const CONTEXT_LINES: usize = 200;
const LOG_CHARS: usize = 12_000;

#[derive(Deserialize)]
struct Reply {
    explanation: String,
    edits: Vec<Replacement>,
}

#[derive(Deserialize)]
struct Replacement {
    file: String,
    old: String,
    new: String,
}

pub(crate) struct Request<'a> {
    pub(crate) failure: &'a str,
    pub(crate) locations: &'a [Location],
    pub(crate) objective: Option<&'a str>,
    /// Earlier attempts, each with why it was refused.
    pub(crate) refused: &'a [String],
}

pub(crate) enum Proposed {
    Patch {
        patch: Patch,
        explanation: String,
    },
    /// The reply does not apply, for this reason.
    Unusable(String),
}

pub(crate) fn propose(models: &Models, repository: &Repository, request: &Request<'_>) -> Result<Proposed, String> {
    let text = json!({"type": "string"});
    let edit = strict_object(json!({"file": text, "old": text, "new": text}));
    let schema = strict_object(json!({"explanation": text, "edits": {"type": "array", "items": edit}}));
    let goal = request.objective.map(|objective| format!(" The team's objective is: {objective}")).unwrap_or_default();

    let failure = &request.failure[..request.failure.floor_char_boundary(LOG_CHARS)];
    let mut prompt = Prompt::new(format!("{INSTRUCTIONS}{goal}"), schema).data("the failure", failure);
    for (index, location) in request.locations.iter().enumerate() {
        let shown =
            |earlier: &Location| earlier.file == location.file && earlier.line.abs_diff(location.line) < CONTEXT_LINES;
        if let Some(text) = repository.text(&location.file).filter(|_| !request.locations[..index].iter().any(shown)) {
            let lines = text.lines().skip(location.line.saturating_sub(CONTEXT_LINES)).take(2 * CONTEXT_LINES);
            prompt =
                prompt.data(&format!("the file {}", location.file), &redact(&lines.collect::<Vec<_>>().join("\n")));
        }
    }
    let prompt = request.refused.iter().fold(prompt, |prompt, refusal| prompt.data("a refused attempt", refusal));
    let reply: Reply = models.ask(Role::Code, &prompt).map_err(|error| error.to_string())?;

    let mut patch = Patch::new();
    for Replacement { file, old, new } in reply.edits {
        // Only a listed, regular file has a text, so no path leads outside the repository.
        let Some(text) = patch.get(&file).cloned().or_else(|| repository.text(&file)) else {
            return Ok(Proposed::Unusable(format!("{file} is not a text file of the repository")));
        };
        let ends = |part: &str| {
            if text.contains("\r\n") { part.replace("\r\n", "\n").replace('\n', "\r\n") } else { part.to_owned() }
        };
        if old.is_empty() || text.matches(&ends(&old)).count() != 1 {
            return Ok(Proposed::Unusable(format!("this does not occur exactly once in {file}: {old}")));
        }
        patch.insert(file, text.replacen(&ends(&old), &ends(&new), 1));
    }
    Ok(Proposed::Patch { patch, explanation: reply.explanation })
}
