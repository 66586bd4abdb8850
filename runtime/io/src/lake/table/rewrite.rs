//! Writes stored rows to new files, without the rows that are deleted. A large row group stays one row group. If no
//! row is deleted from it, it is copied without being decoded.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder};
use arrow::compute::filter_record_batch;
use elt_plan::{Column, arrow_schema};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::arrow_reader::RowSelection;
use serde::{Deserialize, Serialize};

use super::data_file::DataFile;
use super::files::DataFiles;
use super::group_rewrite::GroupRewrite;
use super::parquet::{ParquetReader, REMEDY};
use super::record::{CHANGES, as_change_file};
use super::state::KEPT;
use super::writer::{FileLayout, RollingWriter};
use crate::base::{Cancellation, QuerySession, Result, Rows};
use crate::lake::sort::whole_groups;
use crate::storage::{Folder, OnDamage};

/// A row group that is below both of these sizes is not copied, so that it is joined with its neighbours.
const MIN_COPIED_ROWS: i64 = 32 << 10;
const MIN_COPIED_BYTES: i64 = 4 << 20;

/// How many row groups are edited while an earlier one is written.
const CONCURRENT_EDITS: usize = 3;

/// What is done with a row group.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Treatment {
    Copy,
    /// Its rows are deleted a column at a time.
    Edit,
    /// Its remaining rows are written like new ones.
    Decode,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rewrite {
    /// Each file, with the numbers of the rows to delete from it.
    pub files: Vec<(DataFile, Vec<u32>)>,
    /// Whether the files are a keyed step's kept files, and not the table's own.
    pub kept: bool,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    pub partition_by: Vec<String>,
    pub prefix: String,
    pub file_bytes: u64,
    /// As in `FileLayout`.
    pub for_iceberg: bool,
    /// Whether to write the deleted rows to change files.
    pub records_deleted: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Rewritten {
    pub files: Vec<DataFile>,
    /// The change files with the deleted rows.
    pub deleted: Vec<DataFile>,
}

impl Rewrite {
    /// Writes the new files into the table's folder. Even after an error, `written` lists all that it has written.
    pub async fn write(
        &self,
        table: Folder,
        session: &QuerySession,
        cancel: &Cancellation,
        written: &mut Rewritten,
    ) -> Result<()> {
        let folder = if self.kept { table.folder(KEPT)? } else { table };
        let files = DataFiles { folder, files: self.files.iter().map(|(file, _)| file.clone()).collect() };
        let (key, partition_by, prefix) = (self.key.clone(), self.partition_by.clone(), self.prefix.clone());
        let layout = FileLayout {
            schema: arrow_schema(&self.columns, &[]),
            key,
            partition_by,
            prefix,
            file_bytes: self.file_bytes,
            for_iceberg: self.for_iceberg,
        };
        let changes = files.folder.folder(CHANGES)?;
        let mut outputs = [&files.folder, &changes].map(|folder| RollingWriter::new(&layout, folder));
        let outcome = self.copy_rows(&files, &layout, session, cancel, &mut outputs).await;
        let [files, deleted] = outputs.map(|output| output.closed);
        *written = Rewritten { files, deleted: deleted.into_iter().map(as_change_file).collect() };
        outcome
    }

    async fn copy_rows(
        &self,
        files: &DataFiles,
        layout: &FileLayout,
        session: &QuerySession,
        cancel: &Cancellation,
        [output, record]: &mut [RollingWriter<'_>; 2],
    ) -> Result<()> {
        for (number, (listed, deleted)) in self.files.iter().enumerate() {
            let (mut source, mut deleted) =
                (ParquetReader::new(files.folder.file(&listed.path)?, listed.size), deleted.clone());
            deleted.sort_unstable();
            deleted.dedup();
            let footer = source.metadata().await.advise(REMEDY)?;
            let can_copy = listed.is_partitioned_by(&self.partition_by)
                && output.writer(listed.partition.clone()).await?.can_copy(footer.file_metadata());
            let mut end = 0;
            let groups = Vec::from_iter(footer.row_groups().iter().enumerate().map(|(index, group)| {
                let rows = end..end + group.num_rows() as usize;
                end = rows.end;
                let is_large = group.num_rows() >= MIN_COPIED_ROWS || group.compressed_size() >= MIN_COPIED_BYTES;
                let treatment = match within(&deleted, &rows).len() {
                    count if !can_copy || !is_large || count > rows.len() / 2 => Treatment::Decode,
                    0 => Treatment::Copy,
                    _ => Treatment::Edit,
                };
                (treatment, index, rows)
            }));
            for run in groups.chunk_by(|one, next| one.0 == next.0 && one.0 != Treatment::Copy) {
                cancel.check()?;
                let (treatment, first, _) = run[0];
                if treatment == Treatment::Copy {
                    let writer = output.writer(listed.partition.clone()).await?;
                    writer.copy(&mut source, footer.row_group(first)).await.advise(REMEDY)?;
                    continue;
                } else if treatment == Treatment::Edit {
                    let schema = Arc::clone(output.writer(listed.partition.clone()).await?.schema());
                    let edits = Vec::from_iter(run.iter().map(|(_, group, rows)| GroupRewrite {
                        file: DataFiles { folder: files.folder.clone(), files: vec![listed.clone()] },
                        source: source.clone(),
                        schema: Arc::clone(&schema),
                        session: session.clone(),
                        group: *group,
                        rows: rows.clone(),
                        deleted: within(&deleted, rows).iter().map(|&row| row as usize - rows.start).collect(),
                    }));
                    self.write_edited(edits, listed, cancel, output, record).await?;
                    continue;
                }
                let rows = run[0].2.start..run[run.len() - 1].2.end;
                if self.records_deleted && listed.is_partitioned_by(&self.partition_by) {
                    let selection = RowSelection::from_consecutive_ranges([rows.clone()].into_iter(), end);
                    let batches = cancel.stream(files.read_some(number, &layout.schema, Some(selection), session));
                    separate(batches, rows.start, &deleted, output, record).await?;
                    continue;
                }
                let gaps = within(&deleted, &rows).iter().map(|&row| row as usize);
                let starts = [rows.start].into_iter().chain(gaps.clone().map(|gap| gap + 1));
                let remaining = starts.zip(gaps.chain([rows.end])).map(|(start, end)| start..end);
                let selection = Some(RowSelection::from_consecutive_ranges(remaining, end));
                let mut batches = cancel.stream(files.read_some(number, &layout.schema, selection, session));
                // Sort by partition, since each change of partition starts a new file.
                if !self.partition_by.is_empty() && !listed.is_partitioned_by(&self.partition_by) {
                    let key = self.partition_by.iter().map(|name| layout.schema.index_of(name));
                    let key = key.collect::<Result<Vec<_>, _>>()?;
                    batches = whole_groups(batches, &layout.schema, &key, session.task_ctx())?;
                }
                while let Some(rows) = batches.try_next().await? {
                    output.write(&rows).await?;
                }
            }
        }
        record.close().await?;
        output.close().await
    }

    async fn write_edited(
        &self,
        edits: Vec<GroupRewrite>,
        file: &DataFile,
        cancel: &Cancellation,
        output: &mut RollingWriter<'_>,
        record: &mut RollingWriter<'_>,
    ) -> Result<()> {
        let tasks = stream::iter(edits).map(|edit| tokio::spawn(edit.run()));
        let mut edited = tasks.buffered(CONCURRENT_EDITS);
        while let Some(group) = edited.try_next().await? {
            cancel.check()?;
            let (remaining, deleted) = group?;
            output.writer(file.partition.clone()).await?.write_columns(remaining).await?;
            if self.records_deleted {
                record.writer(file.partition.clone()).await?.write(&deleted).await?;
            }
        }
        Ok(())
    }
}

/// Writes the deleted rows to `record`, and the others to `output`. `first` is the number of the first row.
async fn separate(
    mut batches: Rows,
    mut first: usize,
    deleted: &[u32],
    output: &mut RollingWriter<'_>,
    record: &mut RollingWriter<'_>,
) -> Result<()> {
    while let Some(rows) = batches.try_next().await? {
        let mut is_deleted = BooleanBufferBuilder::new(rows.num_rows());
        is_deleted.append_n(rows.num_rows(), false);
        for &row in within(deleted, &(first..first + rows.num_rows())) {
            is_deleted.set_bit(row as usize - first, true);
        }
        first += rows.num_rows();
        let is_deleted = is_deleted.finish();
        output.write(&filter_record_batch(&rows, &BooleanArray::from(!&is_deleted))?).await?;
        record.write(&filter_record_batch(&rows, &BooleanArray::from(is_deleted))?).await?;
    }
    Ok(())
}

fn within<'a>(sorted: &'a [u32], rows: &Range<usize>) -> &'a [u32] {
    let index = |bound: usize| sorted.partition_point(|&row| (row as usize) < bound);
    &sorted[index(rows.start)..index(rows.end)]
}
