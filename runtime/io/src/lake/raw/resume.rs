//! Where a stream with `load state` resumes.

use chrono::{DateTime, Utc};
use object_store::PutMode;
use serde::{Deserialize, Serialize};

use crate::base::Result;
use crate::storage::Folder;

const FORMAT_VERSION: u32 = 1;

/// In a stream's `_elt` folder.
pub(super) const STATE_FILE: &str = "state.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResumeState {
    /// The JSON to give the connector, as text so that its numbers keep their digits. `None` starts it afresh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<String>,
    /// A hash of the connector's stream and of the chosen cursor. `value` is ignored when that changes.
    pub(crate) selection: String,
    /// By the clock, in microseconds.
    pub(crate) saved_at: i64,
    /// A batch and the index of one of its files. The rows from there on came after `value`, so they may come again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) uncovered_from: Option<(u64, usize)>,
    /// The field that the `marks` of the batch's files are about, and how its values were parsed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) marked: Option<String>,
}

/// The number and the load time of a stream's newest batch.
pub(crate) type NewestBatch = Option<(u64, DateTime<Utc>)>;

#[derive(Serialize, Deserialize)]
struct StateDocument {
    format_version: u32,
    after: NewestBatch,
    state: ResumeState,
}

/// A run that lands no row writes no manifest, so it keeps its state in a file. That only saves work: the state in the
/// last manifest leads to the same rows.
impl ResumeState {
    /// `None` if the file is missing or damaged, or was not written after this batch.
    pub(crate) async fn read(folder: &Folder, newest: NewestBatch) -> Result<Option<ResumeState>> {
        let file = folder.folder("_elt")?.file(STATE_FILE)?;
        let document: Option<StateDocument> = file.read_derived(FORMAT_VERSION).await?;
        Ok(document.filter(|document| document.after == newest).map(|document| document.state))
    }

    /// Removes the file, for a state that is not in use.
    pub(super) async fn remove(folder: &Folder) -> Result<()> {
        folder.folder("_elt")?.file(STATE_FILE)?.remove().await
    }

    pub(crate) async fn write(self, folder: &Folder, after: NewestBatch) -> Result<()> {
        let document = StateDocument { format_version: FORMAT_VERSION, after, state: self };
        folder.folder("_elt")?.file(STATE_FILE)?.write_document(&document, PutMode::Overwrite).await.map(drop)
    }
}
