//! Why a table cannot be used, and what a user can do about it.

use std::fmt;

use crate::base::{Cause, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub(super) enum TableError {
    #[error("the Delta table at {folder} {reason}; move it away, or give the rule another name")]
    Unsupported { folder: String, reason: UnsupportedTable },
    #[error(
        "the table at {folder} has `delta.appendOnly` set, and this run would change or remove rows; unset that \
        property with the engine that set it"
    )]
    AppendOnly { folder: String },
    #[error("{change}; {remedy}")]
    Changed { change: ForeignChange, remedy: Remedy },
    /// The next attempt sees the change before it starts, and rebuilds the table.
    #[error("{change}; run again")]
    ChangedDuringAttempt { change: ForeignChange },
    #[error("`elt erase` has removed the files that this run had prepared for `{table}`; run again")]
    Purged { table: String },
    #[error("{log} is damaged; {remedy}")]
    LogDamaged { log: String, remedy: Remedy },
}

impl Cause for TableError {
    fn kind(&self) -> ErrorKind {
        match self {
            TableError::ChangedDuringAttempt { .. } | TableError::Purged { .. } => ErrorKind::Transient,
            TableError::LogDamaged { .. } => ErrorKind::Damaged,
            TableError::Unsupported { .. } | TableError::AppendOnly { .. } | TableError::Changed { .. } => {
                ErrorKind::Failure
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum UnsupportedTable {
    #[error("was not written by elt")]
    NotOurs,
    #[error("uses features that this version does not support")]
    Features,
    #[error("has a column of a type that this version cannot read")]
    ColumnType,
}

/// What another Delta writer has done to one of our tables.
#[derive(Debug, thiserror::Error)]
pub enum ForeignChange {
    #[error("another writer changed the rows of `{table}` in version {version}")]
    ChangedRows { table: String, version: u64 },
    #[error(
        "another writer replaced files of `{table}`, and the log entries that would show whether it changed rows are gone"
    )]
    ReplacedFiles { table: String },
}

impl Cause for ForeignChange {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Damaged
    }
}

/// What a user can do about a table that is damaged or has been changed.
#[derive(Debug)]
pub(super) enum Remedy {
    Run {
        table: String,
    },
    Rebuild {
        table: String,
    },
    RestoreFile {
        table: String,
    },
    /// `version` is our last commit, if the log still has it.
    RestoreVersion {
        table: String,
        version: Option<u64>,
    },
    AcceptOrRestore {
        table: String,
    },
}

impl fmt::Display for Remedy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let or_start_over = |table: &str| {
            format!(
                "since the table keeps history that cannot be rebuilt, or start over with \
                `elt run -s {table} --rebuild --discard-history`"
            )
        };
        match self {
            Remedy::Run { table } => write!(formatter, "`elt run -s {table}` builds the table again"),
            Remedy::Rebuild { table } => write!(formatter, "`elt run -s {table} --rebuild` builds the table again"),
            Remedy::RestoreFile { table } => write!(formatter, "restore it from a copy, {}", or_start_over(table)),
            Remedy::RestoreVersion { table, version: Some(version) } => {
                write!(formatter, "use that writer to restore the table to version {version}, {}", or_start_over(table))
            }
            Remedy::RestoreVersion { table, version: None } => {
                write!(formatter, "use that writer to restore the table as elt left it, {}", or_start_over(table))
            }
            Remedy::AcceptOrRestore { table } => write!(
                formatter,
                "if it only compacted the table, accept its rows with `elt run -s {table} --rebuild`, which keeps the \
                history; otherwise restore the table from a copy"
            ),
        }
    }
}

/// For a damaged log entry that is older than a checkpoint.
pub(super) const OLD_ENTRY_REMEDY: &str = "remove it, since a checkpoint has taken its place";
