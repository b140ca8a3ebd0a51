//! How each class is shown on a local EVM: its trigger and its harm.
