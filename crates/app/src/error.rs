use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum AppError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("cannot use the document {name}: {reason}")]
    Spec { name: String, reason: String },
    #[error("cannot read the traces: {0}")]
    Traces(String),
    #[error("cannot read pg_stat_statements: {0}")]
    Postgres(String),
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Exec(#[from] salve_exec::ExecError),
}
