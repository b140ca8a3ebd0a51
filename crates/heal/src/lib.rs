//! Lanes, routing, candidates and gates. No keys.

pub mod evidence;
pub mod gates;
pub mod repair;
pub mod scan;
