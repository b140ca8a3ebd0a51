//! How the fate of a patch changes the rewards.

use salve_core::{Candidate, Class, GateStatus, Origin};

use crate::{Embedding, Entry, Kb, KbError, Partition};

/// Two clean watches reach it.
const KNOWN_FROM: f64 = 0.3;
/// Every verdict searches the bad fixes, so their number is bounded.
const MOST_BAD_FIXES: u32 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Refused,
    CleanWatch,
    RolledBack,
}

pub struct Lesson<'a> {
    pub outcome: Outcome,
    pub candidate: &'a Candidate,
    /// The class of the most serious finding that the candidate closes.
    pub class: Class,
}

impl Outcome {
    /// Moves a reward part of the way to 1 or -1. A rollback outweighs any number of clean watches.
    fn applied_to(self, reward: f64) -> f64 {
        let (goal, part) = match self {
            Self::Refused => (-1.0, 0.1),
            Self::CleanWatch => (1.0, 0.2),
            Self::RolledBack => (-1.0, 0.6),
        };
        reward + (goal - reward) * part
    }
}

impl Kb {
    /// Learns from what became of a patch that salve made. A person's patch teaches nothing, so that nobody can sway a
    /// later verdict by submitting one.
    pub fn record(&self, &Lesson { outcome, candidate, class }: &Lesson<'_>) -> Result<(), KbError> {
        if candidate.origin == Origin::Submitted {
            return Ok(());
        }
        let title =
            if candidate.strategies.is_empty() { "a model's edit".into() } else { candidate.strategies.join(", ") };
        let mut entry = Entry::new(Partition::ExperimentalFixes, class, &title, Embedding::of_edit(&candidate.diff));
        let mut failed = candidate.gates.iter().filter(|gate| gate.status == GateStatus::Fail);
        let counterexample = failed.find_map(|gate| gate.counterexample.clone());
        // An edit that merely did not compile here says nothing about the same edit elsewhere.
        let is_telling = (outcome != Outcome::Refused || counterexample.is_some()) && !entry.embedding.is_empty();

        self.store.write(|writer| {
            for strategy in &candidate.strategies {
                writer.set_reward(strategy, outcome.applied_to(writer.reward(strategy)?))?;
            }
            if is_telling {
                let before = writer.get(&entry.id)?;
                entry.reward = outcome.applied_to(before.as_ref().map_or(0.0, |before| before.reward));
                entry.counterexample = counterexample.or(before.and_then(|before| before.counterexample));
                entry.partition = match entry.reward {
                    ..0.0 => Partition::BadFixes,
                    KNOWN_FROM.. => Partition::KnownFixes,
                    _ => Partition::ExperimentalFixes,
                };
                writer.put(&entry)?;
                writer.prune_bad_fixes(MOST_BAD_FIXES)?;
            }
            Ok(())
        })
    }
}
