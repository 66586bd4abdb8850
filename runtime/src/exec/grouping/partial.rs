//! Feeds the rows of each group to DataFusion's accumulators, and decides when to pass their states on.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::common::cast::as_boolean_array;
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use elt_io::base::{Result, Rows};
use futures::{StreamExt, TryStreamExt, stream};

use super::groups::{Groups, MAX_KEY_WORDS, Matching};
use super::keys;
use crate::exec::operators::{PlanRef, StepExec};

/// With as many groups as this many record batches have rows, the hash table is about to outgrow the processor's cache.
const CACHED_BATCHES: usize = 4;
/// The table then grows only if at least one row in this many belongs to a group from an earlier record batch.
const MIN_REVISIT_RATE: usize = 20;
/// If hashing has hardly helped, this many record batches are handled in a cheaper way before it is tried again.
const UNHASHED_BATCHES: usize = 128;
/// It also keeps a column of keys far below the 2 GiB that an array of texts can hold.
const MAX_BYTES: usize = 256 << 20;

pub(in crate::exec) fn group_partially(
    node: &PlanRef,
    _: &ConfigOptions,
) -> datafusion::error::Result<Option<PlanRef>> {
    let Some(aggregate) = node.downcast_ref::<AggregateExec>() else { return Ok(None) };
    let (keys, schema) = (aggregate.group_expr(), aggregate.input().schema());
    let words: Option<usize> = keys.expr().iter().map(|(key, _)| keys::width(&key.data_type(&schema).ok()?)).sum();
    let is_supported = *aggregate.mode() == AggregateMode::Partial
        && *aggregate.input_order_mode() == InputOrderMode::Linear
        && keys.is_single()
        && aggregate.limit_options().is_none()
        && aggregate.aggr_expr().iter().all(|own| own.groups_accumulator_supported() && own.order_bys().is_empty());
    let Some(words @ 1..=MAX_KEY_WORDS) = words.filter(|_| is_supported) else { return Ok(None) };
    let shared = Arc::new(aggregate.clone());
    let run = Arc::new(move |rows, context: Arc<TaskContext>| match PartialGrouping::new(&shared, words, &context) {
        Ok(grouping) => grouping.apply(rows),
        Err(error) => stream::iter([Err(error)]).boxed(),
    });
    Ok(Some(StepExec::instead_of(&**node, Arc::clone(aggregate.input()), run)))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Grouped(Matching),
    /// Each row is a group of its own.
    Ungrouped,
}

struct PartialGrouping {
    aggregate: Arc<AggregateExec>,
    words: usize,
    batch_rows: usize,
    groups: Groups,
    /// Whether the keys have a word for their nulls, which is added when the first one appears.
    has_nulls: bool,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The group of each row in the last record batch.
    numbers: Vec<usize>,
    method: Method,
    /// The number of record batches after which it hashes again, if it does not now.
    unhashed_batches: usize,
    reservation: MemoryReservation,
}

impl PartialGrouping {
    fn new(aggregate: &Arc<AggregateExec>, words: usize, context: &TaskContext) -> Result<PartialGrouping> {
        Ok(PartialGrouping {
            aggregate: Arc::clone(aggregate),
            words,
            batch_rows: context.session_config().batch_size(),
            groups: Groups::new(aggregate.group_expr().expr().len(), words),
            has_nulls: false,
            accumulators: accumulators(aggregate)?,
            numbers: Vec::new(),
            method: Method::Grouped(Matching::All),
            unhashed_batches: 0,
            reservation: MemoryConsumer::new("PartialGrouping").with_can_spill(true).register(context.memory_pool()),
        })
    }

    fn apply(self, rows: SendableRecordBatchStream) -> Rows {
        let next = |state: Option<(PartialGrouping, SendableRecordBatchStream)>| async move {
            let Some((mut grouping, mut rows)) = state else { return Result::<_>::Ok(None) };
            Ok(Some(match rows.try_next().await? {
                Some(batch) => (grouping.add(&batch)?, Some((grouping, rows))),
                None => (grouping.flush()?, None),
            }))
        };
        let results = stream::try_unfold(Some((self, rows)), next);
        results.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
    }

