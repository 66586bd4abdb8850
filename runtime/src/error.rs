//! The one error type. Its message names the place, the cause and the way out.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use elt_compiler::internal::{RowError, internal_failure, plain_message};
use serde::{Deserialize, Serialize};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// Quotes no value that may be labelled.
    message: String,
    /// The same message with the values of rows. It takes the other's place only where no label can be on them.
    with_values: Option<String>,
    kind: Kind,
    /// The batch whose rows caused it, by its place in the order in which the rule takes its batches.
    batch: Option<i64>,
    refused: Option<Refused>,
}

/// Why a database refused a statement, for the callers that can then do something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refused {
    /// A value does not fit its type, or breaks a constraint other than a unique one.
    Value,
    Duplicate,
    Privilege,
}

/// An error as an executor sends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sent(#[serde(with = "Fields")] pub(crate) Error);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Error")]
struct Fields {
    message: String,
    with_values: Option<String>,
    kind: Kind,
    batch: Option<i64>,
    #[serde(skip)]
    refused: Option<Refused>,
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
        Error { message: message.into(), with_values: None, kind: Kind::Failure, batch: None, refused: None }
    }

    /// Gives the error a second message, which quotes values from rows, or text of a library or a server that may.
    pub(crate) fn or_with_values(self, with_values: impl Into<String>) -> Error {
        Error { with_values: Some(with_values.into()).filter(|text| *text != self.message), ..self }
    }

    /// For a reader who may see the values.
    pub(crate) fn showing_values(mut self) -> Error {
        self.message = self.with_values.take().unwrap_or(self.message);
        self
    }

    /// For a reader who may not see the values.
    pub(crate) fn withholding_values(mut self) -> Error {
        if self.with_values.take().is_some() {
            self.message += "\nvalues are withheld from this message, since they may be labelled or redacted";
        }
        self
    }

    pub(crate) fn in_batch(self, place: i64) -> Error {
        Error { batch: Some(place), ..self }
    }

    pub(crate) fn batch(&self) -> Option<i64> {
        self.batch
    }

    pub(crate) fn refused_for(self, refused: Option<Refused>) -> Error {
        Error { refused, ..self }
    }

    pub(crate) fn refused(&self) -> Option<Refused> {
        self.refused
    }

    pub(crate) fn usage(message: impl ToString) -> Error {
        Error { kind: Kind::Usage, ..Error::new(message.to_string()) }
    }

    pub(crate) fn passing(message: impl Into<String>) -> Error {
        Error { kind: Kind::Passing, ..Error::new(message) }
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
        Error { kind: Kind::Interrupted, ..Error::new("the run was interrupted") }
    }

    pub(crate) fn from_panic(panic: &(dyn std::any::Any + Send)) -> Error {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::new(internal_failure("a panic")).or_with_values(internal_failure(message.unwrap_or("a panic")))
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

    /// Whether it is none of the special kinds, so that the pipeline or its data may be the cause.
    pub(crate) fn is_plain_failure(&self) -> bool {
        self.kind == Kind::Failure
    }

    pub(crate) fn map(self, change: impl Fn(&str) -> String) -> Error {
        Error { message: change(&self.message), with_values: self.with_values.as_deref().map(change), ..self }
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
            let own = cause.downcast_ref::<Error>().cloned().unwrap_or_else(|| Error::new(cause.to_string()));
            Error { kind: Kind::of(&error), ..own.map(|cause| format!("{doing}: {cause}{advice}")) }
        })
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Error {
        let text = plain_message(&error);
        let plain = match error.find_root() {
            DataFusionError::ResourcesExhausted(_) => {
                let message = "the query needs more memory than it may use; raise `--memory`, or split the rule";
                return Error { kind: Kind::OutOfMemory, ..Error::new(message) };
            }
            DataFusionError::External(cause) => match (cause.downcast_ref::<Error>(), cause.downcast_ref::<RowError>())
            {
                (Some(own), _) => return own.clone(),
                (_, Some(cause)) => &cause.message,
                _ if is_about_storage(&error) => &text,
                _ => FUNCTION_FAILED,
            },
            DataFusionError::ParquetError(cause)
                if let parquet::errors::ParquetError::External(cause) = &**cause
                    && let Some(own) = cause.downcast_ref::<Error>() =>
            {
                return own.clone();
            }
            DataFusionError::ArrowError(cause, _)
                if matches!(**cause, ArrowError::DivideByZero | ArrowError::ArithmeticOverflow(_)) =>
            {
                &text
            }
            _ if is_about_storage(&error) => &text,
            _ => FUNCTION_FAILED,
        };
        Error { kind: Kind::of(&error), ..Error::new(plain).or_with_values(&text) }
    }
}

/// Stands in for a message of the engine's, any of which may quote a value.
const FUNCTION_FAILED: &str = "a function cannot take one of its values; to see which, run the SQL with `elt query`";

fn is_about_storage(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&cause| cause.source()).any(|cause| {
        cause.is::<std::io::Error>()
            || cause.is::<object_store::Error>()
            || cause.is::<parquet::errors::ParquetError>()
            || matches!(cause.downcast_ref(), Some(ArrowError::ParquetError(_)))
    })
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Error {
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
