//! Storage layouts, and whether one can replace another.

mod anchors;
mod compare;
mod layout;
mod read;
#[cfg(test)]
mod tests;

pub use compare::compare;
pub(crate) use layout::erc7201;
pub use layout::{Field, Layout};
pub use read::read;
pub(crate) use read::{location, namespaces};
