//! Analyses that the rules share.
//!
//! Each entry point of a contract is run once on symbolic values, through its modifiers, internal calls, libraries
//! and assembly. The result is a [`Trace`]: its writes, calls and checks in order. A question such as "can a stranger
//! get here?" or "does the lock hold?" is answered by evaluating a trace's conditions in a [`Scenario`], so a guard
//! counts for what it does, however it is named or written.

mod access;
mod code;
mod contract;
mod dormant;
mod flow;
mod lock;
mod range;
mod run;
mod scenario;
mod show;
mod simplify;
mod site;
mod taint;
mod term;
mod trace;

pub use access::Gate;
pub use contract::{ContractAnalysis, Entry};
pub use flow::{Asset, Change, Payment};
pub use range::{Ranges, largest};
pub use scenario::{Scenario, Value};
pub use site::{Guard, LockUse, Protection, Site};
pub use taint::Taint;
pub use term::{Operands, Term, TermId, Terms};
pub use trace::{Effect, Frame, Message, Operation, Repetition, Step, Trace, Write};
