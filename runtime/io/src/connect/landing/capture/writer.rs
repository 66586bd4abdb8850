//! Writes one table's changes to a batch, and ends the rows that they replace or delete.
//!
//! Changes are handled in segments of bounded size. Within a segment, a map has each key's latest version. The version
//! before the segment is found when the segment ends, by one search of the landed files for all such keys.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::BooleanBufferBuilder;
use elt_plan::{Column, Type};
use futures::TryStreamExt;

use super::key::TableKey;
use super::rows::{ChangedRows, Operation};
use crate::base::{Cancellation, Error};
use crate::connect::database::change_log::{LoggedRow, RowChange};
use crate::connect::database::{Cell, QueryColumn};
use crate::connect::landing::keyed::{BatchDraft, HashedKey, KeyMap, RowHasher};
use crate::lake::current::Removal;

/// What a key takes in the maps, with room for them to grow.
const BYTES_PER_KEY: usize = 112;
/// The writer of a file holds about this much before it writes a row group.
const MAX_BUFFERED_BYTES: usize = 32 << 20;

pub(super) enum WriteError {
    /// The changes do not fit the landed rows, so the table must be copied again. It has the reason.
    NeedsCopy(String),
    Failed(Error),
}

impl From<Error> for WriteError {
    fn from(error: Error) -> WriteError {
        WriteError::Failed(error)
    }
}

fn mismatch() -> WriteError {
    WriteError::NeedsCopy("a change in the log did not fit the rows that had landed".to_owned())
}

#[derive(Clone, Copy)]
enum Version {
    Written {
        row: usize,
        time: i64,
    },
    /// An index into `held`.
    Held(usize),
    Deleted,
}

/// The first change of a key in this segment, if that needs a search.
struct Search {
    time: i64,
    /// False for an insert, which must find nothing.
    must_exist: bool,
    /// The row that the change wrote. If that has an erased value, the key's earlier version has not landed either.
    row: usize,
}

/// An updated row that lacks long values which did not change. It waits until they are read from an earlier version.
struct HeldRow {
    cells: Vec<Option<Cell<'static>>>,
    earlier: Earlier,
    time: i64,
    ended: Option<i64>,
}

#[derive(Clone, Copy)]
enum Earlier {
    Row(usize),
    /// The row that the search for this key will find.
    Key(u128),
}

#[derive(Clone, Copy, Default)]
pub(super) struct ChangeCounts {
    pub(super) inserted: u64,
    pub(super) updated: u64,
    pub(super) deleted: u64,
}

pub(super) struct ChangeWriter {
    pub(super) draft: BatchDraft,
    pub(super) counts: ChangeCounts,
    cancel: Cancellation,
    key: TableKey,
    hasher: RowHasher,
    columns: Vec<QueryColumn>,
    /// The indices of the key's columns. `None` if the log's rows lack one.
    key_indices: Option<Vec<usize>>,
    rows: ChangedRows,
    /// The time of the open transaction, and the rows that it has written.
    transaction: (i64, Vec<Range<usize>>),
    /// The same, as they were when the segment started.
    unfinished: (i64, Vec<Range<usize>>),
    first_row: usize,
    latest: KeyMap<Version>,
    searches: KeyMap<Search>,
    numbers: Vec<Option<i64>>,
    held: Vec<HeldRow>,
    held_bytes: usize,
    written_bytes: usize,
}

impl ChangeWriter {
    pub(super) fn new(
        draft: BatchDraft,
        key: TableKey,
        columns: &[QueryColumn],
        cancel: &Cancellation,
    ) -> Result<Self, Error> {
        let (counts, hasher, transaction, unfinished, latest, searches, numbers, held) = Default::default();
        Ok(ChangeWriter {
            first_row: draft.next_row(),
            draft,
            counts,
            cancel: cancel.clone(),
            key_indices: key_indices(&key, columns),
            key,
            hasher,
            columns: columns.to_vec(),
            rows: ChangedRows::new(columns)?,
            transaction,
            unfinished,
            latest,
            searches,
            numbers,
            held,
            held_bytes: 0,
            written_bytes: 0,
        })
    }

    /// About how many bytes `end_segment` would free.
    pub(super) fn memory(&self) -> usize {
        (self.latest.len() + self.searches.len() / 2) * BYTES_PER_KEY
            + self.held_bytes
            + self.written_bytes.min(MAX_BUFFERED_BYTES)
    }

    pub(super) fn set_columns(&mut self, columns: &[QueryColumn]) -> Result<(), WriteError> {
        if self.columns != columns {
            self.end_segment()?;
            (self.columns, self.key_indices, self.rows) =
                (columns.to_vec(), key_indices(&self.key, columns), ChangedRows::new(columns)?);
        }
        Ok(())
    }

