//! Keeps DataFusion's hash joins from failing or from taking quadratic time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{SortOptions, filter_record_batch, take_arrays};
use arrow::row::{RowConverter, SortField};
use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use elt_io::base::{Result, Rows};
use futures::StreamExt;

use super::PlanRef;
use super::hash::hashes;
use super::tap::TapExec;

/// With only one partition, DataFusion joins by hash even if it is asked to sort.
pub(in crate::exec) fn join_by_sorting(
    node: &PlanRef,
    options: &ConfigOptions,
) -> datafusion::error::Result<Option<PlanRef>> {
    let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|_| !options.optimizer.prefer_hash_join) else {
        return Ok(None);
    };
    let (left, right, on) = (Arc::clone(join.left()), Arc::clone(join.right()), join.on().to_vec());
    let (filter, orders) = (join.filter().cloned(), vec![SortOptions::default(); on.len()]);
    let sorting = SortMergeJoinExec::try_new(left, right, on, filter, *join.join_type(), orders, join.null_equality())?;
    Ok(Some(Arc::new(sorting)))
}

/// For `in` and `exists`, a hash join tries every pair of rows with the same key, although one match is enough. So the
/// subquery's repeated rows are dropped first, if there are many.
pub(in crate::exec) fn drop_repeated_members(
    node: &PlanRef,
    _: &ConfigOptions,
) -> datafusion::error::Result<Option<PlanRef>> {
    let side = match node.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type) {
        Some(JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark) => 1,
        Some(JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark) => 0,
        _ => return Ok(None),
    };
    let mut inputs = Vec::from_iter(node.children().into_iter().cloned());
    let schema = inputs[side].schema();
    if schema.fields().iter().any(|field| field.data_type().is_nested()) {
        return Ok(None);
    }
    let tap = |rows: Rows, _, _| {
        let mut repeats = Repeats::default();
        rows.map(move |rows| repeats.drop_from(rows?)).boxed()
    };
    inputs[side] = TapExec::over(Arc::clone(&inputs[side]), Arc::new(tap));
    replace_children_if_necessary(Arc::clone(node), inputs).map(Some)
}

/// One row in this many is sampled. It is a prime, so that it does not follow a pattern in the rows.
const SAMPLE_STEP: usize = 101;
const MAX_SAMPLES: usize = 1 << 14;
/// Dropping starts when the average row has this many equals.
const MANY_EQUALS: usize = 32;
/// What a set needs for each entry, besides the row's own bytes.
const ENTRY_BYTES: usize = 64;
/// A set of this size is forgotten, which only lets some repeats through.
const MAX_SEEN_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Repeats {
    /// How often each hash was sampled.
    samples: HashMap<u64, usize>,
    sampled: usize,
    equal_pairs: usize,
    /// `None` until dropping starts.
    seen: Option<HashSet<Box<[u8]>>>,
    seen_bytes: usize,
}

impl Repeats {
    fn sample(&mut self, rows: &RecordBatch) -> Result<()> {
        let picks = UInt64Array::from_iter_values((0..rows.num_rows() as u64).step_by(SAMPLE_STEP));
        for hash in hashes(&take_arrays(rows.columns(), &picks, None)?)? {
            let count = self.samples.entry(hash).or_default();
            self.equal_pairs += *count;
            *count += 1;
        }
        self.sampled += picks.len();
        // The fixed part keeps a few chance pairs from deciding.
        if 2 * self.equal_pairs * SAMPLE_STEP > MANY_EQUALS * (self.sampled + SAMPLE_STEP) {
            self.seen = Some(HashSet::new());
        }
        if self.seen.is_some() || self.samples.len() > MAX_SAMPLES {
            (self.samples, self.sampled, self.equal_pairs) = (HashMap::new(), 0, 0);
        }
        Ok(())
    }

    fn drop_from(&mut self, rows: RecordBatch) -> Result<RecordBatch> {
        if self.seen.is_none() {
            self.sample(&rows)?;
        }
        let Some(seen) = &mut self.seen else { return Ok(rows) };
        let fields = rows.columns().iter().map(|column| SortField::new(column.data_type().clone())).collect();
        let mut is_new = Vec::new();
        for row in &RowConverter::new(fields)?.convert_columns(rows.columns())? {
            let is_first = !seen.contains(row.data()) && seen.insert(row.data().into());
            self.seen_bytes += if is_first { row.data().len() + ENTRY_BYTES } else { 0 };
            is_new.push(is_first);
        }
        if self.seen_bytes > MAX_SEEN_BYTES {
            (*seen, self.seen_bytes) = (HashSet::new(), 0);
        }
        Ok(filter_record_batch(&rows, &BooleanArray::from(is_new))?)
    }
}
