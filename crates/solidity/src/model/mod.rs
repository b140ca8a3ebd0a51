//! The typed program model.
