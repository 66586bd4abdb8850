//! Divides a block into rows of fields, and malformed records.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::ArrayRef;
use elt_plan::{InvalidValues, TextReader, ValueSpan};

use super::error::CsvError;
use super::grid::FieldGrid;
use super::layout::CsvLayout;
use super::records::{CsvRecords, QuoteError};
use crate::connect::format::encoding::count_lines;
use crate::connect::format::error::ReadError;
use crate::connect::format::reject::{RecordError, RejectReason};

pub(super) struct SplitBlock<'a> {
    pub(super) fields: BlockFields<'a>,
    /// The byte range of each record that has the right number of fields.
    pub(super) rows: Vec<Range<usize>>,
    /// The other records, by their offsets.
    pub(super) bad: BTreeMap<usize, BadRecord>,
    pub(super) empty_rows: u64,
}

/// A reject whose line has not been counted yet.
pub(super) struct BadRecord {
    pub(super) bytes: Range<usize>,
    pub(super) reason: RejectReason,
}

pub(super) enum BlockFields<'a> {
    /// `spans` is room for one column.
    Grid {
        grid: FieldGrid<'a>,
        spans: Vec<ValueSpan>,
    },
    Records {
        records: CsvRecords<'a>,
        width: usize,
    },
}

impl<'a> SplitBlock<'a> {
    /// `line` is the line on which the text starts.
    pub(super) fn of(text: &'a str, line: u64, layout: &'a CsvLayout) -> Result<SplitBlock<'a>, ReadError> {
        let (width, mut rows, mut bad) = (layout.width.fields, Vec::new(), BTreeMap::new());
        if let Some(grid) = FieldGrid::of(text, &layout.syntax, width).filter(|grid| layout.width.accepts_all(grid)) {
            rows.extend((0..grid.rows()).map(|row| grid.row(row)));
            return Ok(SplitBlock { fields: BlockFields::Grid { grid, spans: Vec::new() }, rows, bad, empty_rows: 0 });
        }
        let mut records = CsvRecords::new(text, &layout.syntax);
        records.fields.reserve(text.len() / 6);
        while let Some(record) = records.next() {
            let error = match record.quote_error {
                None if layout.width.accepts(&mut records, &record.fields) => {
                    rows.push(record.bytes);
                    continue;
                }
                Some(QuoteError::UnclosedQuote(at)) => {
                    return Err(ReadError::new(line + count_lines(&text.as_bytes()[..at]), CsvError::UnclosedQuote));
                }
                Some(QuoteError::TextAfterQuote) => RecordError::TextAfterQuote,
                None => layout.width.mismatch(record.fields.len()),
            };
            records.fields.truncate(record.fields.start);
            bad.insert(record.bytes.start, BadRecord { bytes: record.bytes, reason: RejectReason::Record(error) });
        }
        Ok(SplitBlock { empty_rows: records.empty_rows, fields: BlockFields::Records { records, width }, rows, bad })
    }
}

impl BlockFields<'_> {
    pub(super) fn text(&self, row: usize, field: usize) -> &str {
        match self {
            BlockFields::Grid { grid, .. } => grid.field(row, field),
            BlockFields::Records { records, width } => records.field(row * width + field),
        }
    }

    /// Converts one field of all the `rows`.
    pub(super) fn read(&mut self, reader: &TextReader, field: usize, rows: usize) -> (ArrayRef, InvalidValues) {
        match self {
            BlockFields::Grid { grid, spans } => {
                grid.column(field, spans);
                reader.read_spans(grid.text, spans)
            }
            BlockFields::Records { records, width } => {
                reader.read((0..rows).map(|row| Some(records.field(row * *width + field))))
            }
        }
    }
}
