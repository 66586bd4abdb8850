//! A batch of a stream of current rows, while it is written.

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use chrono::DateTime;

use super::search::LandedRows;
use crate::base::{Cancellation, Result};
use crate::connect::format::RecordEraser;
use crate::connect::landing::writer::DeliveryWriter;
use crate::connect::source::Delivery;
use crate::lake::current::{NumberedFile, Removal, RemovalWriter, StreamRows};
use crate::lake::raw::{BatchChanges, Manifest, ManifestLog, RowSet, WatermarkRange};

pub(crate) struct BatchDraft {
    pub(crate) batch: u64,
    stream: String,
    cancel: Cancellation,
    /// The run's time, in microseconds.
    now: i64,
    /// The stream's files, followed by the draft's own that are complete.
    files: Vec<NumberedFile>,
    earlier_files: usize,
    /// These three have one bit for each row of the stream and of the draft.
    current: BooleanBufferBuilder,
    removed: BooleanBufferBuilder,
    hidden: BooleanBufferBuilder,
    pub(crate) writer: DeliveryWriter,
    removals: RemovalWriter,
    pub(crate) eraser: Option<RecordEraser>,
    /// One bit for each row that has been written, set if it had an erased value.
    erased: BooleanBufferBuilder,
}

impl BatchDraft {
    pub(crate) fn new(
        stream: &str,
        log: &ManifestLog,
        rows: &StreamRows,
        now: i64,
        cancel: &Cancellation,
    ) -> BatchDraft {
        let bits = |first: &BooleanBuffer| {
            let mut bits = BooleanBufferBuilder::new(first.len());
            bits.append_buffer(first);
            bits
        };
        let (none, mut writer) =
            (BooleanBuffer::new_unset(rows.versions.len()), DeliveryWriter::new(log.folder.clone(), None, now));
        writer.has_checksums = true;
        BatchDraft {
            batch: log.next_batch(),
            stream: stream.to_owned(),
            cancel: cancel.clone(),
            now,
            files: rows.files.clone(),
            earlier_files: rows.files.len(),
            current: bits(&rows.current_after(u64::MAX)),
            removed: bits(&none),
            hidden: bits(&none),
            writer,
            removals: RemovalWriter::new(log.folder.clone()),
            eraser: None,
            erased: bits(&none),
        }
    }

    pub(crate) fn next_row(&self) -> usize {
        self.current.len()
    }

    /// Numbers so many rows, which must then be passed to `write` in this order.
    pub(crate) fn add_rows(&mut self, count: usize) {
        self.current.append_n(count, true);
        self.removed.append_n(count, false);
        self.hidden.append_n(count, false);
    }

    pub(crate) async fn write(&mut self, mut rows: RecordBatch) -> Result<()> {
        // The rows have their numbers already, so an erased one stays as a hidden row of nulls.
        if let Some(eraser) = &self.eraser {
            let (first, erased) = (self.erased.len(), eraser.matches(&rows)?);
            self.erased.append_buffer(&erased);
            erased.set_indices().for_each(|row| self.hide(first + row));
            let erased = BooleanArray::from(erased);
            let columns = rows.columns().iter().map(|column| nullif(column, &erased)).collect::<Result<_, _>>()?;
            rows = RecordBatch::try_new(rows.schema(), columns)?;
        }
        self.writer.add(Delivery::Rows(rows), WatermarkRange::default()).await?;
        self.write_removals().await
    }

    /// Whether a row that this draft has written had an erased value.
    pub(crate) fn is_erased(&self, row: usize) -> bool {
        row < self.erased.len() && self.erased.get_bit(row)
    }

    /// Ends a row that was current.
    pub(crate) fn remove(&mut self, removal: Removal) {
        self.current.set_bit(removal.row, false);
        self.removed.set_bit(removal.row, true);
        self.removals.push(removal);
    }

    pub(crate) async fn remove_all(&mut self, rows: &BooleanBuffer, time: i64) -> Result<()> {
        for row in rows.set_indices() {
            self.remove(Removal { row, batch: self.batch, time });
            self.write_removals().await?;
        }
        Ok(())
    }

    /// Marks a row of the draft as one that was never current.
    pub(crate) fn hide(&mut self, row: usize) {
        self.current.set_bit(row, false);
        self.hidden.set_bit(row, true);
    }

    pub(crate) fn has_many_removals(&self) -> bool {
        self.removals.is_full()
    }

    /// Writes the removals so far, if there are many.
    pub(crate) async fn write_removals(&mut self) -> Result<()> {
        if self.removals.is_full() { self.removals.flush().await } else { Ok(()) }
    }

    /// Completes the open file, so that its rows can be read.
    pub(crate) async fn close_file(&mut self) -> Result<()> {
        self.writer.close().await?;
        for landed in &self.writer.written.files[self.files.len() - self.earlier_files..] {
            let first = self.files.last().map_or(0, |file| file.rows.end);
            let rows = first..first + landed.rows.unwrap_or(0) as usize;
            self.files.push(NumberedFile { batch: self.batch, landed: landed.clone(), rows });
        }
        Ok(())
    }

    /// The current rows among those before `end`, which must all be in complete files.
    pub(crate) fn current_before(&self, end: usize) -> LandedRows {
        let mut rows = BooleanBufferBuilder::new(self.current.len());
        rows.append_packed_range(0..end, self.current.as_slice());
        rows.append_n(self.current.len() - end, false);
        let (stream, folder) = (self.stream.clone(), self.writer.written.folder.clone());
        LandedRows { stream, folder, files: self.files.clone(), rows: rows.finish(), cancel: self.cancel.clone() }
    }

    /// Completes the files, and returns their manifest. It fills in the parts of `changes` that it knows.
    pub(crate) async fn manifest(&mut self, log: &ManifestLog, changes: BatchChanges) -> Result<Manifest> {
        self.close_file().await?;
        let [removed, hidden] = [&self.removed, &self.hidden].map(|bits| RowSet::of(&bits.finish_cloned()));
        let changes = BatchChanges { removed, hidden, removals: self.removals.close().await?, ..changes };
        let loaded_at = DateTime::from_timestamp_micros(self.now).unwrap_or_default();
        let mut manifest = log.draft(self.writer.written.files.clone(), loaded_at);
        manifest.changes = Some(changes);
        Ok(manifest)
    }

    /// Returns false, and removes the files, if another run has landed a batch first. It must not be cancelled.
    pub(crate) async fn commit(self, log: &mut ManifestLog, manifest: &Manifest) -> Result<bool> {
        if log.commit(manifest).await? {
            return Ok(true);
        }
        if let Some(removals) = manifest.changes.as_ref().and_then(|changes| changes.removals.as_ref()) {
            log.folder.file(&removals.path)?.discard().await;
        }
        self.writer.written.discard().await;
        Ok(false)
    }
}
