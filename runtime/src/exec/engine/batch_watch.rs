//! Adds nodes to a finished plan that measure its rows, and tell a `BatchSizing` when its batches would be too large.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use elt_io::base::{Error, Result, Rows, cores, fixed_size, row_size_bound, row_sizes};
use futures::{StreamExt, TryStreamExt, stream};

use super::batch_sizing::BatchSizing;
use super::size_histogram::SizeHistogram;
use crate::exec::operators::{PlanRef, TapExec};

/// Larger batches are no faster.
const PREFERRED_BYTES: usize = 1 << 20;

/// A join may repeat one long row all through a batch. That is rare, and tiny batches are slow. So the possibility
/// alone takes a batch no lower than this.
const MIN_ROWS_FOR_REPEATS: usize = 64;

/// A long group is made of many short rows, which would all have to pass in tiny batches. And the pool has already
/// counted the groups that a grouping returns.
const MIN_ROWS_FOR_GROUPS: usize = 128;

/// The operators that pass on the batches which they get.
const PASSING: [&str; 7] = [
    "BarrierExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "GlobalLimitExec",
    "LocalLimitExec",
    "TapExec",
    "UnionExec",
];

/// The operators that gather rows into new batches, and make no row longer.
const REARRANGING: [&str; 5] =
    ["FilterExec", "RepartitionExec", "SortExec", "SortExec(TopK)", "SortPreservingMergeExec"];

/// The functions whose result may be far longer than their arguments.
const EXPANDING: [&str; 7] = ["array_repeat", "array_resize", "generate_series", "lpad", "range", "repeat", "rpad"];
const LONG_LITERAL_BYTES: usize = 1 << 10;

/// What the operators above a node do with its rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Usage {
    Streamed,
    /// Any of the rows may meet in one batch.
    Gathered,
    /// One row may also fill a whole batch.
    Repeated,
    /// They are the partial states of groups, on their way to a grouping's final phase.
    States,
}

#[derive(Clone)]
pub(super) struct BatchWatch {
    sizing: BatchSizing,
    /// The batch size with which the plan runs.
    rows: usize,
    max_bytes: usize,
    /// `None` if the query already runs with low memory.
    max_state_bytes: Option<usize>,
}

impl BatchWatch {
    pub(super) fn new(sizing: BatchSizing, rows: usize, memory: usize, low_memory: bool) -> BatchWatch {
        // Each partition has a few batches in each operator. A column of text cannot exceed 2 GiB.
        let max_bytes = (memory / (32 * cores())).clamp(PREFERRED_BYTES, 256 << 20);
        let max_state_bytes = (!low_memory).then_some((memory / 4).clamp(max_bytes, 1 << 30));
        BatchWatch { sizing, rows, max_bytes, max_state_bytes }
    }

    pub(super) fn add_to(&self, plan: PlanRef) -> Result<PlanRef> {
        self.watched(plan, Usage::Streamed)
    }

    fn watched(&self, node: PlanRef, usage: Usage) -> Result<PlanRef> {
        let (name, projection) = (node.name(), node.downcast_ref::<ProjectionExec>());
        let values = || projection.into_iter().flat_map(|projection| projection.expr()).map(|value| &value.expr);
        let expands = values().any(is_expanding);
        let is_final =
            |own: &&AggregateExec| matches!(own.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned);
        let final_phase = node.downcast_ref::<AggregateExec>().filter(is_final);
        // A row is measured where it gets its length.
        let (of_inputs, of_output) = match name {
            _ if PASSING.contains(&name) => (usage, Usage::Streamed),
            _ if REARRANGING.contains(&name) => (usage.max(Usage::Gathered), Usage::Streamed),
            _ if name.ends_with("JoinExec") || name == "UnnestExec" => (Usage::Repeated, usage.max(Usage::Gathered)),
            // Without keys, each partition has only one state.
            _ if let Some(last) = final_phase => {
                (if last.group_expr().is_true_no_grouping() { Usage::Streamed } else { Usage::States }, usage)
            }
            // The first few results stand for the rest of their batch.
            _ if expands => (Usage::Streamed, Usage::Repeated),
            "ProjectionExec" if values().all(|value| value.is::<Column>()) => (usage, Usage::Streamed),
            "ProjectionExec" => (Usage::Streamed, usage),
            // It may be a sort, whose work would all be lost if only its result were measured.
            "StepExec" => (usage, usage),
            _ => (Usage::Gathered, usage),
        };
        let input = |input: &PlanRef| {
            let (input, batch_rows) = (self.watched(Arc::clone(input), of_inputs)?, self.rows);
            let start_slowly = move |rows: Rows, _, _| in_pieces(rows, 4, batch_rows);
            Ok(if expands { TapExec::over(input, Arc::new(start_slowly)) } else { input })
        };
        let inputs = node.children().into_iter().map(input).collect::<Result<_>>()?;
        let node = replace_children_if_necessary(node, inputs)?;
        let fixed: Option<usize> = node.schema().fields().iter().map(|field| fixed_size(field.data_type())).sum();
        let is_safe = of_output == Usage::Streamed || fixed.is_some_and(|size| size * self.rows <= self.max_bytes);
        Ok(if is_safe { node } else { self.measuring(node, of_output) })
    }

