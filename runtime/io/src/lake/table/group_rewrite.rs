//! Deletes rows from one row group of a file that we wrote, a column at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, filter};
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::RowSelection;

use super::files::DataFiles;
use super::parquet::{ColumnRows, ParquetReader, REMEDY, remove_from_group};
use crate::base::{QuerySession, Result};
use crate::storage::OnDamage;

pub(super) struct GroupRewrite {
    /// Only the file that has the row group.
    pub(super) file: DataFiles,
    pub(super) source: ParquetReader,
    /// The columns as the file stores them.
    pub(super) schema: SchemaRef,
    pub(super) session: QuerySession,
    pub(super) group: usize,
    /// The group's rows in the file.
    pub(super) rows: Range<usize>,
    /// Sorted and distinct, and counted from the group's first row.
    pub(super) deleted: Vec<usize>,
}

impl GroupRewrite {
    /// Returns the columns of the rows that remain, and the deleted rows.
    pub(super) async fn run(mut self) -> Result<(Vec<ColumnRows>, RecordBatch)> {
        let columns =
            remove_from_group(&mut self.source, self.group, &self.schema, &self.deleted).await.advise(REMEDY)?;
        // The columns that our encoder does not support go through Arrow.
        let others = Vec::from_iter((0..columns.len()).filter(|&index| columns[index].is_none()));
        let (batches, mut other) = (self.read(&others).await?, 0);
        let is_deleted = self.deleted_in(&batches);
        let (mut remaining, mut deleted) = (Vec::new(), Vec::new());
        for column in columns {
            let (rest, values) = match column {
                Some(split) => split,
                None => {
                    let (mut rest, mut values) = (Vec::new(), Vec::new());
                    for (rows, is_deleted) in batches.iter().zip(&is_deleted) {
                        rest.push(filter(rows.column(other), &BooleanArray::from(!is_deleted))?);
                        values.push(filter(rows.column(other), &BooleanArray::from(is_deleted.clone()))?);
                    }
                    other += 1;
                    rest.retain(|page| !page.is_empty());
                    (ColumnRows::Pages(rest), concat(&Vec::from_iter(values.iter().map(AsRef::as_ref)))?)
                }
            };
            remaining.push(rest);
            deleted.push(values);
        }
        Ok((remaining, RecordBatch::try_new(self.schema, deleted)?))
    }

    async fn read(&self, columns: &[usize]) -> Result<Vec<RecordBatch>> {
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let all_rows = self.file.files[0].rows as usize;
        let selection = RowSelection::from_consecutive_ranges([self.rows.clone()].into_iter(), all_rows);
        self.file
            .read_some(0, &Arc::new(self.schema.project(columns)?), Some(selection), &self.session)
            .try_collect()
            .await
    }

    fn deleted_in(&self, batches: &[RecordBatch]) -> Vec<BooleanBuffer> {
        let (mut deleted, mut end) = (self.deleted.iter().peekable(), 0);
        let of_batch = |rows: &RecordBatch| {
            let first = end;
            end += rows.num_rows();
            BooleanBuffer::collect_bool(rows.num_rows(), |row| deleted.next_if_eq(&&(first + row)).is_some())
        };
        batches.iter().map(of_batch).collect()
    }
}
