//! The state machine, its store and its queue.
