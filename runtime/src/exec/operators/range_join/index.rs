//! Finds the ranges that contain a point.
//!
//! A point or a bound is encoded together with the join's keys, in Arrow's row format. So one comparison of bytes
//! covers both, and the ranges of different keys never overlap.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, take_record_batch};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::HashMap;
use elt_io::base::Result;

use crate::exec::operators::hash::hashes;

/// Each list of columns has the join's keys, and then one more.
#[derive(Debug)]
pub(super) struct RangeKeys {
    pub(super) point: Vec<usize>,
    pub(super) lower: Vec<usize>,
    upper: Vec<usize>,
    /// A null lower bound is below every value, and so is a null point.
    nulls_first: RowConverter,
    /// A null upper bound is above every value.
    nulls_last: RowConverter,
    null_matches_null: bool,
}

/// The points of one record batch.
pub(super) struct Points {
    pub(super) encoded: Rows,
    hashes: Vec<u64>,
    /// Null for a point whose key matches nothing.
    can_match: Option<NullBuffer>,
}

impl RangeKeys {
    pub(super) fn new(
        columns: [Vec<usize>; 3],
        points: &Schema,
        null_matches_null: bool,
    ) -> Result<RangeKeys, ArrowError> {
        let [point, lower, upper] = columns;
        let converter = |bound_nulls_first: bool| {
            let field = |(position, index): (usize, &usize)| {
                let options =
                    SortOptions { descending: false, nulls_first: bound_nulls_first || position + 1 < point.len() };
                SortField::new_with_options(points.field(*index).data_type().clone(), options)
            };
            RowConverter::new(point.iter().enumerate().map(field).collect())
        };
        let (nulls_first, nulls_last) = (converter(true)?, converter(false)?);
        Ok(RangeKeys { point, lower, upper, nulls_first, nulls_last, null_matches_null })
    }

    pub(super) fn points(&self, rows: &RecordBatch) -> Result<Points> {
        let columns = rows.project(&self.point)?;
        let keys = columns.columns()[..self.point.len() - 1].iter().filter(|_| !self.null_matches_null);
        let can_match =
            keys.fold(None, |all, key| NullBuffer::union(Option::as_ref(&all), key.logical_nulls().as_ref()));
        let encoded = self.nulls_first.convert_columns(columns.columns())?;
        Ok(Points { encoded, hashes: key_hashes(columns.columns())?, can_match })
    }

    pub(super) fn lower_bounds(&self, ranges: &RecordBatch) -> Result<Rows> {
        Ok(self.nulls_first.convert_columns(ranges.project(&self.lower)?.columns())?)
    }
}

/// Leaves out the last column, which is not a key.
fn key_hashes(columns: &[ArrayRef]) -> Result<Vec<u64>> {
    match columns {
        [only] => Ok(vec![0; only.len()]),
        _ => hashes(&columns[..columns.len() - 1]),
    }
}

pub(super) struct RangeIndex {
    /// In the order of their keys and lower bounds.
    pub(super) ranges: RecordBatch,
    lower: Rows,
    upper: Rows,
    /// For each range, the position after the nearest earlier one that ends later, or 0.
    after_longer: Vec<usize>,
    /// Narrows a search to the ranges of one key. Keys with the same hash share an entry, which covers them all.
    by_key: HashMap<u64, Range<usize>>,
}

impl RangeIndex {
    /// What the index needs for each range, besides copies of its columns.
    pub(super) const RANGE_BYTES: usize = 80;

    pub(super) fn new(mut ranges: RecordBatch, keys: &RangeKeys) -> Result<RangeIndex> {
        let mut lower = keys.lower_bounds(&ranges)?;
        if !lower.iter().is_sorted() {
            let mut order = Vec::from_iter(0..ranges.num_rows() as u64);
            order.sort_unstable_by_key(|row| lower.row(*row as usize));
            ranges = take_record_batch(&ranges, &UInt64Array::from(order))?;
            lower = keys.lower_bounds(&ranges)?;
        }
        let upper = keys.nulls_last.convert_columns(ranges.project(&keys.upper)?.columns())?;
        let (mut after_longer, mut by_key) = (Vec::<usize>::with_capacity(ranges.num_rows()), HashMap::default());
        for (row, hash) in key_hashes(ranges.project(&keys.lower)?.columns())?.into_iter().enumerate() {
            let mut end = row;
            while end > 0 && upper.row(end - 1) <= upper.row(row) {
                end = after_longer[end - 1];
            }
            after_longer.push(end);
            by_key.entry(hash).or_insert(row..row).end = row + 1;
        }
        Ok(RangeIndex { ranges, lower, upper, after_longer, by_key })
    }

    /// Visits each range that contains the point, its bounds included.
    pub(super) fn search(&self, points: &Points, row: usize, mut visit: impl FnMut(usize)) {
        let can_match = points.can_match.as_ref().is_none_or(|keys| keys.is_valid(row));
        let Some(own) = self.by_key.get(&points.hashes[row]).filter(|_| can_match) else { return };
        let point = points.encoded.row(row).data();
        let mut end = first_failing(own.clone(), |range| self.lower.row(range).data() <= point);
        while end > own.start {
            let range = end - 1;
            let contains = self.upper.row(range).data() >= point;
            if contains {
                visit(range);
            }
            end = if contains { range } else { self.after_longer[range] };
        }
    }

    /// The ranges that do not end before this point.
    pub(super) fn reaching(&self, point: &[u8]) -> Result<RecordBatch> {
        let rows = self.upper.iter().zip(0_u64..).filter(|(upper, _)| upper.data() >= point).map(|(_, row)| row);
        Ok(take_record_batch(&self.ranges, &UInt64Array::from_iter_values(rows))?)
    }
}

/// A binary search. The positions that pass the test must all come first.
pub(super) fn first_failing(Range { mut start, mut end }: Range<usize>, passes: impl Fn(usize) -> bool) -> usize {
    while start < end {
        let middle = start.midpoint(end);
        (start, end) = if passes(middle) { (middle + 1, end) } else { (start, middle) };
    }
    start
}
