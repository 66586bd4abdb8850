//! Adds the hidden columns, such as `_file`, to the rows that a scan has read.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::ScalarValue;
use elt_io::base::Result;
use elt_io::connect::format::Chunk;
use elt_io::lake::current::Removal;
use elt_plan::{WHOLE, arrow_schema, commit_row};

use super::file_input::FileInput;

/// The index of the line number among the hidden columns. It is slow to compute, so only a query that reads it gets it.
pub(super) const LINE: usize = 3;

/// Where a chunk comes from.
#[derive(Clone)]
pub(super) struct ChunkOrigin {
    /// The indices of its batch and its file.
    pub(super) batch: usize,
    pub(super) file: usize,
    /// Set if its rows are read because they have been removed. It is as in `RemovedRows`.
    pub(super) removals: Option<Arc<[Removal]>>,
}

pub(super) struct Projection {
    pub(super) input: Arc<FileInput>,
    /// Each batch's position in the order in which the rule reads its batches.
    pub(super) positions: Arc<[i64]>,
    pub(super) columns: Vec<usize>,
    /// The number of the batch's records before the next chunk.
    pub(super) earlier: i64,
}

impl Projection {
    /// Replaces the chunk's columns with the wanted ones.
    pub(super) fn apply(&mut self, origin: &ChunkOrigin, chunk: &mut Chunk) -> Result<()> {
        let file = chunk.file_name(&self.input.batches[origin.batch].files[origin.file].name);
        let (Chunk { rows, lines, rejects, .. }, node) = (chunk, &self.input.node);
        let (source, schema) = (&self.input.batches[origin.batch], arrow_schema(&node.columns, node.hidden_columns()));
        let (count, records, width) = (rows.num_rows(), rows.num_rows() + rejects.len(), node.columns.len());
        let repeated = |value: ScalarValue| value.to_array_of_size(count);
        let numbers = |numbers: Vec<i64>| Ok(Arc::new(Int64Array::from(numbers)) as ArrayRef);
        let position = |batch: usize| self.positions.get(batch).copied().unwrap_or(WHOLE);
        let removals = origin.removals.as_ref().map(|all| {
            let removal = |line: &i64| all.get(all.partition_point(|own| (own.row as i64) < line - 1));
            Vec::from_iter(lines.iter().filter_map(removal))
        });
        // In the order of `Node::hidden_columns`.
        let column = |&index: &usize| match (index.checked_sub(width), &removals, &source.commits) {
            (None, ..) => Ok(Arc::clone(rows.column(index))),
            (Some(0), Some(removals), _) => numbers(removals.iter().map(|own| position(own.batch as usize)).collect()),
            (Some(0), ..) => repeated(position(origin.batch).into()),
            (Some(1), Some(removals), _) => numbers(removals.iter().map(|own| commit_row(own.time, true)).collect()),
            (Some(1), _, Some(commits)) => {
                let times = rows.column(width).as_primitive::<TimestampMicrosecondType>().iter();
                numbers(times.map(|time| commit_row(time.unwrap_or(commits.time), false)).collect())
            }
            (Some(1), ..) if source.is_part_of_table() => repeated(0_i64.into()),
            (Some(1), ..) => {
                let is_good = |place: &usize| rejects.binary_search_by_key(place, |reject| reject.position).is_err();
                numbers((0..records).filter(is_good).map(|place| self.earlier + place as i64).collect())
            }
            (Some(2 | 4), ..) => repeated((&*file).into()),
            (Some(LINE), ..) => numbers(lines.clone()),
            (Some(5), ..) => repeated(ScalarValue::Int64(source.number.map(u64::cast_signed))),
            (Some(6), ..) => repeated(ScalarValue::TimestampMicrosecond(Some(source.loaded_at), Some("UTC".into()))),
            (Some(_), ..) => {
                let data_type = schema.field(index).data_type();
                // A test's rows have no value of `for_each`.
                repeated(match source.files[origin.file].each.clone() {
                    Some(each) => ScalarValue::try_from_string(each, data_type)?,
                    None => ScalarValue::new_default(data_type)?,
                })
            }
        };
        let columns = self.columns.iter().map(column).collect::<Result<Vec<ArrayRef>, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        *rows = RecordBatch::try_new_with_options(Arc::new(schema.project(&self.columns)?), columns, &options)?;
        self.earlier += records as i64;
        Ok(())
    }
}
