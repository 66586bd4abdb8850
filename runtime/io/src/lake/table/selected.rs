//! Reads scattered rows of a table's file. The library would convert all the values of each row group to Arrow first.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::arrow_reader::RowSelection;

use super::decoded::RowGroup;
use super::files::DataFiles;
use crate::base::{QuerySession, Result, Rows};

impl DataFiles {
    /// Some ranges of the rows of one file. They must ascend.
    pub fn read_ranges(
        &self,
        number: usize,
        schema: &SchemaRef,
        ranges: Vec<Range<usize>>,
        session: &QuerySession,
    ) -> Rows {
        let file = DataFiles { folder: self.folder.clone(), files: self.files[number..=number].to_vec() };
        let (schema, session) = (Arc::clone(schema), session.clone());
        let open = async move {
            let Some(groups) = file.table(&schema)?.row_groups(&schema).await else {
                let selection = RowSelection::from_consecutive_ranges(ranges.into_iter(), file.files[0].rows as usize);
                return Result::<Rows>::Ok(file.read_some(0, &schema, Some(selection), &session));
            };
            let (mut wanted, mut end) = (ranges.into_iter().flatten().peekable(), 0);
            let batch_rows = session.config().batch_size();
            let read = move |group: RowGroup| {
                let first = end;
                end += group.rows();
                let rows = std::iter::from_fn(|| wanted.next_if(|&row| row < end)).map(|row| (row - first) as u32);
                take_rows(group, rows.collect(), Arc::clone(&schema), batch_rows)
            };
            Ok(stream::iter(groups).then(read).try_flatten().boxed())
        };
        stream::once(open).try_flatten().boxed()
    }
}

async fn take_rows(group: RowGroup, rows: Vec<u32>, schema: SchemaRef, batch_rows: usize) -> Result<Rows> {
    let batches = if rows.is_empty() { Vec::new() } else { group.take(&rows, batch_rows).await? };
    Ok(stream::iter(batches).map(move |columns| Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)).boxed())
}
