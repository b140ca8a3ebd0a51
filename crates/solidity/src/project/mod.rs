//! A project as plain data.
