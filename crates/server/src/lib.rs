//! HTTP, server-sent events and the embedded dashboard.