    /// `time` must be later for each new transaction.
    pub(super) fn write(&mut self, change: RowChange, time: i64) -> Result<(), WriteError> {
        if self.transaction.0 != time {
            self.transaction.0 = time;
            self.transaction.1.clear();
        }
        match change {
            RowChange::Insert(new) if new.iter().any(Option::is_none) => return Err(mismatch()),
            RowChange::Insert(new) => {
                let key = self.key_of(new, None)?;
                self.expect_absent(key)?;
                let row = self.push(new, Operation::Insert, time)?;
                self.latest.insert(key.hash, Version::Written { row, time });
                self.counts.inserted += 1;
            }
            RowChange::Update { old, new } => {
                self.update(old, new)?;
                self.counts.updated += 1;
            }
            RowChange::Delete(old) => {
                let key = self.key_of(old, None)?;
                self.end_version(key)?;
                let row = self.push(old, Operation::Delete, time)?;
                self.draft.hide(row);
                self.counts.deleted += 1;
            }
            RowChange::Truncate => {
                let row = self.push(&[], Operation::Truncate, time)?;
                self.draft.hide(row);
                self.end_segment()?;
                for row in self.draft.current_before(self.first_row).rows.set_indices() {
                    self.end_earlier_row(row, time)?;
                    self.counts.deleted += 1;
                }
            }
            RowChange::Unknown(reason) => return Err(WriteError::NeedsCopy(reason)),
        }
        Ok(())
    }

    fn update(&mut self, old: Option<&LoggedRow>, new: &LoggedRow) -> Result<(), WriteError> {
        let (key, time) = (self.key_of(new, old)?, self.transaction.0);
        let old_key = if let Some(old) = old { self.key_of(old, None)? } else { key };
        let previous = self.end_version(old_key)?;
        if old_key.hash != key.hash {
            self.expect_absent(key)?;
        }
        let version = if new.iter().all(Option::is_some) {
            Version::Written { row: self.push(new, Operation::Update, time)?, time }
        } else {
            let (earlier, known) = match previous {
                Some(Version::Held(index)) => (self.held[index].earlier, Some(&self.held[index].cells[..])),
                Some(Version::Written { row, .. }) => (Earlier::Row(row), None),
                _ => (Earlier::Key(old_key.hash), None),
            };
            let cell = |index: usize| {
                let mut versions =
                    [Some(new), old].into_iter().flatten().map(|row| row.get(index)?.as_ref().map(Cell::to_owned_cell));
                versions.find_map(|cell| cell).or_else(|| known?.get(index)?.clone())
            };
            let cells = Vec::from_iter((0..new.len()).map(cell));
            self.held_bytes += cells.iter().flatten().map(Cell::size).sum::<usize>() + size_of_val(&cells[..]);
            self.held.push(HeldRow { cells, earlier, time, ended: None });
            Version::Held(self.held.len() - 1)
        };
        self.latest.insert(key.hash, version);
        Ok(())
    }

    /// A value that `row` lacks is taken from `other`.
    fn key_of(&mut self, row: &LoggedRow, other: Option<&LoggedRow>) -> Result<HashedKey, WriteError> {
        let mut number = None;
        for (place, &index) in self.key_indices.as_ref().ok_or_else(mismatch)?.iter().enumerate() {
            let own = row.get(index).and_then(Option::as_ref);
            match own.or_else(|| other?.get(index)?.as_ref()) {
                None | Some(Cell::Null) => return Err(mismatch()),
                Some(cell) => self.hasher.add(cell),
            }
            if let (0, Some(Cell::Integer(first))) = (place, own) {
                number = Some(*first);
            }
        }
        Ok(HashedKey { hash: self.hasher.finish(), number })
    }

    fn search_for(&mut self, key: HashedKey, must_exist: bool) {
        self.searches.insert(key.hash, Search { time: self.transaction.0, must_exist, row: self.draft.next_row() });
        self.numbers.push(key.number);
    }

    fn expect_absent(&mut self, key: HashedKey) -> Result<(), WriteError> {
        match self.latest.get(&key.hash) {
            None if !self.key.is_enforced => self.search_for(key, false),
            None | Some(Version::Deleted) => {}
            Some(_) => return Err(mismatch()),
        }
        Ok(())
    }

    /// Ends the key's current version, and returns it if this segment has it.
    fn end_version(&mut self, key: HashedKey) -> Result<Option<Version>, WriteError> {
        let (previous, now) = (self.latest.insert(key.hash, Version::Deleted), self.transaction.0);
        match previous {
            None => self.search_for(key, true),
            Some(Version::Written { row, time }) => self.end_row(row, time == now, now),
            Some(Version::Held(index)) => self.held[index].ended = Some(now),
            Some(Version::Deleted) => return Err(mismatch()),
        }
        Ok(previous)
    }

    /// No other transaction has seen a version that its own transaction replaced.
    fn end_row(&mut self, row: usize, is_own: bool, time: i64) {
        if is_own { self.draft.hide(row) } else { self.draft.remove(Removal { row, batch: self.draft.batch, time }) }
    }

