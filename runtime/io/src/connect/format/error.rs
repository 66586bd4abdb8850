//! The error that ends the reading of a file. A bad record is a `Reject` instead, and reading goes on after it.

use crate::base::{Cause, Error};

/// Each format describes its failures with its own enum. This adds the line, and what a caller can react to.
#[derive(Debug)]
pub struct ReadError {
    /// The entry of an archive.
    entry: Option<String>,
    line: Option<u64>,
    kind: ReadErrorKind,
    cause: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReadErrorKind {
    /// A header or a schema has no field with the name of a required column.
    MissingField,
    NotUtf8,
    Other,
}

impl ReadError {
    pub(super) fn new(line: impl Into<Option<u64>>, cause: impl Cause) -> ReadError {
        ReadError { entry: None, line: line.into(), kind: ReadErrorKind::Other, cause: cause.into() }
    }

    /// For the error of a library or of I/O. Its text must quote no value of a row.
    pub(super) fn from_library(line: impl Into<Option<u64>>, error: impl std::error::Error) -> ReadError {
        ReadError { entry: None, line: line.into(), kind: ReadErrorKind::Other, cause: Error::new(error) }
    }

    pub(super) fn of_kind(self, kind: ReadErrorKind) -> ReadError {
        ReadError { kind, ..self }
    }

    pub(super) fn at_line(self, line: u64) -> ReadError {
        ReadError { line: Some(line), ..self }
    }

    pub(super) fn in_entry(self, entry: &str) -> ReadError {
        ReadError { entry: Some(entry.to_owned()), ..self }
    }

    /// Appends `advice` to the message.
    pub(super) fn followed_by(self, advice: &str) -> ReadError {
        ReadError { cause: self.cause.map(|cause| format!("{cause}{advice}")), ..self }
    }

    pub(super) fn line(&self) -> Option<u64> {
        self.line
    }

    /// Whether a header or a schema has no field with the name of a required column.
    pub fn is_missing_field(&self) -> bool {
        self.kind == ReadErrorKind::MissingField
    }

    pub fn is_not_utf8(&self) -> bool {
        self.kind == ReadErrorKind::NotUtf8
    }

    /// The error to report. Its message starts with the file's name and the line.
    pub fn in_file(self, name: &str) -> Error {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        let entry = self.entry.map(|entry| format!("/{entry}")).unwrap_or_default();
        self.cause.map(|cause| format!("{name}{entry}{line}: {cause}"))
    }
}

impl From<arrow::error::ArrowError> for ReadError {
    fn from(error: arrow::error::ArrowError) -> ReadError {
        ReadError::from_library(None, error)
    }
}
