//! Candidates, and the rounds that prove them.
