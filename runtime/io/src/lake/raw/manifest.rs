//! A manifest: the stored record of one batch, of the discard of one, or of an erasure.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::changes::BatchChanges;
use super::erasure::Erasure;
use super::file::LandedFile;
use super::mark::{WatermarkRange, WatermarkValue};
use super::resume::ResumeState;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub(super) format_version: u32,
    /// Batches are numbered from 1.
    pub batch: u64,
    pub(super) load: String,
    pub loaded_at: DateTime<Utc>,
    pub files: Arc<[LandedFile]>,
    /// Whether this manifest discards the earlier batch of that number. If so, it has no files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) discards: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach: Option<WatermarkCoverage>,
    /// For a stream of current rows. With `deletes = true`, a batch of its own has this for all batches since the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<BatchChanges>,
    /// For `load state`: where the connector resumes after this batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<ResumeState>,
    /// A manifest with this has no batch of its own. So it has the number 0, no files, and `discards` set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erasure: Option<Erasure>,
}

/// What a batch of `load watermark` covers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WatermarkCoverage {
    /// The source's watermark column, and the way in which its values were parsed.
    pub field: String,
    pub reading: String,
    pub range: WatermarkRange,
    /// The watermark from which the next run may start.
    pub watermark: Option<WatermarkValue>,
    /// A hash of the settings that selected the rows. Earlier releases did not store it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// For an API, the columns that were declared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// The records of earlier batches that this batch contains again, with a column that they did not have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<ReplacedRecords>,
}

/// Some records in one file of an earlier batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplacedRecords {
    pub batch: u64,
    /// The path at which the file landed, which stays its `name` if it is written again.
    pub path: String,
    /// Half-open ranges of indices from 0.
    pub records: Vec<(u64, u64)>,
}
