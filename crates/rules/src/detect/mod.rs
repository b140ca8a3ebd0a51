//! How each class is found and explained.
