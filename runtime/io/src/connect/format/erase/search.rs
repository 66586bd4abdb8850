//! Finds a file's records that hold an erased value, including those that are rejects.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, not};
use elt_plan::{FileKind, FormatOptions};

use super::eraser::{RawContent, RecordEraser, mentions, read_chunks, records};
use super::error::EraseError;
use super::text_io::{TextInput, is_text};
use crate::base::{Error, Result};
use crate::connect::format::csv::FieldFinder;
use crate::connect::format::interface::Format;
use crate::connect::format::reject::Reject;
use crate::lake::raw::ErasedValues;

#[derive(Default)]
pub struct FoundRecords {
    /// By the record's index in the file. For a file that cannot be read, each line counts as a record.
    pub(super) records: BTreeMap<u64, RecordLines>,
    /// The number of all records, and of those that are rejects.
    pub(super) total: u64,
    rejected: u64,
    /// The reader that could read the file.
    pub(super) format: Option<Arc<dyn Format>>,
    /// Whether the file could not be read with all the declared columns, so that its records gave no rows.
    pub is_unreadable: bool,
    /// For an archive, the records of each of the stream's entries, by the entry's index.
    pub(super) entries: BTreeMap<usize, FoundRecords>,
}

#[derive(Clone, Copy)]
pub(super) struct RecordLines {
    pub(super) first: u64,
    /// The line on which the next record starts.
    pub(super) next: u64,
}

impl FoundRecords {
    pub fn count(&self) -> u64 {
        self.records.len() as u64 + self.entries.values().map(FoundRecords::count).sum::<u64>()
    }
}

/// Receives rows of the declared columns, with a flag on each that holds an erased value.
type RowObserver<'a> = &'a mut dyn FnMut(&RecordBatch, &BooleanArray) -> Result<()>;

type RejectTest<'a> = &'a dyn Fn(&Reject) -> bool;

impl RecordEraser {
    pub fn search(&self, file: RawContent, observe: RowObserver) -> Result<FoundRecords> {
        if self.member.is_none() {
            return self.search_file(file, observe);
        }
        let mut all = FoundRecords::default();
        self.each_entry(file, &mut |index, entry| {
            let own = self.search_file(entry, &mut *observe)?;
            all.is_unreadable |= own.is_unreadable && own.count() > 0;
            all.entries.insert(index, own);
            Ok(())
        })?;
        Ok(all)
    }

    pub(super) fn search_file(&self, file: RawContent, observe: RowObserver) -> Result<FoundRecords> {
        let all = Vec::from_iter(self.erased.iter().zip(self.indices.iter().copied()));
        let whole = match search_with(self.whole_format(), file, &all, &|_| false, observe)? {
            Ok(found) if found.rejected == 0 => return Ok(found),
            whole => whole,
        };
        let finder = match &self.options {
            FormatOptions::Csv(options) => FieldFinder::open(file.name, (file.open)()?, options, &self.columns).ok(),
            _ => None,
        };
        let is_in = |values: &ErasedValues, index: usize, reject: &Reject| {
            let field = finder.as_ref().and_then(|finder| finder.field(index, &reject.record));
            field.is_some_and(|field| values.contains(field.trim())) || mentions(values, &reject.record)
        };
        let (mut found, cause) = match whole {
            Ok(found) => (Some(found), None),
            Err(cause) => (None, Some(cause)),
        };
        // A record that another column rejects has no row, so each erased column is read again on its own.
        for &(values, index) in &all {
            let ((format, place), test) = (self.format_for(index), |reject: &Reject| is_in(values, index, reject));
            let own = search_with(format, file, &[(values, place)], &test, &mut |_, _| Ok(()))?.ok();
            let own = match own.filter(|own| found.as_ref().is_none_or(|found| found.total == own.total)) {
                Some(own) => own,
                None => match &cause {
                    Some(cause) => return self.search_lines(file, cause),
                    None => search_with(self.whole_format(), file, &all, &test, &mut |_, _| Ok(()))??,
                },
            };
            match &mut found {
                Some(found) => found.records.extend(own.records),
                None => found = Some(own),
            }
        }
        match (found.unwrap_or_default(), cause) {
            // The value may be under another name.
            (found, Some(cause)) if found.records.is_empty() && is_text(&self.options) => {
                self.search_lines(file, &cause)
            }
            (found, cause) => Ok(FoundRecords { is_unreadable: cause.is_some(), ..found }),
        }
    }

