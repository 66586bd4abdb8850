//! The ways in which a connector fails, apart from its exit.

use crate::base::{Cause, ErrorKind};

/// The longest line of a connector's output. A record of any format has the same limit.
pub(super) const MAX_LINE_BYTES: u64 = 64 << 20;

pub(super) const MAX_CATALOG_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectorError {
    #[error("`{name}` printed no catalogue of streams; check that `run` names a `{kind}` connector")]
    NoCatalog { name: String, kind: &'static str },
    #[error("the catalogue of `{name}` is larger than {} MiB; limit its streams in `config`", MAX_CATALOG_BYTES >> 20)]
    CatalogTooLarge { name: String },
    #[error("the connector has no stream `{stream}`; {hint}")]
    UnknownStream { stream: String, hint: String },
    #[error("the connector has several streams `{stream}`; choose one with `table = '{}'`", ids.join("'` or `table = '"))]
    AmbiguousStream { stream: String, ids: Vec<String> },
    #[error("the connector's stream `{stream}` has no field `{cursor}` for its `cursor`; {hint}")]
    UnknownCursor { stream: String, cursor: String, hint: String },
    #[error("the connector does not let `cursor` be chosen for its stream `{stream}`; remove that setting")]
    FixedCursor { stream: String },
    #[error("line {line} of the connector's output is longer than {} MiB", MAX_LINE_BYTES >> 20)]
    LineTooLong { line: u64 },
    #[error(
        "line {line} of the connector's output has a record or a state, but is not a valid message; a connector \
         must print anything else to standard error"
    )]
    InvalidMessage { line: u64 },
    #[error("the connector sent its records in files, with a `BATCH` message; remove `batch_config` from `config`")]
    BatchMessage,
    /// `report` is the connector's own text, which may quote rows.
    #[error("the connector reported an error")]
    Reported { report: String, is_transient: bool },
}

impl Cause for ConnectorError {
    fn kind(&self) -> ErrorKind {
        match self {
            ConnectorError::Reported { is_transient: true, .. } => ErrorKind::Transient,
            _ => ErrorKind::Failure,
        }
    }

    fn with_values(&self) -> Option<String> {
        if let ConnectorError::Reported { report, .. } = self { Some(format!("{self}: {report}")) } else { None }
    }
}
