//! The report that a signer reads.
