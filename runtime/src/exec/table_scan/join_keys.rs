//! Passes the keys of a hash join's build side to the scans on its probe side, which then skip most rows without a
//! match.
//!
//! Those rows are left out only below operators that cannot fail, and whose other rows do not depend on them. So
//! neither a result nor an error depends on this rule.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use elt_io::base::Rows;
use futures::{StreamExt, TryStreamExt, stream};

use super::key_set::{self, KeySet};
use super::node::TableScanExec;
use super::risk::is_harmless_operator;
use crate::exec::operators::{BarrierExec, BarrierRequirement, PlanRef, StepExec};

/// A larger set would not fit in the processor's cache.
const MAX_KEYS: usize = 4 << 20;

type SharedKeys = Arc<OnceLock<KeySet>>;

#[derive(Debug)]
pub(in crate::exec) struct FilterByJoinKeys;

impl PhysicalOptimizerRule for FilterByJoinKeys {
    fn optimize(&self, plan: PlanRef, _: &ConfigOptions) -> Result<PlanRef> {
        // A recursive query runs its joins again, with other keys.
        if plan.exists(|node| Ok(node.name() == "RecursiveQueryExec"))? {
            return Ok(plan);
        }
        // From the top down, since keys cannot pass the node that collects those of another join.
        let replace = |node| Ok(with_key_filters(&node)?.map_or(Transformed::no(node), Transformed::yes));
        Ok(plan.transform_down(replace)?.data)
    }

    fn name(&self) -> &str {
        "FilterByJoinKeys"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn with_key_filters(node: &PlanRef) -> Result<Option<PlanRef>> {
    use JoinType::{Inner, Left, LeftAnti, LeftMark, LeftSemi, RightSemi};
    let Some(join) = node.downcast_ref::<HashJoinExec>() else { return Ok(None) };
    let (build, mut probe, mut collected) = (join.left(), Arc::clone(join.right()), Vec::new());
    let ignores_unmatched = matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi);
    let is_built_once =
        *join.partition_mode() == PartitionMode::CollectLeft && build.output_partitioning().partition_count() == 1;
    if !ignores_unmatched || !is_built_once || join.null_aware {
        return Ok(None);
    }
    for (own, other) in key_columns(join) {
        let keys = SharedKeys::default();
        if key_set::supports(build.schema().field(own).data_type())
            && let Some(filtered) = filtered(&probe, other, &keys)?
        {
            probe = filtered;
            collected.push((own, keys));
        }
    }
    if collected.is_empty() {
        return Ok(None);
    }
    let run = Arc::new(move |rows, context: Arc<TaskContext>| collect(rows, &collected, &context));
    let build = StepExec::instead_of(&**build, Arc::clone(build), run);
    let probe = BarrierExec::over(probe, BarrierRequirement::LateStart);
    replace_children_if_necessary(Arc::clone(node), vec![build, probe]).map(Some)
}

fn column_of(expression: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expression.downcast_ref::<Column>().map(Column::index)
}

/// Each key's column on the left and on the right.
fn key_columns(join: &HashJoinExec) -> impl Iterator<Item = (usize, usize)> {
    join.on().iter().filter_map(|(left, right)| column_of(left).zip(column_of(right)))
}

/// The same plan, whose scans may leave out the rows in which `column` is not among `keys`. `None` if no scan can.
fn filtered(node: &PlanRef, column: usize, keys: &SharedKeys) -> Result<Option<PlanRef>> {
    if let Some(scan) = node.downcast_ref::<TableScanExec>() {
        let mut scan = scan.clone();
        scan.tests.keys.push((scan.outputs[column], Arc::clone(keys)));
        return Ok(Some(Arc::new(scan)));
    }
    let (mut inputs, mut is_changed) = (Vec::from_iter(node.children().into_iter().cloned()), false);
    for (input, column) in sources(node, column) {
        if let Some(filtered) = filtered(&inputs[input], column, keys)? {
            (inputs[input], is_changed) = (filtered, true);
        }
    }
    is_changed.then(|| replace_children_if_necessary(Arc::clone(node), inputs)).transpose()
}

/// The inputs to which a filter on one of a node's columns can move, each with the column that it then reads.
fn sources(node: &PlanRef, column: usize) -> Vec<(usize, usize)> {
    if node.fetch().is_some() || !is_harmless_operator(node) {
        return Vec::new();
    }
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        return join_sources(join, column);
    }
    let source = if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        column_of(&projection.expr()[column].expr)
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        filter.projection().is_none().then_some(column)
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let is_plain = aggregate.group_expr().is_single() && aggregate.limit_options().is_none();
        aggregate.group_expr().expr().get(column).filter(|_| is_plain).and_then(|(key, _)| column_of(key))
    } else {
        // The other harmless operators pass on the rows of their inputs.
        Some(column)
    };
    (0..node.children().len()).filter_map(|input| Some((input, source?))).collect()
}

