//! Inspect, rehearse, approve, upgrade, monitor and freeze: the only crate that signs.