    /// Returns the states that are passed on now.
    fn add(&mut self, rows: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let (mut keys, mut results) = (evaluate(&self.aggregate.group_expr().input_exprs(), rows)?, Vec::new());
        if self.unhashed_batches == 1 {
            results = self.flush()?;
            self.method = Method::Grouped(Matching::All);
        }
        self.unhashed_batches = self.unhashed_batches.saturating_sub(1);
        let Method::Grouped(matching) = self.method else {
            for (index, accumulator) in self.accumulators.iter().enumerate() {
                let (values, filter) = arguments(&self.aggregate, index, rows)?;
                keys.extend(accumulator.convert_to_state(&values, filter.as_ref())?);
            }
            return Ok(vec![RecordBatch::try_new(self.aggregate.schema(), keys)?]);
        };
        if !self.has_nulls && keys.iter().any(|key| key.null_count() > 0) {
            results.extend(self.flush()?);
            (self.groups, self.has_nulls) = (Groups::new(keys.len(), self.words + 1), true);
        }
        let earlier = self.groups.count();
        self.groups.assign(&keys, matching, &mut self.numbers)?;
        let count = self.groups.count();
        for (index, accumulator) in self.accumulators.iter_mut().enumerate() {
            let (values, filter) = arguments(&self.aggregate, index, rows)?;
            accumulator.update_batch(&values, &self.numbers, filter.as_ref(), count)?;
        }
        let size = self.groups.size() + self.accumulators.iter().map(|own| own.size()).sum::<usize>();
        // Sorted rows continue the last group, which is no reason to keep the others.
        let revisits = || self.numbers.iter().filter(|&&number| number + 1 < earlier).count();
        let is_stale = match matching {
            Matching::All => {
                count >= CACHED_BATCHES * self.batch_rows && revisits() * MIN_REVISIT_RATE < rows.num_rows()
            }
            Matching::Neighbours => 2 * count >= self.batch_rows,
        };
        if is_stale && matching == Matching::All {
            self.choose_method(count - earlier, rows.num_rows());
        }
        if is_stale || size > MAX_BYTES || self.reservation.try_resize(size).is_err() {
            results.extend(self.flush()?);
        }
        Ok(results)
    }

    /// Takes the cheapest method that would have left about as few groups of the last record batch.
    fn choose_method(&mut self, new_groups: usize, rows: usize) {
        let is_close = |groups: usize| groups * 9 <= new_groups * 10;
        if is_close(self.groups.runs()) {
            self.method = if is_close(rows) { Method::Ungrouped } else { Method::Grouped(Matching::Neighbours) };
            self.unhashed_batches = UNHASHED_BATCHES;
        }
    }

    fn flush(&mut self) -> Result<Vec<RecordBatch>> {
        let count = self.groups.count();
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut columns = self.groups.take_keys()?;
        for mut accumulator in std::mem::replace(&mut self.accumulators, accumulators(&self.aggregate)?) {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        self.reservation.free();
        let states = RecordBatch::try_new(self.aggregate.schema(), columns)?;
        let starts = (0..count).step_by(self.batch_rows);
        Ok(starts.map(|start| states.slice(start, self.batch_rows.min(count - start))).collect())
    }
}

fn accumulators(aggregate: &AggregateExec) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
    aggregate.aggr_expr().iter().map(|function| Ok(function.create_groups_accumulator()?)).collect()
}

/// The arguments of one function, and the rows that its `filter` keeps.
fn arguments(
    aggregate: &AggregateExec,
    index: usize,
    rows: &RecordBatch,
) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
    let filter = evaluate(aggregate.filter_expr()[index].as_slice(), rows)?.pop();
    let filter = filter.map(|own| as_boolean_array(&own).cloned()).transpose()?;
    Ok((evaluate(&aggregate.aggr_expr()[index].expressions(), rows)?, filter))
}

fn evaluate(expressions: &[Arc<dyn PhysicalExpr>], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    expressions.iter().map(|own| Ok(own.evaluate(rows)?.into_array(rows.num_rows())?)).collect()
}
