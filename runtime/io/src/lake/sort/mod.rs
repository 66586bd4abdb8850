//! Sorts rows by key in bounded memory. It spills when it is refused memory, and never fails for lack of it.
//!
//! DataFusion's `SortExec` stops reading while it spills, and its merge moves one row at a time. This sort spills on
//! another thread while it reads, and moves rows that are already in order as whole slices.
//!
//! On two cores, the benchmark `scale` at SF1 takes 4.1 s and 879 MiB with this sort, and 8.6 s and 1,263 MiB with
//! `SortExec`. With shuffled rows, it takes 8.6 s instead of 10.5 s.

mod merge;
mod packed;

use std::fs::File;
use std::io::{BufReader, BufWriter, IntoInnerError, Seek};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, partition, take_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, Rows as Keys, SortField};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::{JoinHandle, spawn_blocking};

use self::merge::{BatchLimits, RunMerger, SortedBatch, SortedRun, key_prefix};
use crate::base::{Context, Error, Result, Rows, elapsed_ms, from_thread};
use crate::storage::OnePass;

const WHOLE_KEYS: BatchLimits = BatchLimits { rows: 8_192, bytes: 2 << 20, whole_keys: true };
const BUFFER_BYTES: usize = 128 << 10;
const SPILL_FAILED: &str = "cannot keep sorted rows in the temporary folder";

/// Sorts the rows by the columns at the indices `key`. All the rows of one key come in the same record batch.
pub fn whole_groups(rows: Rows, schema: &SchemaRef, key: &[usize], context: Arc<TaskContext>) -> Result<Rows> {
    let fields = key.iter().map(|&index| SortField::new(schema.field(index).data_type().clone())).collect();
    let (schema, key, converter) = (Arc::clone(schema), key.to_vec(), RowConverter::new(fields)?);
    let sorter = KeySorter { schema, key, converter, result: WHOLE_KEYS, spilled: WHOLE_KEYS };
    Ok(stream::once(Arc::new(sorter).sort(rows, context)).try_flatten().boxed())
}

/// Sorts the rows by the columns at these indices, into record batches of the session's size.
pub fn sorted(rows: Rows, schema: &SchemaRef, key: &[(usize, SortOptions)], context: Arc<TaskContext>) -> Result<Rows> {
    let field =
        |&(index, options): &(usize, _)| SortField::new_with_options(schema.field(index).data_type().clone(), options);
    let converter = RowConverter::new(key.iter().map(field).collect())?;
    // Each column of a batch has a fixed cost.
    let min_bytes = schema.fields().len().max(16) << 11;
    let (schema, key) = (Arc::clone(schema), key.iter().map(|(index, _)| *index).collect());
    // A query may have many sorts, and each holds a batch of every run that it merges.
    let bytes = |share: usize| (memory_limit(&context) / share).min(WHOLE_KEYS.bytes).max(min_bytes);
    let result = BatchLimits { rows: context.session_config().batch_size(), bytes: bytes(64), whole_keys: false };
    let sorter = KeySorter { schema, key, converter, result, spilled: BatchLimits { bytes: bytes(1_024), ..result } };
    Ok(stream::once(Arc::new(sorter).sort(rows, context)).try_flatten().boxed())
}

fn memory_limit(context: &TaskContext) -> usize {
    if let MemoryLimit::Finite(bytes) = context.memory_pool().memory_limit() { bytes } else { usize::MAX }
}

/// For sorted rows, returns the range of the rows of each key.
pub fn groups(rows: &RecordBatch, key: &[usize]) -> Result<Vec<Range<usize>>> {
    Ok(partition(rows.project(key)?.columns())?.ranges())
}

struct KeySorter {
    schema: SchemaRef,
    key: Vec<usize>,
    converter: RowConverter,
    result: BatchLimits,
    spilled: BatchLimits,
}

/// A sorted run in a temporary file, and the file's size.
type SpilledRun = (File, u64);

