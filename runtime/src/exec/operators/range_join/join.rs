//! Tests the join's conditions on each point and the ranges that contain it, and builds the result.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::{take, take_arrays};
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use elt_io::base::{Result, Rows};
use futures::{StreamExt, stream};

use super::index::{RangeIndex, RangeKeys};

#[derive(Debug)]
pub(super) struct RangeJoin {
    pub(super) keys: RangeKeys,
    pub(super) filter: JoinFilter,
    /// A row without a match can be kept only on the side of the points.
    pub(super) kind: JoinType,
    pub(super) points: JoinSide,
    pub(super) schema: SchemaRef,
    pub(super) batch_rows: usize,
}

/// The row of a point, and that of a range.
type Pair = (u64, u64);

impl RangeJoin {
    /// The result for some points. `index` must have every range that contains one of them.
    pub(super) fn probe(self: Arc<Self>, index: Arc<RangeIndex>, rows: RecordBatch) -> Result<Rows> {
        let (points, mut end) = (self.keys.points(&rows)?, 0);
        let batches = std::iter::from_fn(move || {
            let (start, mut pairs) = (end, Vec::new());
            while end < rows.num_rows() && pairs.len() < self.batch_rows {
                index.search(&points, end, |range| pairs.push((end as u64, range as u64)));
                end += 1;
            }
            (end > start).then(|| {
                let matches = self.matches(&rows, &index.ranges, pairs)?;
                self.result(&rows, start as u64..end as u64, &index.ranges, &matches)
            })
        });
        Ok(stream::iter(batches).boxed())
    }

    fn matches(&self, points: &RecordBatch, ranges: &RecordBatch, pairs: Vec<Pair>) -> Result<Vec<Pair>> {
        // A condition may fail even for no rows, as `1 % 0` does.
        if pairs.is_empty() {
            return Ok(pairs);
        }
        let point_rows = UInt64Array::from_iter_values(pairs.iter().map(|(point, _)| *point));
        let range_rows = UInt64Array::from_iter_values(pairs.iter().map(|(_, range)| *range));
        let column = |ColumnIndex { index, side }: &ColumnIndex| match *side == self.points {
            true => take(points.column(*index), &point_rows, None),
            false => take(ranges.column(*index), &range_rows, None),
        };
        let columns = self.filter.column_indices().iter().map(column).collect::<Result<_, _>>()?;
        let both = RecordBatch::try_new(Arc::clone(self.filter.schema()), columns)?;
        let holds = self.filter.expression().evaluate(&both)?.into_array(pairs.len())?;
        let verdicts = pairs.into_iter().zip(holds.as_boolean());
        Ok(verdicts.filter_map(|(pair, holds)| (holds == Some(true)).then_some(pair)).collect())
    }

    /// `matches` are those of the points `rows`, in the same order.
    fn result(
        &self,
        points: &RecordBatch,
        rows: Range<u64>,
        ranges: &RecordBatch,
        matches: &[Pair],
    ) -> Result<RecordBatch> {
        let (mut point_rows, mut range_rows, mut rest) = (Vec::new(), Vec::new(), matches);
        for row in rows {
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|(point, _)| *point == row).count());
            let (matches, is_kept_alone) = match self.kind {
                JoinType::Inner => (own, false),
                JoinType::LeftAnti => (&[][..], own.is_empty()),
                JoinType::LeftSemi => (&own[..own.len().min(1)], false),
                JoinType::LeftMark => (&own[..own.len().min(1)], own.is_empty()),
                _ => (own, own.is_empty()),
            };
            range_rows.extend(matches.iter().map(|(_, range)| Some(*range)).chain(is_kept_alone.then_some(None)));
            point_rows.resize(range_rows.len(), row);
        }
        let (point_rows, range_rows) = (UInt64Array::from(point_rows), UInt64Array::from(range_rows));
        let own = take_arrays(points.columns(), &point_rows, None)?;
        let other: Vec<ArrayRef> = match self.kind {
            JoinType::LeftSemi | JoinType::LeftAnti => Vec::new(),
            JoinType::LeftMark => {
                vec![Arc::new(BooleanArray::from_iter(range_rows.iter().map(|row| Some(row.is_some()))))]
            }
            // For some types, `take` needs a first row even if every index is null.
            _ if ranges.num_rows() == 0 => {
                ranges.columns().iter().map(|column| new_null_array(column.data_type(), range_rows.len())).collect()
            }
            _ => take_arrays(ranges.columns(), &range_rows, None)?,
        };
        let columns = if self.points == JoinSide::Left { [own, other] } else { [other, own] };
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns.concat())?)
    }
}