    fn measuring(&self, node: PlanRef, usage: Usage) -> PlanRef {
        let (watch, seen) = (self.clone(), Arc::new(Mutex::default()));
        let min_rows = if node.name() == "AggregateExec" { MIN_ROWS_FOR_GROUPS } else { 1 };
        let tap = move |rows: Rows, _, _| {
            // File readers size their batches on their own.
            let rows = if watch.sizing.rows().is_some() { in_pieces(rows, watch.rows, watch.rows) } else { rows };
            let (watch, seen) = (watch.clone(), Arc::clone(&seen));
            rows.map(move |batch| batch.and_then(|batch| watch.check(&batch, &seen, usage, min_rows).map(|()| batch)))
                .boxed()
        };
        TapExec::over(node, Arc::new(tap))
    }

    fn check(&self, batch: &RecordBatch, seen: &Mutex<SizeHistogram>, usage: Usage, min_rows: usize) -> Result<()> {
        let short = self.max_bytes / 4 / self.rows;
        if row_size_bound(batch).is_some_and(|bound| bound <= short) {
            return Ok(());
        }
        let sizes = row_sizes(batch);
        if sizes.iter().all(|&size| size <= short) {
            return Ok(());
        }
        let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
        seen.add(&sizes);
        // The plan for low memory computes distinct counts and percentiles without long states.
        if let (Usage::States, Some(max_bytes)) = (usage, self.max_state_bytes) {
            return if seen.fitting(max_bytes) >= self.rows { Ok(()) } else { self.sizing.run_out_of_memory() };
        }
        let fitting = |bytes: usize| match usage {
            Usage::Repeated => seen.fitting(bytes).min((bytes / seen.largest).max(MIN_ROWS_FOR_REPEATS)).max(1),
            Usage::Streamed | Usage::Gathered | Usage::States => seen.fitting(bytes).max(min_rows),
        };
        if fitting(self.max_bytes) >= self.rows {
            return Ok(());
        }
        // The margin keeps slightly longer rows from stopping the next try too.
        self.sizing.shrink_to(fitting(self.max_bytes / 4).min(PREFERRED_BYTES / seen.mean()).max(min_rows))
    }
}

fn is_expanding(value: &Arc<dyn PhysicalExpr>) -> bool {
    let expands = |part: &Arc<dyn PhysicalExpr>| {
        Ok(part.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| EXPANDING.contains(&call.name()))
            || part.downcast_ref::<Literal>().is_some_and(|literal| literal.value().size() > LONG_LITERAL_BYTES))
    };
    matches!(value.exists(expands), Ok(true))
}

/// Divides batches. The first piece has at most `first` rows, and the limit grows quickly to `most`.
fn in_pieces(rows: Rows, first: usize, most: usize) -> Rows {
    let mut limit = first.min(most);
    let divide = move |batch: RecordBatch| {
        let (mut pieces, mut start) = (Vec::new(), 0);
        while start < batch.num_rows() {
            let end = batch.num_rows().min(start + limit);
            pieces.push(start as u64..end as u64);
            (start, limit) = (end, most.min(limit * 16));
        }
        // A piece is a copy, since an operator would count all of the batch for each slice of it.
        let is_whole = pieces.len() == 1;
        stream::iter(pieces).map(move |piece| match batch.num_columns() {
            _ if is_whole => Ok(batch.clone()),
            0 => Ok(batch.slice(0, (piece.end - piece.start) as usize)),
            _ => take_record_batch(&batch, &UInt64Array::from_iter_values(piece)).map_err(Error::from),
        })
    };
    rows.map_ok(divide).try_flatten().boxed()
}
