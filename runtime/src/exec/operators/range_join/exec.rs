//! The plan node of a range join. Its first input has the ranges, and its second the points.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::compute::concat_batches;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    Distribution, EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr, PhysicalSortExpr,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    Partitioning, PlanProperties, StatisticsArgs, execute_stream,
};
use elt_io::base::{self, Rows};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};

use super::index::RangeIndex;
use super::join::RangeJoin;
use super::sweep::sweep;
use crate::exec::operators::PlanRef;

/// All ranges, and the memory that they take.
type Held = (Arc<RangeIndex>, Arc<MemoryReservation>);

pub(super) struct RangeJoinExec {
    inputs: [PlanRef; 2],
    join: Arc<RangeJoin>,
    is_sorted: bool,
    /// Unless the inputs are sorted, all partitions share one index.
    held: OnceLock<Shared<BoxFuture<'static, base::Result<Held>>>>,
    properties: Arc<PlanProperties>,
}

impl RangeJoinExec {
    pub(super) fn over(ranges: PlanRef, points: PlanRef, join: Arc<RangeJoin>, is_sorted: bool) -> PlanRef {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&join.schema)),
            Partitioning::UnknownPartitioning(points.output_partitioning().partition_count()),
            points.pipeline_behavior(),
            points.boundedness(),
        ));
        Arc::new(RangeJoinExec { inputs: [ranges, points], join, is_sorted, held: OnceLock::new(), properties })
    }

    /// For each input: its keys, and then its lower bound or its point.
    fn columns(&self) -> [Vec<Arc<dyn PhysicalExpr>>; 2] {
        [(&self.inputs[0], &self.join.keys.lower), (&self.inputs[1], &self.join.keys.point)].map(|(input, indices)| {
            let schema = input.schema();
            indices.iter().map(|index| Arc::new(Column::new(schema.field(*index).name(), *index)) as _).collect()
        })
    }

    fn in_memory(
        &self,
        points: SendableRecordBatchStream,
        context: Arc<TaskContext>,
        memory: MemoryReservation,
    ) -> Rows {
        let (ranges, join) = (Arc::clone(&self.inputs[0]), Arc::clone(&self.join));
        let held = self.held.get_or_init(|| hold(ranges, Arc::clone(&join), context, memory).boxed().shared());
        let probe = move |held: Held| {
            let each = move |rows: Result<_>| Arc::clone(&join).probe(Arc::clone(&held.0), rows?);
            points.map(each).try_flatten()
        };
        held.clone().map_ok(probe).try_flatten_stream().boxed()
    }
}

async fn hold(
    ranges: PlanRef,
    join: Arc<RangeJoin>,
    context: Arc<TaskContext>,
    memory: MemoryReservation,
) -> base::Result<Held> {
    let (schema, mut batches) = (ranges.schema(), Vec::new());
    let mut input = execute_stream(ranges, context)?;
    while let Some(rows) = input.try_next().await? {
        // The rows are copied to sort them, and their keys and bounds are encoded.
        memory.try_grow(3 * base::own_bytes(&rows)? + rows.num_rows() * RangeIndex::RANGE_BYTES)?;
        batches.push(rows);
    }
    let all = concat_batches(&schema, &batches)?;
    drop(batches);
    Ok((Arc::new(RangeIndex::new(all, &join.keys)?), Arc::new(memory)))
}

impl fmt::Debug for RangeJoinExec {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl DisplayAs for RangeJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: join_type={}", self.name(), self.join.kind)
    }
}

impl ExecutionPlan for RangeJoinExec {
    fn name(&self) -> &str {
        if self.is_sorted { "SortedRangeJoinExec" } else { "RangeJoinExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanRef> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let keys = self.columns().map(|columns| columns[..columns.len() - 1].to_vec());
        match (self.is_sorted, keys[0].is_empty()) {
            (false, _) => InputDistributionRequirements::new(vec![
                Distribution::SinglePartition,
                Distribution::UnspecifiedDistribution,
            ]),
            (true, true) => InputDistributionRequirements::new(vec![Distribution::SinglePartition; 2]),
            (true, false) => {
                InputDistributionRequirements::co_partitioned(keys.map(Distribution::KeyPartitioned).into())
            }
        }
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let order = |columns: Vec<_>| LexOrdering::new(columns.into_iter().map(PhysicalSortExpr::new_default));
        self.columns().map(|columns| order(columns).filter(|_| self.is_sorted).map(Into::into)).into()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None), ChildStats::At(partition)]
    }

    /// Most points are in one range.
    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.join.schema).with_num_rows(inputs[1].num_rows.to_inexact())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<PlanRef>) -> Result<PlanRef> {
        let [ranges, points] = children.try_into().unwrap_or_else(|_| self.inputs.clone());
        Ok(RangeJoinExec::over(ranges, points, Arc::clone(&self.join), self.is_sorted))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let memory = MemoryConsumer::new("RangeJoin").register(context.memory_pool());
        let points = self.inputs[1].execute(partition, Arc::clone(&context))?;
        let rows = match self.is_sorted {
            true => sweep(Arc::clone(&self.join), self.inputs[0].execute(partition, context)?, points, memory),
            false => self.in_memory(points, context, memory),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.map_err(Into::into))))
    }
}
