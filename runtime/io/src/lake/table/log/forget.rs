//! Empties a log's earlier entries, whose statistics, paths and partition values may hold erased values.

use arrow::compute::{filter_record_batch, is_null};
use bytes::Bytes;
use object_store::ObjectStoreExt;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::entry::EMPTIED_ENTRY;
use super::folder::{DeltaLog, entry_version};
use crate::base::{Cancellation, Context, Result};

impl DeltaLog {
    /// Afterwards the log starts with a checkpoint at `version`, whose own entry must name no file.
    pub(crate) async fn forget_before(&self, version: u64, cancel: &Cancellation) -> Result<()> {
        self.write_checkpoint(version).await?;
        let file = self.folder.file(&format!("{version:020}.checkpoint.parquet"))?;
        let failed = format!("cannot write {file}");
        let bytes = without_removals(file.read().await?.ok_or_else(|| file.missing())?).context(&failed)?;
        file.store.put(&file.path, bytes.clone().into()).await.context(&failed)?;
        self.write_hint(version, &bytes).await?;

        let is_earlier = |name: &str| name.get(..20).and_then(|digits| digits.parse().ok()) < Some(version);
        for (name, meta) in self.folder.tree(None).await? {
            if !name.starts_with(|first: char| first.is_ascii_digit()) || !is_earlier(&name) {
                continue;
            }
            cancel.check()?;
            let file = self.folder.file(&name)?;
            if entry_version(&name).is_none() {
                file.remove().await?;
            } else if meta.size != EMPTIED_ENTRY.len() as u64 {
                // The name stays taken, or a run that opened the table earlier could commit under it.
                file.store.put(&file.path, EMPTIED_ENTRY.into()).await.context(format_args!("cannot write {file}"))?;
            }
        }
        Ok(())
    }
}

/// A checkpoint also lists the files that were removed lately.
fn without_removals(checkpoint: Bytes) -> parquet::errors::Result<Bytes> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(checkpoint)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), reader.schema().clone(), None)?;
    for actions in reader.build()? {
        let actions = actions?;
        match actions.column_by_name("remove") {
            Some(removals) => writer.write(&filter_record_batch(&actions, &is_null(removals)?)?)?,
            None => writer.write(&actions)?,
        }
    }
    Ok(writer.into_inner()?.into())
}
