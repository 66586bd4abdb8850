//! Goes through sorted points and sorted ranges together. It holds one record batch of ranges, and the earlier ranges
//! that are still open.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use elt_io::base::{Result, Rows};
use futures::{StreamExt, TryStreamExt, stream};

use super::index::{RangeIndex, first_failing};
use super::join::RangeJoin;

/// A few open ranges must not fail the query just because its sorts have filled the memory.
const UNCOUNTED_RANGES: usize = 1_024;

struct Sweep {
    join: Arc<RangeJoin>,
    ranges: SendableRecordBatchStream,
    points: SendableRecordBatchStream,
    index: Arc<RangeIndex>,
    /// The first ranges that are not in `index` yet. `None` once all have been read.
    upcoming: Option<RecordBatch>,
    /// Points that have been read, but not joined.
    waiting: Option<RecordBatch>,
    memory: MemoryReservation,
}

pub(super) fn sweep(
    join: Arc<RangeJoin>,
    mut ranges: SendableRecordBatchStream,
    points: SendableRecordBatchStream,
    memory: MemoryReservation,
) -> Rows {
    let start = async move {
        let index = Arc::new(RangeIndex::new(RecordBatch::new_empty(ranges.schema()), &join.keys)?);
        let upcoming = next_rows(&mut ranges).await?;
        let sweep = Sweep { join, ranges, points, index, upcoming, waiting: None, memory };
        Result::<Rows>::Ok(stream::try_unfold(sweep, Sweep::next).try_flatten().boxed())
    };
    stream::once(start).try_flatten().boxed()
}

impl Sweep {
    /// Joins the next points that lie before all upcoming ranges.
    async fn next(mut self) -> Result<Option<(Rows, Sweep)>> {
        if self.waiting.is_none() {
            self.waiting = next_rows(&mut self.points).await?;
        }
        let Some(rows) = self.waiting.take() else { return Ok(None) };
        let (points, mut ready) = (self.join.keys.points(&rows)?.encoded, rows.num_rows());
        while let Some(upcoming) = &self.upcoming {
            let bound = self.join.keys.lower_bounds(&upcoming.slice(0, 1))?;
            let before = first_failing(0..rows.num_rows(), |row| points.row(row) < bound.row(0));
            if before > 0 {
                ready = before;
                break;
            }
            let open = self.index.reaching(points.row(0).data())?;
            let bytes = 3 * open.get_array_memory_size() + open.num_rows() * RangeIndex::RANGE_BYTES;
            self.memory.try_resize(if open.num_rows() > UNCOUNTED_RANGES { bytes } else { 0 })?;
            let ranges = concat_batches(&self.ranges.schema(), [&open, upcoming])?;
            self.index = Arc::new(RangeIndex::new(ranges, &self.join.keys)?);
            self.upcoming = next_rows(&mut self.ranges).await?;
        }
        self.waiting = (ready < rows.num_rows()).then(|| rows.slice(ready, rows.num_rows() - ready));
        Ok(Some((Arc::clone(&self.join).probe(Arc::clone(&self.index), rows.slice(0, ready))?, self)))
    }
}

async fn next_rows(input: &mut SendableRecordBatchStream) -> Result<Option<RecordBatch>> {
    while let Some(rows) = input.try_next().await? {
        if rows.num_rows() > 0 {
            return Ok(Some(rows));
        }
    }
    Ok(None)
}
