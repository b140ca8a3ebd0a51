//! The knowledge base through its public interface.

mod embedding;
mod learning;
mod qdrant;
