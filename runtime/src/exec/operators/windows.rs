//! Runs a window function over a few of its partitions at a time.
//!
//! If a frame reaches to the end of its partition, DataFusion holds all of the input in memory. The test
//! `a_window_larger_than_memory_keeps_its_partitions_whole` shows when this is no longer needed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, WindowExpr};
use elt_io::base::{Result, own_bytes};
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::step::StepExec;

/// A small partition must not fail the query just because its sorts have filled the memory.
const UNCOUNTED_BYTES: usize = 4 << 20;

pub(in crate::exec) fn stream_window(
    node: &Arc<dyn ExecutionPlan>,
    _: &ConfigOptions,
) -> datafusion::error::Result<Option<Arc<dyn ExecutionPlan>>> {
    let (functions, input) = match (node.downcast_ref::<WindowAggExec>(), node.downcast_ref::<BoundedWindowAggExec>()) {
        (Some(window), _) => (window.window_expr().to_vec(), window.input()),
        (_, Some(window))
            if window.window_expr().iter().any(|function| needs_whole_partition(function.as_ref(), node)) =>
        {
            (window.window_expr().to_vec(), window.input())
        }
        _ => return Ok(None),
    };
    // The functions of one node share their partitions.
    let keys = functions.first().map(|function| function.partition_by().to_vec()).unwrap_or_default();
    let schema = node.schema();
    let run = move |input, context: Arc<TaskContext>| {
        let memory = MemoryConsumer::new("WindowPartition").register(context.memory_pool());
        let (functions, schema) = (functions.clone(), Arc::clone(&schema));
        let extend = move |whole: Result<(RecordBatch, Vec<Range<usize>>)>| {
            let (rows, partitions) = whole?;
            let mut columns = rows.columns().to_vec();
            for function in &functions {
                columns.push(evaluate(function.as_ref(), &rows, &partitions)?);
            }
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        };
        whole_partitions(input, keys.clone(), memory).map(extend).boxed()
    };
    Ok(Some(StepExec::instead_of(node.as_ref(), Arc::clone(input), Arc::new(run))))
}

/// DataFusion's streaming operator misses equal rows in the next record batch in two cases: if a `range` ends before
/// the current row and the key is null (apache/datafusion#25860), and if the key is a list or a struct (#26067).
fn needs_whole_partition(function: &dyn WindowExpr, node: &Arc<dyn ExecutionPlan>) -> bool {
    let (frame, schema) = (function.get_window_frame(), node.schema());
    let ends_early = matches!(frame.end_bound, WindowFrameBound::Preceding(_));
    let is_affected = |key: &PhysicalSortExpr| {
        key.expr.return_field(&schema).is_ok_and(|key| key.data_type().is_nested() || ends_early && key.is_nullable())
    };
    frame.units != WindowFrameUnits::Rows && function.order_by().iter().any(is_affected)
}

fn partitions(rows: &RecordBatch, keys: &[Arc<dyn PhysicalExpr>]) -> Result<Vec<Range<usize>>> {
    if keys.is_empty() {
        return Ok(Vec::from_iter((rows.num_rows() > 0).then_some(0..rows.num_rows())));
    }
    let values = keys.iter().map(|key| key.evaluate(rows)?.into_array(rows.num_rows()));
    Ok(partition(&values.collect::<Result<Vec<_>, _>>()?)?.ranges())
}

fn evaluate(function: &dyn WindowExpr, rows: &RecordBatch, partitions: &[Range<usize>]) -> Result<ArrayRef> {
    let parts = partitions.iter().map(|range| function.evaluate(&rows.slice(range.start, range.len())));
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// Regroups sorted rows so that no partition is split between two record batches. Each comes with the ranges of its
/// partitions.
fn whole_partitions(
    sorted: SendableRecordBatchStream,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    memory: MemoryReservation,
) -> impl Stream<Item = Result<(RecordBatch, Vec<Range<usize>>)>> {
    let start = (sorted.schema(), sorted.fuse(), Vec::<RecordBatch>::new(), keys, memory);
    stream::try_unfold(start, |(schema, mut sorted, mut held, keys, memory)| async move {
        // The last partition may go on in the next batch, so it is held back.
        let (mut rest, mut bytes) = (Vec::new(), 0_usize);
        memory.free();
        while rest.is_empty()
            && let Some(rows) = sorted.try_next().await?
        {
            let Some(last) = partitions(&rows, &keys)?.pop() else { continue };
            let border = held.last().map(|before| [before.slice(before.num_rows() - 1, 1), rows.slice(0, 1)]);
            let starts_partition = match border {
                Some(border) => partitions(&concat_batches(&schema, &border)?, &keys)?.len() > 1,
                None => false,
            };
            if last.start > 0 || starts_partition {
                held.push(rows.slice(0, last.start));
                rest.push(rows.slice(last.start, last.len()));
            } else {
                // The rows will be copied into one batch.
                bytes += 2 * own_bytes(&rows)?;
                memory.try_resize(bytes.saturating_sub(UNCOUNTED_BYTES))?;
                held.push(rows);
            }
        }
        if held.is_empty() {
            return Ok(None);
        }
        let whole = concat_batches(&schema, &held)?;
        let ranges = partitions(&whole, &keys)?;
        Ok(Some(((whole, ranges), (schema, sorted, rest, keys, memory))))
    })
}
