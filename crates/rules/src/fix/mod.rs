//! How each class is fixed.
