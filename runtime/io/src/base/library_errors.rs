//! Converts the errors of libraries into ours, and keeps any text that may quote a row out of the plain message.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use elt_compiler::internal::{RowError, internal_failure, plain_message};

use super::error::{Error, ErrorKind, Result};
use super::out_of_memory::OutOfMemory;

#[doc(hidden)]
impl Error {
    /// For a state that our own code should have made impossible.
    pub fn bug(cause: impl ToString) -> Error {
        Error::new(internal_failure(&cause.to_string()))
    }

    pub fn from_panic(panic: &(dyn std::any::Any + Send)) -> Error {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Error::bug("a panic").or_with_values(internal_failure(message.unwrap_or("a panic")))
    }
}

/// Converts a library's error, and puts what was being done before its text, as in "cannot read a.csv: …".
pub trait Context<T> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T> {
        self.map_err(|error| {
            // Libraries wrap an I/O error in other errors that only repeat its text, so use the innermost one.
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
            let own = cause.downcast_ref::<Error>().or_else(|| from_own_store(cause));
            let own = own.cloned().unwrap_or_else(|| Error::new(cause.to_string()));
            own.map(|cause| format!("{doing}: {cause}{advice}")).of_kind(kind_of(&error))
        })
    }
}

/// The error of a store of ours, after a reader or a writer has turned it into an I/O error. The text of that would
/// start with "Generic … error".
fn from_own_store<'e>(error: &'e (dyn std::error::Error + 'static)) -> Option<&'e Error> {
    let inner = error.downcast_ref::<std::io::Error>()?.get_ref()?;
    std::error::Error::source(inner.downcast_ref::<object_store::Error>()?)?.downcast_ref::<Error>()
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Error {
        let text = plain_message(&error);
        let without_values = match error.find_root() {
            DataFusionError::ResourcesExhausted(message) => return OutOfMemory::from_message(message).into(),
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
        Error::new(without_values).or_with_values(&text).of_kind(kind_of(&error))
    }
}

/// Shown in place of DataFusion's message, which may quote a labelled value.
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
            Err(error) => Error::bug(error),
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> DataFusionError {
        DataFusionError::External(Box::new(error))
    }
}

/// Looks through an error's chain of causes for a sign that it is transient, or for one of our own errors.
fn kind_of(error: &(dyn std::error::Error + 'static)) -> ErrorKind {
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
        ) => Some(ErrorKind::Transient),
        _ if super::transient::is_transient(cause) => Some(ErrorKind::Transient),
        _ => cause.downcast_ref::<Error>().map(|own| own.kind()),
    };
    // An I/O error's `source` skips the error that it wraps.
    let mut causes = std::iter::successors(Some(error), |&cause| match cause.downcast_ref::<std::io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => cause.source(),
    });
    causes.find_map(kind).unwrap_or(ErrorKind::Failure)
}
