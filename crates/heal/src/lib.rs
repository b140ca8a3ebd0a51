//! Lanes, routing, candidates and gates. No keys.

mod error;
pub mod evidence;
pub mod gates;
mod options;
pub mod repair;
pub mod scan;

pub use error::HealError;
pub use gates::verify;
pub use options::{HealOptions, VerifyOptions};
pub use repair::{heal, learn, recheck, submit};
