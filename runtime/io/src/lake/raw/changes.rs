//! What a manifest records about the rows that its batch replaces and deletes.
//!
//! A stream's rows are numbered from 0, through all files of all batches in the order of the manifests.

use serde::{Deserialize, Serialize};

use super::file::LandedFile;
use super::row_set::RowSet;

/// The last two columns of a file of `load changes`. The operation is `copy`, `insert`, `update`, `delete` or
/// `truncate`. A copied row has no time of its own.
pub(crate) const OPERATION: &str = "_elt_operation";
pub const COMMITTED_AT: &str = "_elt_committed_at";

/// The name of the file, beside the manifests, with a position that is later than the last manifest's.
pub(crate) const POSITION_FILE: &str = "position.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchChanges {
    /// The names of the key's columns.
    pub key: Vec<String>,
    /// The rows, of this batch or of earlier ones, that were current and no longer are.
    #[serde(default, skip_serializing_if = "RowSet::is_empty")]
    pub removed: RowSet,
    /// The file that says when each of those was removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removals: Option<LandedFile>,
    /// For `deletes = true`: the removed rows whose key the source no longer had.
    #[serde(default, skip_serializing_if = "RowSet::is_empty")]
    pub(crate) missing: RowSet,
    /// The batch's rows that were never current: records of deletes, and versions that their own transaction replaced.
    #[serde(default, skip_serializing_if = "RowSet::is_empty")]
    pub(crate) hidden: RowSet,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) capture: Option<Capture>,
}

/// How far a batch of `load changes` has read the server's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Capture {
    /// The table's schema and name.
    pub(crate) table: [String; 2],
    /// A hash of the names and types that its columns had at the last copy.
    pub(crate) columns: String,
    /// The time of the batch's last commit, or of its copy, in microseconds.
    pub(crate) time: i64,
    /// Its form depends on the kind of server.
    pub(crate) position: serde_json::Value,
}
