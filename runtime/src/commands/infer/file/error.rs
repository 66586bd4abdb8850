//! Why no declaration can be inferred for a file.

use elt_io::base::Cause;

#[derive(Debug, thiserror::Error)]
pub(super) enum InferFileError {
    #[error("there is no file or Delta table at {location}; name one")]
    NotFound { location: String },
    #[error("{url} is under no `files` source; declare one, with its credentials")]
    UrlWithoutSource { url: String },
    #[error("{path}: no format reads .{extension} files; save or unpack it as CSV or xlsx")]
    UnsupportedExtension { path: String, extension: String },
    #[error("{path}: a fixed-width file does not show where its fields end; declare them, as in `id: int32 from 1..4`")]
    FixedWidth { path: String },
    #[error("{path} has no records to take columns from; infer from a file that has some")]
    NoRecords { path: String },
    #[error("{path} has a name that cannot be written in a project; rename it")]
    UnusableName { path: String },
}

impl Cause for InferFileError {}