    /// Passes the rows without an erased value to `take`, as far as the file can be read.
    pub fn other_rows(&self, file: RawContent, take: &mut dyn FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        let all = Vec::from_iter(self.erased.iter().zip(self.indices.iter().copied()));
        let mut others =
            |rows: &RecordBatch, is_erased: &BooleanArray| take(&filter_record_batch(rows, &not(is_erased)?)?);
        let mut read =
            |file: RawContent| search_with(self.whole_format(), file, &all, &|_| false, &mut others).map(drop);
        if self.member.is_some() { self.each_entry(file, &mut |_, entry| read(entry)) } else { read(file) }
    }

    /// Passes each reject to `take` with its record's index in the file, as far as the file can be read.
    pub fn rejects(&self, file: RawContent, take: &mut dyn FnMut(u64, &Reject)) -> Result<()> {
        let mut read = |file: RawContent| -> Result<()> {
            let mut first = 0_usize;
            let read = read_chunks(&*self.whole_format(), file, &mut |chunk| {
                for reject in &chunk.rejects {
                    take((first + reject.position) as u64, reject);
                }
                first += chunk.rows.num_rows() + chunk.rejects.len();
                Ok(())
            });
            read.map(drop)
        };
        if self.member.is_some() { self.each_entry(file, &mut |_, entry| read(entry)) } else { read(file) }
    }

    /// For a file that cannot be read. Only if each line is a record, and the value is distinctive, can it be erased.
    fn search_lines(&self, file: RawContent, cause: &Error) -> Result<FoundRecords> {
        let unreadable =
            || Error::from(EraseError::Unreadable { file: file.name.to_owned(), cause: cause.summary().to_owned() });
        if !is_text(&self.options) {
            return Err(unreadable());
        }
        let has_lines = !matches!(self.kind(), Some(FileKind::Json | FileKind::Xml));
        let (mut input, mut found) =
            (TextInput::open(file, &self.options).map_err(|_| unreadable())?, FoundRecords::default());
        while let Some(line) = input.line().map_err(|_| unreadable())? {
            let line = String::from_utf8_lossy(&line);
            found.total += 1;
            for values in self.erased.iter().filter(|values| !values.among_fields(&line).is_empty()) {
                if !has_lines || !mentions(values, &line) {
                    return Err(unreadable());
                }
                found.records.insert(found.total - 1, RecordLines { first: found.total, next: found.total + 1 });
            }
        }
        Ok(FoundRecords { is_unreadable: true, ..found })
    }
}

/// `columns` pairs erased values with their column's index in the format's rows. The inner error is as for `read_chunks`.
pub(super) fn search_with(
    format: Arc<dyn Format>,
    file: RawContent,
    columns: &[(&ErasedValues, usize)],
    is_erased: RejectTest,
    observe: RowObserver,
) -> Result<Result<FoundRecords>> {
    let (mut found, mut follows_match) = (FoundRecords::default(), false);
    let read = read_chunks(&*format, file, &mut |chunk| {
        let mut matches = BooleanBuffer::new_unset(chunk.rows.num_rows());
        for (values, index) in columns {
            matches = &matches | &values.matches(chunk.rows.column(*index))?;
        }
        for record in records(chunk) {
            let (line, is_match) = match record {
                Ok(row) => (chunk.lines[row].cast_unsigned(), matches.value(row)),
                Err(reject) => (reject.line, is_erased(reject)),
            };
            if follows_match && let Some(mut last) = found.records.last_entry() {
                last.get_mut().next = line;
            }
            if is_match {
                found.records.insert(found.total, RecordLines { first: line, next: u64::MAX });
            }
            (found.total, follows_match) = (found.total + 1, is_match);
        }
        found.rejected += chunk.rejects.len() as u64;
        observe(&chunk.rows, &BooleanArray::from(matches))
    })?;
    Ok(read.map(|()| FoundRecords { format: Some(format), ..found }))
}
