//! The scan as a node of a physical plan.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use elt_io::base::Rows;
use elt_io::lake::table::{ChunkCache, RowGroup};
use futures::{StreamExt, TryStreamExt, stream};

use super::selection::RowTests;
use crate::exec::operators::PlanRef;

const MAX_BATCH_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub(super) struct TableScanExec {
    /// The columns that are read.
    pub(super) stored: SchemaRef,
    /// For each column of the result, its number in `stored`.
    pub(super) outputs: Vec<usize>,
    pub(super) groups: Arc<[RowGroup]>,
    pub(super) tests: RowTests,
    cache: Arc<ChunkCache>,
    properties: Arc<PlanProperties>,
}

fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let (known, partitioning) = (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    Arc::new(PlanProperties::new(known, partitioning, EmissionType::Incremental, Boundedness::Bounded))
}

impl TableScanExec {
    pub(super) fn new(stored: SchemaRef, groups: Vec<RowGroup>, cache: Arc<ChunkCache>) -> TableScanExec {
        let (outputs, properties) = ((0..stored.fields().len()).collect(), properties(Arc::clone(&stored), 1));
        TableScanExec { stored, outputs, groups: groups.into(), tests: RowTests::default(), cache, properties }
    }

    /// Returns only these of its present columns, under the names in `schema`.
    pub(super) fn projected(&self, columns: &[usize], schema: SchemaRef) -> TableScanExec {
        let outputs = columns.iter().map(|&column| self.outputs[column]).collect();
        TableScanExec { outputs, properties: properties(schema, self.partitions()), ..self.clone() }
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// Consecutive row groups with about an equal share of the rows, so that rows which are stored together stay so.
    fn groups_of(&self, partition: usize) -> Vec<RowGroup> {
        let (total, mut start) = (self.groups.iter().map(RowGroup::rows).sum::<usize>(), 0);
        let is_own = |group: &&RowGroup| {
            let middle = start + group.rows() / 2;
            start += group.rows();
            group.rows() > 0 && middle * self.partitions() / total == partition
        };
        self.groups.iter().filter(is_own).cloned().collect()
    }

    async fn read(self: Arc<Self>, group: RowGroup, max_rows: usize) -> elt_io::base::Result<Rows> {
        // Many row groups in a row may have no result, and need no I/O either.
        tokio::task::yield_now().await;
        if self.tests.rules_out(&group) {
            return Ok(stream::empty().boxed());
        }
        let chunks = group.read(&self.cache).await?;
        let row_bytes = chunks.iter().map(|chunk| chunk.row_bytes()).sum::<usize>();
        let batch_rows = (MAX_BATCH_BYTES / row_bytes.max(1)).clamp(1, max_rows);
        let selected = self.tests.select(&chunks, group.rows(), batch_rows)?;
        let starts = (0..selected.len()).step_by(batch_rows);
        let batch = move |start: usize| {
            let rows = &selected[start..selected.len().min(start + batch_rows)];
            let columns = self.outputs.iter().map(|&column| chunks[column].take(rows));
            let columns = columns.collect::<elt_io::base::Result<_>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            Ok(RecordBatch::try_new_with_options(self.schema(), columns, &options)?)
        };
        Ok(stream::iter(starts.map(batch)).boxed())
    }
}

impl fmt::Debug for TableScanExec {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl DisplayAs for TableScanExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = |column: usize| self.stored.field(column).name().as_str();
        let columns = Vec::from_iter(self.outputs.iter().map(|&column| name(column))).join(", ");
        write!(formatter, "{}: row_groups={}, columns=[{columns}]", self.name(), self.groups.len())?;
        for condition in &self.tests.conditions {
            write!(formatter, ", condition={}", condition.expression)?;
        }
        self.tests.keys.iter().try_for_each(|(column, _)| write!(formatter, ", join_key={}", name(*column)))
    }
}

impl ExecutionPlan for TableScanExec {
    fn name(&self) -> &str {
        "TableScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanRef> {
        Vec::new()
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = Precision::Inexact(self.groups.iter().map(RowGroup::rows).sum());
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    /// As with DataFusion's scan, a small table stays in one partition, and so keeps its order.
    fn repartitioned(&self, partitions: usize, options: &ConfigOptions) -> Result<Option<PlanRef>> {
        let bytes = self.groups.iter().map(RowGroup::stored_size).sum::<usize>();
        let is_divided = self.groups.len() > 1 && bytes >= options.optimizer.repartition_file_min_size;
        let divided = || TableScanExec { properties: properties(self.schema(), partitions), ..self.clone() };
        Ok(is_divided.then(|| Arc::new(divided()) as PlanRef))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<PlanRef>) -> Result<PlanRef> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (scan, max_rows) = (Arc::new(self.clone()), context.session_config().batch_size());
        let groups = stream::iter(self.groups_of(partition));
        let batches = groups.then(move |group| Arc::clone(&scan).read(group, max_rows)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(Into::into))))
    }
}
