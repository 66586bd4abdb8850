//! Copies a table into a batch. If the stream has rows already, the batch has only the difference.

use arrow::array::RecordBatch;
use futures::TryStreamExt;

use super::rows::as_copied;
use crate::base::{Cancellation, Context, Result, TemporaryFolder};
use crate::connect::database::change_log::{ChangeLog, CopyPoint, LoggedTable};
use crate::connect::landing::erased::without_erased;
use crate::connect::landing::keyed::{BatchDraft, HashedRows, unmatched_rows};
use crate::connect::landing::writer::DeliveryWriter;
use crate::connect::source::Delivery;
use crate::lake::raw::WatermarkRange;
use crate::storage::Folder;

pub(super) struct TableCopy<'a> {
    pub(super) table: &'a LoggedTable,
    /// Whether the landed rows have the table's columns. If not, every row differs.
    pub(super) has_same_columns: bool,
    /// The copy is dated no earlier than this, in microseconds.
    pub(super) earliest: i64,
    /// In bytes.
    pub(super) memory: usize,
    pub(super) cancel: &'a Cancellation,
}

pub(super) struct Copied {
    pub(super) point: CopyPoint,
    pub(super) read: u64,
    pub(super) added: u64,
    pub(super) removed: u64,
}

impl TableCopy<'_> {
    pub(super) fn write(&self, log: &mut dyn ChangeLog, draft: &mut BatchDraft) -> Result<Copied> {
        let (landed, first_row, cancel) = (draft.current_before(draft.next_row()), draft.next_row(), self.cancel);
        let eraser = draft.eraser.clone();
        let mut add = |rows: RecordBatch| {
            let rows = without_erased(eraser.as_ref(), rows)?;
            draft.add_rows(rows.num_rows());
            cancel.block_on(draft.write(as_copied(&rows)?))
        };
        let (mut point, read, removed);
        if self.has_same_columns && landed.rows.count_set_bits() > 0 {
            let temporary = TemporaryFolder::new().context("cannot make a temporary folder")?;
            let mut writer = DeliveryWriter::new(Folder::temporary(&temporary)?, None, 0);
            writer.has_checksums = true;
            point = log.copy(self.table, &mut |rows| {
                let rows = without_erased(eraser.as_ref(), rows)?;
                cancel.block_on(writer.add(Delivery::Rows(rows), WatermarkRange::default()))
            })?;
            cancel.block_on(writer.close())?;
            let copy = landed.beside(&writer.written.folder, &writer.written.files);
            let sides = [&landed, &copy].map(|rows| HashedRows { rows: rows.clone(), key: None });
            let [old, new] = cancel.block_on(unmatched_rows(sides.each_ref(), self.memory))?;
            let new = copy.only(new);
            for (file, rows) in new.by_file() {
                let mut batches = new.read(file, cancel.block_on(new.open(file))?, None, &rows)?;
                while let Some(rows) = cancel.block_on(batches.try_next())? {
                    add(rows)?;
                }
            }
            (read, removed) = (Some(writer.written.rows()), old);
        } else {
            (point, read, removed) = (log.copy(self.table, &mut add)?, None, landed.rows);
        }
        point.time = point.time.max(self.earliest);
        cancel.block_on(draft.remove_all(&removed, point.time))?;
        let added = (draft.next_row() - first_row) as u64;
        Ok(Copied { point, read: read.unwrap_or(added), added, removed: removed.count_set_bits() as u64 })
    }
}
