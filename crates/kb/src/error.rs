//! What can go wrong with the knowledge base.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum KbError {
    #[error("cannot use the knowledge base at {}: {cause}; set SALVE_DATA_DIR to another folder, or move the file away", file.display())]
    Store { file: PathBuf, cause: String },
    #[error("the knowledge base at {} has schema {found}, and this salve knows {known}; upgrade salve", file.display())]
    Newer { file: PathBuf, found: u32, known: u32 },
    #[error("{0}; nothing was added")]
    Invalid(String),
    /// From the process that searched on our behalf.
    #[error("{0}")]
    Relayed(String),
    #[error("Qdrant: {0}; QDRANT_URL must name its gRPC port, such as http://127.0.0.1:6334")]
    Qdrant(String),
}
