//! How far a table has read one of its inputs.

use serde::{Deserialize, Serialize};

/// `settings` is a hash of the settings with which the input's files are read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum InputPosition {
    /// The number of the stream's active batches, and a hash of them in their order.
    Stream { batches: usize, digest: String, settings: String },
    /// A hash of the files' names, sizes and versions.
    External { digest: String, settings: String },
    /// `rows` is the value of `elt.rows`. Two versions with the same value have the same rows.
    Table { id: String, version: u64, rows: String },
}

impl InputPosition {
    /// The number of batches. A table or an external counts as one batch, and the rows that a table gains later count
    /// as a second.
    pub fn count(&self) -> usize {
        if let InputPosition::Stream { batches, .. } = self { *batches } else { 1 }
    }

    /// `None` for a table.
    pub fn settings(&self) -> Option<&str> {
        match self {
            InputPosition::Stream { settings, .. } | InputPosition::External { settings, .. } => Some(settings),
            InputPosition::Table { .. } => None,
        }
    }

    /// This position without a table's version. Two of these are equal if the rows are certainly the same.
    pub fn rows(&self) -> InputPosition {
        match self.clone() {
            InputPosition::Table { id, rows, .. } => InputPosition::Table { id, version: 0, rows },
            other => other,
        }
    }
}
