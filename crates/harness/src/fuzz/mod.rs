//! Call generation, and the comparison of two versions.
