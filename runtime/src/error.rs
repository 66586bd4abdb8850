//! The one error type. Its message names the place, the cause and the way out.

use datafusion::error::DataFusionError;
use elt_compiler::internal::{internal_failure, plain_message};
use serde::{Deserialize, Serialize};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    kind: Kind,
}

/// An error as an executor sends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sent(#[serde(with = "Fields")] pub(crate) Error);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Error")]
struct Fields {
    message: String,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    Failure,
    Usage,
    OutOfMemory,
    /// Another attempt may succeed, with nothing mended.
    Passing,
    Interrupted,
    /// A stored file is missing, or is not as it was written.
    Damaged,
}

impl Kind {
    fn of(error: &(dyn std::error::Error + 'static)) -> Kind {
        use std::io::ErrorKind as Io;
        let kind = |cause: &(dyn std::error::Error + 'static)| match cause
            .downcast_ref::<std::io::Error>()
            .map(std::io::Error::kind)
        {
            Some(
                Io::Interrupted
                | Io::TimedOut
                | Io::WouldBlock
                | Io::ResourceBusy
                | Io::BrokenPipe
                | Io::ConnectionRefused
                | Io::ConnectionReset
                | Io::ConnectionAborted
                | Io::HostUnreachable
                | Io::NetworkUnreachable
                | Io::NetworkDown
                | Io::StaleNetworkFileHandle,
            ) => Some(Kind::Passing),
            _ if crate::store::is_transient(cause) => Some(Kind::Passing),
            _ => cause.downcast_ref::<Error>().map(|own| own.kind),
        };
        // An I/O error's `source` passes over the error that it wraps.
        let mut causes = std::iter::successors(Some(error), |&cause| match cause.downcast_ref::<std::io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as _),
            None => cause.source(),
        });
        causes.find_map(kind).unwrap_or(Kind::Failure)
    }
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Error {
        Error { message: message.into(), kind: Kind::Failure }
    }

    pub(crate) fn usage(message: impl ToString) -> Error {
        Error { message: message.to_string(), kind: Kind::Usage }
    }

    pub(crate) fn passing(message: impl Into<String>) -> Error {
        Error { message: message.into(), kind: Kind::Passing }
    }

    pub(crate) fn passing_if(may_pass: bool, message: impl Into<String>) -> Error {
        if may_pass { Error::passing(message) } else { Error::new(message) }
    }

    pub(crate) fn damaged(message: impl Into<String>) -> Error {
        Error { kind: Kind::Damaged, ..Error::new(message) }
    }

    pub(crate) fn is_damage(&self) -> bool {
        self.kind == Kind::Damaged
    }

    pub(crate) fn interrupted() -> Error {
        Error { message: "the run was interrupted".to_owned(), kind: Kind::Interrupted }
    }

    pub(crate) fn from_panic(panic: &(dyn std::any::Any + Send)) -> Error {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::new(internal_failure(message.unwrap_or("a panic")))
    }

    pub(crate) fn is_passing(&self) -> bool {
        self.kind == Kind::Passing
    }

    pub(crate) fn is_interruption(&self) -> bool {
        self.kind == Kind::Interrupted
    }

    /// Whether the call was wrong, and not the pipeline or its data.
    pub fn is_usage(&self) -> bool {
        self.kind == Kind::Usage
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.kind == Kind::OutOfMemory
    }

    pub(crate) fn map(self, change: impl FnOnce(&str) -> String) -> Error {
        Error { message: change(&self.message), ..self }
    }
}

/// Says what was being done when a library failed.
pub(crate) trait Context<T> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T> {
        self.map_err(|error| {
            // Libraries wrap the system's error in layers that only repeat it.
            let mut cause: &dyn std::error::Error = &error;
            while let Some(inner) = cause.source().filter(|_| !cause.is::<std::io::Error>()) {
                cause = inner;
            }
            let advice = match cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
                Some(std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded) => {
                    "; free some space and run again"
                }
                _ => "",
            };
            Error { message: format!("{doing}: {cause}{advice}"), kind: Kind::of(&error) }
        })
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Error {
        match error.find_root() {
            DataFusionError::ResourcesExhausted(_) => Error {
                message: "the query needs more memory than it may use; raise `--memory`, or split the rule".to_owned(),
                kind: Kind::OutOfMemory,
            },
            _ => Error { message: plain_message(&error), kind: Kind::of(&error) },
        }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Error {
        DataFusionError::from(error).into()
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Error {
        match error.try_into_panic() {
            Ok(panic) => Error::from_panic(&*panic),
            Err(error) => Error::new(internal_failure(&error.to_string())),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> DataFusionError {
        DataFusionError::External(Box::new(error))
    }
}

/// As in "1 row" and "1,200 rows".
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let digits = count.try_into().unwrap_or(u64::MAX).to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    let plural = if digits == "1" {
        ""
    } else if noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{plural}", groups.join(","))
}
