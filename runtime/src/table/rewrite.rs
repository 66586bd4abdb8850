//! Writes stored rows again, less those that leave. A large row group that loses none is copied as its bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use elt_compiler::internal::{Column, arrow_schema};
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::metadata::RowGroupMetaData;
use serde::{Deserialize, Serialize};

use super::parquet::{FILE_BYTES, ParquetReader, REMEDY};
use super::state::KEPT;
use super::writer::Output;
use super::{DataFile, Files, Layout};
use crate::error::Result;
use crate::keyed::whole_groups;
use crate::read::Progress;
use crate::store::OnDamage;
use crate::task::{Crew, Post, Task, deal};
use crate::workspace::Workspace;

/// A row group with fewer rows and bytes than these is better joined with its neighbours.
const COPIED_ROWS: i64 = 32 << 10;
const COPIED_BYTES: i64 = 4 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Rewrite {
    /// Each with the numbers of the rows that leave it.
    pub(crate) files: Vec<(DataFile, Vec<u32>)>,
    /// Whether they are a keyed step's kept files, and not the table's.
    pub(crate) kept: bool,
    pub(crate) columns: Vec<Column>,
    pub(crate) key: Vec<String>,
    pub(crate) partition_by: Vec<String>,
    pub(crate) prefix: String,
}

impl Rewrite {
    /// Tasks like this one for the files from which some rows leave, and some stay.
    pub(crate) fn staying(&self, crew: Crew, files: &[DataFile], leaving: &BTreeMap<usize, Vec<u32>>) -> Vec<Rewrite> {
        let touched = leaving.iter().map(|(number, rows)| (&files[*number], rows));
        let mut partly = Vec::from_iter(touched.filter(|(file, rows)| rows.len() as u64 != file.rows));
        partly.sort_by_key(|(file, _)| &file.partition);
        let sizes = partly.iter().map(|(file, _)| file.size);
        let bytes: u64 = sizes.clone().sum();
        // Each task leaves a last file that may be small.
        let tasks = crew.mode(bytes).partitions.min((2 * bytes).div_ceil(FILE_BYTES as u64) as usize);
        let task = |range: Range<usize>| Rewrite {
            files: partly[range].iter().map(|&(file, rows)| (file.clone(), rows.clone())).collect(),
            ..self.clone()
        };
        deal(sizes, tasks).into_iter().filter(|range| !range.is_empty()).map(task).collect()
    }

    /// Even after an error, `written` has all the new files.
    pub(crate) async fn perform_all(tasks: Vec<Rewrite>, crew: Crew<'_>, written: &mut Files) -> Result<()> {
        let (files, outcome) = crew.perform(tasks, &Progress::unseen()).await;
        written.files.extend(files.into_iter().flatten());
        outcome
    }

    async fn write(
        &self,
        workspace: &Workspace,
        files: &Files,
        layout: &Layout,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let session = workspace.engine.plain_session();
        for (number, (listed, leaving)) in self.files.iter().enumerate() {
            let (mut source, mut leaving) =
                (ParquetReader::new(files.folder.file(&listed.path)?, listed.size), leaving.clone());
            leaving.sort_unstable();
            let footer = source.metadata().await.advise(REMEDY)?;
            let can_copy = listed.is_partitioned_by(&self.partition_by)
                && output.writer(listed.partition.clone()).await?.can_copy(footer.file_metadata());
            let mut end = 0;
            let groups = Vec::from_iter(footer.row_groups().iter().map(|group: &RowGroupMetaData| {
                let rows = end..end + group.num_rows() as usize;
                end = rows.end;
                let is_large = group.num_rows() >= COPIED_ROWS || group.compressed_size() >= COPIED_BYTES;
                let is_copied = can_copy && is_large && within(&leaving, &rows).is_empty();
                (is_copied.then_some(group), rows)
            }));
            for run in groups.chunk_by(|(one, _), (next, _)| one.is_none() && next.is_none()) {
                workspace.stop.check()?;
                if let [(Some(group), _)] = run {
                    output.writer(listed.partition.clone()).await?.copy(&mut source, group).await.advise(REMEDY)?;
                    continue;
                }
                let rows = run[0].1.start..run[run.len() - 1].1.end;
                let gaps = within(&leaving, &rows).iter().map(|&row| row as usize);
                let starts = [rows.start].into_iter().chain(gaps.clone().map(|gap| gap + 1));
                let staying = starts.zip(gaps.chain([rows.end])).map(|(start, end)| start..end);
                let selection = Some(RowSelection::from_consecutive_ranges(staying, end));
                let mut batches = workspace.stop.rows(files.read_some(number, &layout.schema, selection, &session));
                // In any other order, each change of partition would start a file.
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
        output.close().await
    }
}

fn within<'a>(sorted: &'a [u32], rows: &Range<usize>) -> &'a [u32] {
    let place = |bound: usize| sorted.partition_point(|&row| (row as usize) < bound);
    &sorted[place(rows.start)..place(rows.end)]
}

impl Task for Rewrite {
    type Reply = Vec<DataFile>;

    async fn perform(&self, post: &Post, written: &mut Vec<DataFile>) -> Result<()> {
        let home = post.workspace.home(post.node()?)?;
        let folder = if self.kept { home.folder(KEPT)? } else { home };
        let files = Files { folder, files: self.files.iter().map(|(file, _)| file.clone()).collect() };
        let (key, partition_by, prefix) = (self.key.clone(), self.partition_by.clone(), self.prefix.clone());
        let layout = Layout { schema: arrow_schema(&self.columns, &[]), key, partition_by, prefix };
        let mut output = Output::new(&layout, &files.folder);
        let outcome = self.write(&post.workspace, &files, &layout, &mut output).await;
        *written = output.closed;
        outcome
    }
}
