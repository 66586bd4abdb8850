//! Why a file cannot lose its erased records.

use crate::base::Cause;

#[derive(Debug, thiserror::Error)]
pub(super) enum EraseError {
    #[error("{file} cannot be read as the stream declares it, so it cannot be cleared of erased values: {cause}")]
    Unreadable { file: String, cause: String },
    #[error(
        "{file} cannot be written again without its erased records, since its other records would then read differently"
    )]
    Unfaithful { file: String },
    #[error("{file} is in a format from which records cannot be erased")]
    Unsupported { file: String },
}

impl Cause for EraseError {}
