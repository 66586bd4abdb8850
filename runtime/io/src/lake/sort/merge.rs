//! Merges sorted runs into record batches.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::{concat_batches, interleave_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::row::Rows as Keys;

use crate::base::{Result, own_bytes};

/// A batch ends when it reaches either size.
#[derive(Clone, Copy)]
pub(super) struct BatchLimits {
    pub(super) rows: usize,
    pub(super) bytes: usize,
    /// Whether it then still takes the remaining rows of its last key.
    pub(super) whole_keys: bool,
}

/// A stretch is a series of rows that come from one input batch. One of this length ends the output batch, so that it
/// usually need not be copied.
const LONG_STRETCH_ROWS: usize = 2_048;

/// One or more sorted rows, with their keys in Arrow's row format, which compares as bytes.
pub(super) struct SortedBatch {
    pub(super) rows: RecordBatch,
    pub(super) keys: Keys,
}

/// Batches whose rows are sorted across all of them.
pub(super) type SortedRun = Box<dyn Iterator<Item = Result<SortedBatch>> + Send>;

/// The first 16 bytes of a key, which decide most comparisons.
pub(super) fn key_prefix(key: &[u8]) -> u128 {
    let (mut bytes, length) = ([0; 16], key.len().min(16));
    bytes[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(bytes)
}

/// A heap of runs. The run with the smallest next key is on top.
pub(super) struct RunMerger {
    heap: BinaryHeap<RunHead>,
    /// The number of the output batch that is being built.
    round: usize,
    limits: BatchLimits,
}

struct RunHead {
    prefix: u128,
    cursor: Box<RunCursor>,
}

struct RunCursor {
    batch: SortedBatch,
    row: usize,
    row_bytes: usize,
    rest: SortedRun,
    /// The last round that took rows from `batch`, and the index of `batch` among that round's sources.
    source: Option<(usize, usize)>,
}

impl RunHead {
    fn of(mut run: SortedRun) -> Result<Option<RunHead>> {
        let Some(batch) = run.next().transpose()? else { return Ok(None) };
        let (row_bytes, prefix) =
            (own_bytes(&batch.rows)? / batch.rows.num_rows(), key_prefix(batch.keys.row(0).data()));
        Ok(Some(RunHead { prefix, cursor: Box::new(RunCursor { batch, row: 0, row_bytes, rest: run, source: None }) }))
    }

    fn key(&self) -> &[u8] {
        self.cursor.batch.keys.row(self.cursor.row).data()
    }

    /// Returns the index of the first later row whose key is above `bound`, by a galloping search.
    fn stretch(&self, bound: &[u8]) -> usize {
        let RunCursor { batch: SortedBatch { keys, .. }, row, .. } = &*self.cursor;
        let is_within = |row: usize| row < keys.num_rows() && keys.row(row).data() <= bound;
        let (mut last, mut step) = (*row, 1);
        while is_within(last + step) {
            (last, step) = (last + step, step * 2);
        }
        while step > 1 {
            step /= 2;
            last += if is_within(last + step) { step } else { 0 };
        }
        last + 1
    }
}

impl Ord for RunHead {
    fn cmp(&self, other: &RunHead) -> Ordering {
        other.prefix.cmp(&self.prefix).then_with(|| other.key().cmp(self.key()))
    }
}

impl PartialOrd for RunHead {
    fn partial_cmp(&self, other: &RunHead) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RunHead {
    fn eq(&self, other: &RunHead) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RunHead {}

impl RunMerger {
    pub(super) fn new(runs: Vec<SortedRun>, limits: BatchLimits) -> Result<RunMerger> {
        Ok(RunMerger {
            heap: runs.into_iter().filter_map(|run| RunHead::of(run).transpose()).collect::<Result<_>>()?,
            round: 0,
            limits,
        })
    }

    pub(super) fn next(&mut self, schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        self.round += 1;
        let (mut sources, mut stretches) = (Vec::new(), Vec::<(usize, Range<usize>)>::new());
        let (mut rows, mut bytes, mut last_key) = (0, 0, None::<Vec<u8>>);
        let limits = self.limits;
        while self
            .heap
            .peek()
            .is_some_and(|next| last_key.as_ref().is_none_or(|last| limits.whole_keys && next.key() == last))
            && let Some(mut head) = self.heap.pop()
        {
            let length = head.cursor.batch.rows.num_rows();
            let bound = last_key.as_deref().or(self.heap.peek().map(RunHead::key));
            let (mut end, cursor) = (bound.map_or(length, |bound| head.stretch(bound)), &mut *head.cursor);
            if !limits.whole_keys && end > cursor.row + 1 {
                let room = (limits.rows - rows).min((limits.bytes - bytes).div_ceil(cursor.row_bytes.max(1)));
                end = end.min(cursor.row + room);
            }
            cursor.source.take_if(|(round, _)| *round != self.round);
            let (_, source) = *cursor.source.get_or_insert_with(|| {
                sources.push(cursor.batch.rows.clone());
                (self.round, sources.len() - 1)
            });
            stretches.push((source, cursor.row..end));
            (rows, bytes) = (rows + end - cursor.row, bytes + (end - cursor.row) * cursor.row_bytes);
            if last_key.is_none()
                && (rows >= limits.rows || bytes >= limits.bytes || end - cursor.row >= LONG_STRETCH_ROWS)
            {
                last_key = Some(cursor.batch.keys.row(end - 1).data().to_vec());
            }
            if end == length {
                self.heap.extend(RunHead::of(head.cursor.rest)?);
            } else {
                cursor.row = end;
                self.heap.push(RunHead { prefix: key_prefix(head.key()), ..head });
            }
        }
        let slice = |(source, range): &(usize, Range<usize>)| sources[*source].slice(range.start, range.len());
        Ok(match &stretches[..] {
            [] => None,
            [only] => Some(slice(only)),
            few if few.len() * 256 < rows => Some(concat_batches(schema, &Vec::from_iter(few.iter().map(slice)))?),
            many => {
                let picks = many.iter().flat_map(|(source, range)| range.clone().map(|row| (*source, row)));
                Some(interleave_record_batch(&Vec::from_iter(&sources), &Vec::from_iter(picks))?)
            }
        })
    }
}