fn join_sources(join: &HashJoinExec, column: usize) -> Vec<(usize, usize)> {
    use JoinType::*;
    if join.contains_projection() || join.null_aware {
        return Vec::new();
    }
    let (left_width, right_width) = (join.left().schema().fields().len(), join.right().schema().fields().len());
    // A side whose rows may be padded with nulls takes no filter, since a dropped row would come back as padding.
    let (side, column) = match join.join_type() {
        Inner | Left | LeftSemi | LeftAnti | LeftMark if column < left_width => (0, column),
        Inner | Right if column >= left_width => (1, column - left_width),
        RightSemi | RightAnti | RightMark if column < right_width => (1, column),
        _ => return Vec::new(),
    };
    let mut sources = vec![(side, column)];
    if matches!(join.join_type(), Inner | LeftSemi | RightSemi) {
        let pairs = key_columns(join).map(<[usize; 2]>::from).filter(|pair| pair[side] == column);
        sources.extend(pairs.map(|pair| (1 - side, pair[1 - side])));
    }
    // A join whose build side has no rows left does not run its probe side, which might have failed.
    if !matches!(join.right().exists(|node| Ok(!is_harmless_operator(node))), Ok(false)) {
        sources.retain(|(side, _)| *side == 1);
    }
    sources
}

/// The values that one key column has had so far. The join holds the same arrays, so they take no further memory.
struct Collector {
    column: usize,
    values: Vec<ArrayRef>,
    count: usize,
    reservation: MemoryReservation,
    result: SharedKeys,
}

impl Collector {
    /// Returns false if it gives up. The scans then return all rows.
    fn add(&mut self, rows: &RecordBatch) -> bool {
        self.values.push(Arc::clone(rows.column(self.column)));
        self.count += rows.num_rows();
        self.count <= MAX_KEYS
    }

    fn finish(self) {
        if let Some(keys) = KeySet::of(&self.values, self.reservation) {
            self.result.get_or_init(|| keys);
        }
    }
}

/// Returns the same rows, and fills in the sets after the last of them.
fn collect(rows: SendableRecordBatchStream, keys: &[(usize, SharedKeys)], context: &TaskContext) -> Rows {
    let start = |(column, result): &(usize, SharedKeys)| Collector {
        column: *column,
        values: Vec::new(),
        count: 0,
        reservation: MemoryConsumer::new("JoinKeys").register(context.memory_pool()),
        result: Arc::clone(result),
    };
    let next = |(mut rows, mut collectors): (SendableRecordBatchStream, Vec<Collector>)| async move {
        let Some(batch) = rows.try_next().await? else {
            collectors.into_iter().for_each(Collector::finish);
            return Ok(None);
        };
        collectors.retain_mut(|collector| collector.add(&batch));
        Ok(Some((batch, (rows, collectors))))
    };
    stream::try_unfold((rows, keys.iter().map(start).collect()), next).boxed()
}
