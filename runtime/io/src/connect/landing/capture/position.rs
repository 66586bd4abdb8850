//! A stream's position in the log. A run that finds no change of the table writes no manifest, but the server may still
//! remove the log that the run has read. So that later position is stored in a file of its own.
//!
//! Losing the file loses no change. At worst the next run finds a gap, and copies the table again.

use chrono::{DateTime, Utc};
use object_store::PutMode;
use serde::{Deserialize, Serialize};

use crate::base::Result;
use crate::connect::database::change_log::LogPosition;
use crate::lake::raw::{Capture, ManifestLog, POSITION_FILE};
use crate::storage::File;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct PositionDocument {
    format_version: u32,
    /// The number of manifests, and the time of the last. The position holds only after exactly those.
    after: (usize, Option<DateTime<Utc>>),
    position: LogPosition,
}

fn file(log: &ManifestLog) -> Result<File> {
    log.folder.file(&format!("_elt/{POSITION_FILE}"))
}

fn last_manifest(log: &ManifestLog) -> (usize, Option<DateTime<Utc>>) {
    // An erasure does not move the position.
    let own = || log.manifests().iter().filter(|manifest| manifest.erasure.is_none());
    (own().count(), own().next_back().map(|last| last.loaded_at))
}

/// The last batch's record, with the latest position. `None` if nothing has landed.
pub(super) async fn read(log: &ManifestLog) -> Result<Option<Capture>> {
    let last = log.manifests().iter().rev().find_map(|manifest| manifest.changes.as_ref()?.capture.clone());
    let Some(mut capture) = last else { return Ok(None) };
    let document: Option<PositionDocument> = file(log)?.read_derived(FORMAT_VERSION).await?;
    if let Some(document) = document.filter(|document| document.after == last_manifest(log)) {
        capture.position = document.position;
    }
    Ok(Some(capture))
}

pub(super) async fn write(log: &ManifestLog, position: &LogPosition) -> Result<()> {
    let document =
        PositionDocument { format_version: FORMAT_VERSION, after: last_manifest(log), position: position.clone() };
    file(log)?.write_document(&document, PutMode::Overwrite).await.map(drop)
}
