//! Numbers a stream's rows, and works out from its manifests which of them are current.

use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;

use crate::lake::raw::{BatchChanges, LandedFile, ManifestLog, RowSet};

#[derive(Clone, Debug)]
pub struct NumberedFile {
    pub batch: u64,
    pub landed: LandedFile,
    /// The numbers of its rows.
    pub rows: Range<usize>,
}

impl NumberedFile {
    /// Its part of a mask that has one bit for each row of the stream.
    pub fn part_of(&self, mask: &BooleanBuffer) -> BooleanBuffer {
        mask.slice(self.rows.start, self.rows.len())
    }
}

/// Each mask that it returns has one bit for each row of the stream.
#[derive(Debug)]
pub struct StreamRows {
    /// In the order of their rows. Those of discarded batches are included.
    pub files: Vec<NumberedFile>,
    /// The rows that are or once were current.
    pub versions: BooleanBuffer,
    /// The rows that each batch removed, by its number.
    removed: Vec<(u64, RowSet)>,
    /// For each batch, the time of its rows that have no time of their own.
    times: Vec<i64>,
}

impl StreamRows {
    pub fn of(log: &ManifestLog) -> StreamRows {
        let (mut files, mut versions) = (Vec::new(), BooleanBufferBuilder::new(0));
        let (mut removed, mut times) = (Vec::new(), Vec::<i64>::new());
        for manifest in log.manifests().iter().filter(|manifest| !manifest.discards) {
            let (batch, visible) =
                (manifest.batch, log.batch(manifest.batch).filter(|_| !log.is_discarded(manifest.batch)));
            for landed in manifest.files.iter() {
                // `elt reload` may have replaced some or all of a file's rows.
                let seen = visible.and_then(|visible| visible.files.iter().find(|own| own.path == landed.path));
                let rows = versions.len()..versions.len() + landed.rows.unwrap_or(0) as usize;
                versions.append_n(rows.len(), seen.is_some());
                let replaced = seen.iter().flat_map(|seen| &seen.repeats).flat_map(|&(start, end)| start..end);
                let replaced = replaced.map(|row| rows.start + row as usize).take_while(|row| rows.contains(row));
                replaced.for_each(|row| versions.set_bit(row, false));
                let replaced_by = seen.map_or(Some(0), |seen| seen.replaced_by);
                // The masks leave out the skipped records, so a reader must not skip them again.
                let landed = LandedFile { replaced_by, repeats: Vec::new(), ..landed.clone() };
                files.push(NumberedFile { batch, landed, rows });
            }
            if let Some(BatchChanges { hidden, removed: own, .. }) = &manifest.changes {
                hidden.mark(&mut versions, false);
                removed.push((batch, own.clone()));
            }
            let capture = manifest.changes.as_ref().and_then(|changes| changes.capture.as_ref());
            let time = capture.map_or(manifest.loaded_at.timestamp_micros(), |capture| capture.time);
            times.push(times.last().map_or(time, |last| time.max(last + 1)));
        }
        StreamRows { files, versions: versions.finish(), removed, times }
    }

    /// The rows that were current just after this batch.
    pub fn current_after(&self, batch: u64) -> BooleanBuffer {
        let (all, landed) = (self.versions.len(), self.first_row_of(batch.saturating_add(1)));
        let mut current = BooleanBufferBuilder::new(all);
        current.append_buffer(&self.versions.slice(0, landed));
        current.append_n(all - landed, false);
        for (_, rows) in self.removed.iter().take_while(|(own, _)| *own <= batch) {
            rows.mark(&mut current, false);
        }
        current.finish()
    }

    pub fn files_of(&self, batch: u64) -> &[NumberedFile] {
        let index = |batch| self.files.partition_point(|file| file.batch < batch);
        &self.files[index(batch)..index(batch + 1)]
    }

    /// The number of rows in all earlier batches.
    pub fn first_row_of(&self, batch: u64) -> usize {
        let first = self.files.get(self.files.partition_point(|file| file.batch < batch));
        first.map_or(self.versions.len(), |file| file.rows.start)
    }

    /// In microseconds. Each batch is later than the one before, whatever the clocks have done.
    pub fn time_of(&self, batch: u64) -> i64 {
        batch.checked_sub(1).and_then(|index| self.times.get(index as usize)).copied().unwrap_or(0)
    }
}
