//! Why a trace cannot start.

use elt_compiler::internal::StopCause;
use elt_io::base::{Cause, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub(super) enum WhyError {
    #[error("there is no table, stream or external `{name}`; {}", match .similar {
        Some(similar) => format!("did you mean `{similar}`?"),
        None => "`elt lineage` lists them".to_owned(),
    })]
    UnknownNode { name: String, similar: Option<String> },
    #[error("`{node}` cannot be traced, since {cause}; `elt check` shows the errors")]
    Stopped { node: String, cause: StopCause },
    #[error("`--to` follows the rows of a stream or an external, and `{node}` is a table; start from one of those")]
    NotASource { node: String },
    #[error("`{target}` is not built from `{node}`; `elt lineage {node}` shows the tables that are")]
    NotDownstream { node: String, target: String },
    #[error("`{table}` has lost the record of what it was built from; run `elt run -s {table}` first")]
    NoState { table: String },
}

impl Cause for WhyError {
    fn kind(&self) -> ErrorKind {
        match self {
            WhyError::Stopped { .. } | WhyError::NoState { .. } => ErrorKind::Failure,
            _ => ErrorKind::Usage,
        }
    }
}
