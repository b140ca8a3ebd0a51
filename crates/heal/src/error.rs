//! Why `heal` or `verify` could not run. A refused patch is a result, not an error.

#[derive(Debug, thiserror::Error)]
pub enum HealError {
    #[error("the code to repair does not build, so there is nothing to compare a patch with: {0}")]
    OldCodeBroken(String),
}
