//! The knowledge base of bugs and fixes.
