//! An in-process chain: deploy, snapshot, call, trace.
