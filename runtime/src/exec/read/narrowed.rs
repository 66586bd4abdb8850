//! Reads a stream or an external for `elt why`: without counting rejects, and without the row groups of Parquet files
//! that cannot have the wanted rows.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use elt_io::base::{Result, Rows};
use elt_io::lake::current::RawFile;
use elt_io::lake::raw::RowSet;
use elt_plan::{Dataset, Format, Node, NodeKind, ROW, Rejects, Stream, arrow_schema};
use futures::StreamExt;

use super::batch::InputBatch;
use super::file_input::FileInput;
use super::scan::Scan;
use crate::exec::operators::partition;
use crate::exec::workspace::Workspace;

/// A smaller batch is read whole in about the time that its footers would take.
const MIN_NARROWED_BYTES: u64 = 64 << 10;

impl FileInput {
    /// Has at least the rows in which each column of `integers` has one of its sorted values. `positions` is as for
    /// `Scan::at_positions`.
    pub(crate) async fn narrowed_table(
        &self,
        workspace: &Workspace,
        positions: Arc<[i64]>,
        integers: &[(String, Vec<i64>)],
    ) -> Result<Arc<dyn TableProvider>> {
        let (batches, node) = (self.narrowed(&self.batches, integers).await, without_reject_limit(&self.node));
        // A scan gives no position to a row that it selects, but a keyed step needs to know which row is later.
        let needs_positions = !node.has_current_rows() && batches.iter().any(InputBatch::is_part_of_table);
        let input = FileInput::of_batches(&workspace.catalog, &workspace.copies, &node, batches)?;
        let (schema, scan) = (arrow_schema(&node.columns, node.hidden_columns()), Scan::whole(input));
        let (scan, width, position) = (scan.at_positions(positions, 1), schema.fields().len(), schema.index_of(ROW)?);
        let start = move || {
            let rows = scan.start((0..width).collect());
            if needs_positions { with_positions(rows, position) } else { rows }
        };
        Ok(Arc::new(StreamingTable::try_new(Arc::clone(&schema), vec![partition(&schema, start)])?))
    }

    pub(super) async fn narrowed(&self, batches: &[InputBatch], integers: &[(String, Vec<i64>)]) -> Vec<InputBatch> {
        let mut wanted = Vec::new();
        for (name, values) in integers.iter().filter(|_| matches!(self.dataset.format, Format::Parquet)) {
            let column = self.node.column(name).filter(|own| own.data_type.is_integer() && own.other_names.is_empty());
            wanted.extend(column.and_then(|column| column.field_names().next()).map(|field| (field, &values[..])));
        }
        let mut narrowed = Vec::new();
        for batch in batches {
            let is_worthwhile = !wanted.is_empty() && batch.size() >= MIN_NARROWED_BYTES;
            let found = if is_worthwhile { self.narrowed_batch(batch, &wanted).await } else { None };
            narrowed.push(found.unwrap_or_else(|| batch.clone()));
        }
        narrowed
    }

    /// `None` if nothing can be skipped. If a footer cannot be read, the scan says why.
    async fn narrowed_batch(&self, batch: &InputBatch, wanted: &[(&str, &[i64])]) -> Option<InputBatch> {
        let (mut files, mut selections, mut skips) = (batch.files.to_vec(), Vec::new(), false);
        for (index, landed) in files.iter_mut().enumerate() {
            let file =
                RawFile::open_unchecked(&self.folder, landed).await.ok().filter(|_| landed.repeats.is_empty())?;
            let count = file.rows();
            let mut rows = batch.selection(index).map_or_else(|| BooleanBuffer::new_set(count), |own| own.bits(count));
            let before = rows.count_set_bits();
            for (field, values) in wanted {
                if let Ok(column) = file.schema().index_of(field) {
                    rows = file.narrow(&rows, column, values);
                }
            }
            skips |= rows.count_set_bits() < before;
            landed.rows = Some(count as u64);
            selections.push(RowSet::of(&rows));
        }
        // Checking a file's hash would read all of it. A trace compares its rows with the stored ones instead.
        let (files, selections) = (files.into(), Some(selections.into()));
        skips.then(|| InputBatch { files, selections, is_just_landed: true, ..batch.clone() })
    }
}

pub(super) fn without_reject_limit(node: &Node) -> Node {
    let mut node = node.clone();
    if let Some(dataset) = dataset_mut(&mut node) {
        dataset.rejects = Rejects::Count { limit: u64::MAX };
    }
    node
}

pub(super) fn dataset_mut(node: &mut Node) -> Option<&mut Dataset> {
    match &mut node.kind {
        NodeKind::Stream(Stream { dataset, .. }) | NodeKind::External(dataset) => Some(dataset),
        _ => None,
    }
}

fn with_positions(rows: Rows, column: usize) -> Rows {
    let mut next = 0;
    let numbered = move |rows: Result<RecordBatch>| -> Result<RecordBatch> {
        let (schema, mut columns, count) = rows?.into_parts();
        columns[column] = Arc::new(Int64Array::from_iter_values(next..next + count as i64));
        next += count as i64;
        Ok(RecordBatch::try_new(schema, columns)?)
    };
    rows.map(numbered).boxed()
}