    /// For a row from before this segment.
    fn end_earlier_row(&mut self, row: usize, time: i64) -> Result<(), Error> {
        let (unfinished, rows) = &self.unfinished;
        let range = rows.get(rows.partition_point(|range| range.end <= row));
        self.end_row(row, *unfinished == time && range.is_some_and(|range| range.contains(&row)), time);
        if self.draft.has_many_removals() { self.cancel.block_on(self.draft.write_removals()) } else { Ok(()) }
    }

    /// Returns the row's number.
    fn push(&mut self, cells: &LoggedRow, operation: Operation, time: i64) -> Result<usize, Error> {
        let row = self.draft.next_row();
        self.draft.add_rows(1);
        self.written_bytes += self.rows.push(cells, operation, time);
        match self.transaction.1.last_mut() {
            _ if time != self.transaction.0 => {}
            Some(last) if last.end == row => last.end += 1,
            _ => self.transaction.1.push(row..row + 1),
        }
        if self.rows.builder.is_full() {
            self.cancel.block_on(self.draft.write(self.rows.builder.finish()?))?;
        }
        Ok(row)
    }

    fn close_file(&mut self) -> Result<(), Error> {
        if !self.rows.builder.is_empty() {
            self.cancel.block_on(self.draft.write(self.rows.builder.finish()?))?;
        }
        self.cancel.block_on(self.draft.close_file())
    }

    /// Afterwards, all changes so far are in complete files.
    pub(super) fn end_segment(&mut self) -> Result<(), WriteError> {
        self.close_file()?;
        self.latest = KeyMap::default();
        let (searches, numbers) = (std::mem::take(&mut self.searches), std::mem::take(&mut self.numbers));
        let key = Vec::from_iter(self.key.names.iter().map(|name| Column::new(name, Type::Binary, true)));
        let earlier = self.draft.current_before(self.first_row);
        let found = self.cancel.block_on(earlier.find(
            (&key, &mut self.hasher),
            &searches,
            numbers.into_iter().collect(),
            true,
        ))?;
        let is_needed = |search: &Search| search.must_exist && !self.draft.is_erased(search.row);
        let needed = searches.values().filter(|search| is_needed(search)).count();
        if found.iter().filter(|(hash, _)| is_needed(&searches[hash])).count() != needed
            || found.iter().any(|(hash, _)| !searches[hash].must_exist)
        {
            return Err(mismatch());
        }
        for (hash, row) in &found {
            self.end_earlier_row(*row, searches[hash].time)?;
        }
        if !self.held.is_empty() {
            self.complete_held_rows(&found.into_iter().collect())?;
            self.close_file()?;
        }
        (self.first_row, self.unfinished) = (self.draft.next_row(), self.transaction.clone());
        (self.held_bytes, self.written_bytes) = (0, 0);
        Ok(())
    }

    /// Reads each earlier version once, in the order of the files, so that few long values are in memory at a time.
    fn complete_held_rows(&mut self, found: &KeyMap<usize>) -> Result<(), WriteError> {
        let (mut waiting, mut rows) = (HashMap::<usize, Vec<HeldRow>>::new(), BooleanBufferBuilder::new(0));
        rows.append_n(self.draft.next_row(), false);
        for held in std::mem::take(&mut self.held) {
            let row = match held.earlier {
                Earlier::Row(row) if self.draft.is_erased(row) => return Err(mismatch()),
                Earlier::Row(row) => row,
                Earlier::Key(hash) => *found.get(&hash).ok_or_else(mismatch)?,
            };
            rows.set_bit(row, true);
            waiting.entry(row).or_default().push(held);
        }
        let (earlier, cancel) = (self.draft.current_before(0).only(rows.finish()), self.cancel.clone());
        for (file, rows) in earlier.by_file() {
            let mut batches = earlier.read(file, cancel.block_on(earlier.open(file))?, None, &rows)?;
            let mut places = rows.set_indices();
            while let Some(stored) = cancel.block_on(batches.try_next())? {
                let columns = Vec::from_iter(self.columns.iter().map(|column| stored.column_by_name(&column.name)));
                for (index, place) in (0..stored.num_rows()).zip(&mut places) {
                    for HeldRow { cells, time, ended, .. } in
                        waiting.remove(&(file.rows.start + place)).into_iter().flatten()
                    {
                        let filled = cells
                            .into_iter()
                            .zip(&columns)
                            .map(|(cell, column)| cell.or_else(|| Some(Cell::at((*column)?, index))));
                        let cells = Vec::from_iter(filled);
                        if cells.iter().any(Option::is_none) {
                            return Err(mismatch());
                        }
                        let row = self.push(&cells, Operation::Update, time)?;
                        ended.into_iter().for_each(|ended| self.end_row(row, ended == time, ended));
                    }
                }
            }
        }
        Ok(())
    }
}

fn key_indices(key: &TableKey, columns: &[QueryColumn]) -> Option<Vec<usize>> {
    key.names.iter().map(|name| columns.iter().position(|column| column.name == *name)).collect()
}
