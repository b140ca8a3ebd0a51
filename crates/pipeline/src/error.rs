use salve_chain::ChainError;

use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum PipelineError {
    #[error("{0}")]
    BadRequest(String),
    #[error("there is no pipeline with this id")]
    NotFound,
    #[error("{0}")]
    NotApproved(String),
    /// The request is sound, but the pipeline or the chain is not in a state that allows it.
    #[error("{0}")]
    Conflict(String),
    #[error("{0} pipelines are unfinished, which is the limit; submit this one again when some have ended")]
    QueueFull(u32),
    #[error("{0}")]
    Analysis(String),
    #[error(transparent)]
    Chain(#[from] ChainError),
    #[error(transparent)]
    Knowledge(#[from] salve_kb::KbError),
    #[error(transparent)]
    Store(#[from] StoreError),
}