impl KeySorter {
    async fn sort(self: Arc<Self>, mut input: Rows, context: Arc<TaskContext>) -> Result<Rows> {
        let (pool, limit) = (context.memory_pool(), memory_limit(&context));
        // Each run that is being merged has a batch or two in memory.
        let max_runs = (limit / (8 * self.spilled.bytes)).clamp(8, if self.spilled.whole_keys { 128 } else { 32 });
        let reservation = MemoryConsumer::new("sort by key").with_can_spill(true).register(pool);
        let (mut held, mut spilling) = (Vec::<SortedRun>::new(), None);
        while let Some(rows) = input.try_next().await? {
            if rows.num_rows() == 0 {
                continue;
            }
            let sorted = self.sorted(rows)?;
            let fits = reservation.try_grow(get_record_batch_memory_size(&sorted.rows) + sorted.keys.size()).is_ok();
            held.push(Box::new(std::iter::once(Ok(sorted))));
            // Spill at half of the limit, so that one half of the memory fills while the other is written.
            if !fits || reservation.size() > limit / 2 {
                let mut spilled = wait_for_spill(spilling.take()).await?;
                let (sorter, runs, spill_reservation) =
                    (Arc::clone(&self), std::mem::take(&mut held), reservation.new_empty());
                spill_reservation.grow(reservation.free());
                let span = tracing::Span::current();
                spilling = Some(spawn_blocking(move || {
                    let _entered = span.enter();
                    spilled.push(sorter.spill(runs, &spilled)?);
                    drop(spill_reservation);
                    if spilled.len() >= max_runs {
                        spilled.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
                        let shortest = sorter.read(spilled.split_off(max_runs / 2));
                        spilled.push(sorter.spill(shortest, &spilled)?);
                    }
                    Ok(spilled)
                }));
                // With no memory left, wait for the spill before reading more.
                if !fits {
                    let spilled = wait_for_spill(spilling.take()).await?;
                    spilling = Some(tokio::spawn(async { Ok(spilled) }));
                }
            }
        }
        let spilled = wait_for_spill(spilling).await?;
        Ok(from_thread(2, move |send| {
            held.extend(self.read(spilled));
            let mut merge = RunMerger::new(held, self.result)?;
            while let Some(rows) = merge.next(&self.schema)? {
                send(rows)?;
            }
            drop(reservation);
            Ok(())
        }))
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Keys> {
        Ok(self.converter.convert_columns(rows.project(&self.key)?.columns())?)
    }

    fn sorted(&self, rows: RecordBatch) -> Result<SortedBatch> {
        let keys = self.keys(&rows)?;
        // An operator of a query may return slices of one large batch, and only a copy lets go of that.
        if self.result.whole_keys && keys.iter().is_sorted() {
            return Ok(SortedBatch { rows, keys });
        }
        let mut order: Vec<_> = keys.iter().map(|key| (key_prefix(key.data()), key)).zip(0_u32..).collect();
        order.sort_unstable();
        let rows = take_record_batch(&rows, &UInt32Array::from_iter_values(order.into_iter().map(|(_, row)| row)))?;
        Ok(SortedBatch { keys: self.keys(&rows)?, rows })
    }

    /// Merges the runs into one temporary file. The file has no name, so it disappears even if the process is killed.
    fn spill(&self, runs: Vec<SortedRun>, others: &[SpilledRun]) -> Result<SpilledRun> {
        let start = Instant::now();
        let pass = OnePass::new(tempfile::tempfile().context(SPILL_FAILED)?, total_bytes(others));
        let (mut writer, mut merge) =
            (BufWriter::with_capacity(BUFFER_BYTES, pass), RunMerger::new(runs, self.spilled)?);
        while let Some(rows) = merge.next(&self.schema)? {
            packed::write(&rows, &mut writer).context(SPILL_FAILED)?;
        }
        let mut pass = writer.into_inner().map_err(IntoInnerError::into_error).context(SPILL_FAILED)?;
        pass.file.rewind().context(SPILL_FAILED)?;
        tracing::debug!(bytes = pass.position, elapsed_ms = elapsed_ms(start), "spilled sorted rows");
        Ok((pass.file, pass.position))
    }

    fn read(self: &Arc<Self>, spilled: Vec<SpilledRun>) -> Vec<SortedRun> {
        let total = total_bytes(&spilled);
        let run = |(file, _)| -> SortedRun {
            let (sorter, mut file) = (Arc::clone(self), BufReader::new(OnePass::new(file, total)));
            Box::new(std::iter::from_fn(move || {
                let rows = packed::read(&mut file, &sorter.schema).context(SPILL_FAILED).transpose()?;
                Some(rows.and_then(|rows| Ok(SortedBatch { keys: sorter.keys(&rows)?, rows })))
            }))
        };
        spilled.into_iter().map(run).collect()
    }
}

fn total_bytes(spilled: &[SpilledRun]) -> u64 {
    spilled.iter().map(|(_, bytes)| bytes).sum()
}

async fn wait_for_spill(spilling: Option<JoinHandle<Result<Vec<SpilledRun>>>>) -> Result<Vec<SpilledRun>> {
    match spilling {
        Some(task) => task.await.map_err(Error::from)?,
        None => Ok(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, Int64Array, StringArray};
    use arrow::datatypes::Int64Type;
    use datafusion::execution::memory_pool::FairSpillPool;
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// With a limit of one byte, every batch is spilled, and the runs are merged in several passes.
        #[test]
        fn every_row_comes_once_in_order_and_with_all_of_its_key(
            batches in prop::collection::vec((0..3_000_i64, 0..5_000_i64, -3..4_i64), 0..24),
            keys in 1..6_000_i64,
            memory in prop::sample::select(vec![1, 300_000, 1 << 30]),
        ) {
            let (mut expected, mut input) = (Vec::new(), Vec::new());
            for (rows, first, step) in batches {
                let key = |row: i64| Some((first + row * step).rem_euclid(keys)).filter(|key| *key != 7);
                let texts = Vec::from_iter((0..rows).map(|row| key(row).map(|key| format!("a long common start {key:04}"))));
                let numbers = Int64Array::from_iter_values((expected.len() as i64..).take(texts.len()));
                expected.extend(texts.iter().cloned().zip(numbers.values().to_vec()));
                let columns = [("key", Arc::new(StringArray::from(texts)) as _, true), ("number", Arc::new(numbers) as _, true)];
                input.push(RecordBatch::try_from_iter_with_nullable(columns).unwrap());
            }
            let Some(schema) = input.first().map(RecordBatch::schema) else { return Ok(()) };
            let engine = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory)));
            let context = Arc::new(TaskContext::default().with_runtime(engine.build_arc().unwrap()));
            let sorted = whole_groups(stream::iter(input).map(Ok).boxed(), &schema, &[0], context).unwrap();
            let sorted: Vec<_> = tokio::runtime::Runtime::new().unwrap().block_on(sorted.try_collect()).unwrap();
            let mut found: Vec<(Option<String>, i64)> = Vec::new();
            for rows in sorted {
                let texts = Vec::from_iter(rows.column(0).as_string::<i32>().iter().map(|text| text.map(str::to_owned)));
                prop_assert!(texts.is_sorted() && found.last().is_none_or(|(last, _)| *last < texts[0]));
                found.extend(texts.into_iter().zip(rows.column(1).as_primitive::<Int64Type>().values().to_vec()));
            }
            (_, _) = (found.sort(), expected.sort());
            prop_assert_eq!(found, expected);
        }
    }
}
