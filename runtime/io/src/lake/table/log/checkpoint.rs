//! Reads and writes checkpoints. A checkpoint saves replaying the entries before it, and the file `_last_checkpoint`
//! names the newest.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::compute::{filter_record_batch, is_not_null};
use arrow::json::WriterBuilder;
use arrow::json::writer::LineDelimited;
use bytes::Bytes;
use deltalake_core::{DeltaTable, checkpoints};
use object_store::ObjectStoreExt;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::ParquetMetaDataReader;
use serde::Deserialize;
use serde_json::json;

use super::{DeltaLog, LogEntry};
use crate::base::{Context, Result};
use crate::storage::{File, checksum_text};

/// The tag in `_last_checkpoint` that holds the checkpoint's checksum. When another engine writes a checkpoint, it
/// replaces that file, so the tag never refers to that engine's checkpoint.
const CHECKSUM_TAG: &str = "elt.checksum";

const COLUMNS: [&str; 6] = ["protocol", "metaData", "add.path", "add.size", "add.partitionValues", "add.stats"];

/// The content of `_last_checkpoint`.
#[derive(Deserialize)]
pub(super) struct LastCheckpoint {
    pub(super) version: u64,
    tags: Option<BTreeMap<String, String>>,
}

/// One checkpoint in a listing of the log.
pub(super) struct DeltaCheckpoint {
    pub(super) version: u64,
    pub(super) parts: Vec<File>,
}

impl DeltaLog {
    pub(crate) fn hint_file(&self) -> Result<File> {
        self.folder.file("_last_checkpoint")
    }

    pub(super) async fn hint(&self) -> Result<Option<LastCheckpoint>> {
        let file = self.hint_file()?;
        let Some(bytes) = file.read().await? else { return Ok(None) };
        serde_json::from_slice(&bytes).map(Some).map_err(|_| file.damaged("it is not Delta's JSON"))
    }

    /// The complete checkpoints among these names, newest first.
    pub(super) fn checkpoints(&self, names: &[String]) -> Result<Vec<DeltaCheckpoint>> {
        let mut groups = BTreeMap::<(u64, usize), Vec<File>>::new();
        for (name, key) in names.iter().filter_map(|name| Some((name, version_and_parts(name)?))) {
            groups.entry(key).or_default().push(self.folder.file(name)?);
        }
        let complete = groups.into_iter().rev().filter(|((_, count), parts)| parts.len() == *count);
        Ok(complete.map(|((version, _), parts)| DeltaCheckpoint { version, parts }).collect())
    }

    pub(crate) async fn write_checkpoint(&self, version: u64) -> Result<()> {
        let failed = format!("cannot write a checkpoint in {}", self.folder);
        let mut table = DeltaTable::new(self.store.clone());
        table.load_version(version).await.context(&failed)?;
        checkpoints::create_checkpoint(&table, None).await.context(&failed)?;
        // Another engine may have written this version's checkpoint already, in several parts.
        let file = self.folder.file(&format!("{version:020}.checkpoint.parquet"))?;
        let Some(bytes) = file.read().await? else { return Ok(()) };
        self.write_hint(version, &bytes).await
    }

    /// `bytes` are those of the checkpoint.
    pub(super) async fn write_hint(&self, version: u64, bytes: &Bytes) -> Result<()> {
        let failed = format!("cannot write a checkpoint in {}", self.folder);
        let footer = ParquetMetaDataReader::new().parse_and_finish(bytes).context(&failed)?;
        let hint = json!({
            "version": version,
            "size": footer.file_metadata().num_rows(),
            "sizeInBytes": bytes.len(),
            "tags": { CHECKSUM_TAG: checksum_text(bytes) },
        });
        let file = self.hint_file()?;
        file.store.put(&file.path, hint.to_string().into()).await.map(drop).context(failed)
    }
}

/// Parses `VERSION.checkpoint.parquet` and `VERSION.checkpoint.PART.PARTS.parquet`.
fn version_and_parts(name: &str) -> Option<(u64, usize)> {
    match name.split('.').collect::<Vec<_>>()[..] {
        [version, "checkpoint", "parquet"] => Some((version.parse().ok()?, 1)),
        [version, "checkpoint", _, parts, "parquet"] => Some((version.parse().ok()?, parts.parse().ok()?)),
        _ => None,
    }
}

impl DeltaCheckpoint {
    pub(super) async fn read(&self, hint: Option<&LastCheckpoint>) -> Result<LogEntry> {
        let hint = hint.filter(|hint| hint.version == self.version && self.parts.len() == 1);
        let stated = hint.and_then(|hint| hint.tags.as_ref()?.get(CHECKSUM_TAG));
        let unreadable = |file: &File| file.damaged("it cannot be read as a checkpoint");
        let mut lines = Vec::new();
        for file in &self.parts {
            let bytes = file.read().await?.ok_or_else(|| file.missing())?;
            if stated.is_some_and(|stated| *stated != checksum_text(&bytes)) {
                return Err(file.mismatched());
            }
            // The decoder panics on some damaged files.
            let decoded = catch_unwind(AssertUnwindSafe(|| write_lines(bytes, &mut lines).ok()));
            decoded.ok().flatten().ok_or_else(|| unreadable(file))?;
        }
        let entry = LogEntry::parse(&lines).filter(|entry| entry.protocol.is_some() && entry.metadata.is_some());
        entry.ok_or_else(|| unreadable(&self.parts[0]))
    }
}

/// Writes the actions that make up the table as the JSON lines of a commit.
fn write_lines(file: Bytes, lines: &mut Vec<u8>) -> parquet::errors::Result<()> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let reader = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)?;
    let columns = ProjectionMask::columns(reader.parquet_schema(), COLUMNS);
    // A partition's value may be null, and must not be left out.
    let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(lines);
    for rows in reader.with_projection(columns).build()? {
        let rows = rows?;
        // Each row holds one action. In an old table most rows are removals, so filter them out before writing JSON.
        for (index, action) in rows.columns().iter().enumerate() {
            writer.write(&filter_record_batch(&rows.project(&[index])?, &is_not_null(action)?)?)?;
        }
    }
    Ok(writer.finish()?)
}
