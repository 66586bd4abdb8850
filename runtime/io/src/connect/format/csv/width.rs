//! Decides how many fields a row must have. Some writers end every row, or only the header, with a delimiter.
//!
//! This is decided once for a file, because one row does not show it: `1,a,b,` may end with an extra delimiter, or may
//! be a shifted row whose last value is empty.

use std::collections::BTreeMap;
use std::ops::Range;

use super::grid::FieldGrid;
use super::records::{CsvRecords, CsvSyntax};
use crate::connect::format::reject::RecordError;

/// How many rows are used to decide the width.
const SAMPLE_ROWS: usize = 100;

#[derive(Clone, Copy, Debug)]
pub(super) struct RowWidth {
    /// The number of fields in a row.
    pub(super) fields: usize,
    /// How many of those fields may have a value. The rest are the empty fields after a trailing delimiter.
    values: usize,
}

struct SampledRow {
    fields: usize,
    /// The number of fields up to the last one that is not blank.
    filled: usize,
    /// Whether an unquoted text seems to contain the delimiter, as `Smith, John` does.
    has_split_text: bool,
}

impl RowWidth {
    pub(super) fn exactly(fields: usize) -> RowWidth {
        RowWidth { fields, values: fields }
    }

    /// `text` starts with the first row after the header.
    pub(super) fn under_header(header: &[String], text: &str, syntax: &CsvSyntax) -> RowWidth {
        let (rows, names) = (sample(text, syntax), filled_fields(header));
        let mut counts = BTreeMap::new();
        // Count only rows that differ from the header by blank fields at the end.
        for row in rows.iter().filter(|row| row.fields >= names && row.filled <= header.len()) {
            *counts.entry(row.fields).or_insert(0_usize) += 1;
        }
        let as_header = counts.remove(&header.len()).unwrap_or(0);
        let Some((fields, count)) = counts.into_iter().rev().max_by_key(|&(_, count)| count) else {
            return RowWidth::exactly(header.len());
        };
        // Counts the rows of a given width that clearly do not end with a delimiter.
        let unterminated = |fields| rows.iter().filter(|row| row.fields == fields && row.filled == fields).count();
        let is_usual = match fields < header.len() {
            true => count > as_header || count == as_header && unterminated(fields) > 0,
            false => {
                // If each wider row has a split text such as `Smith, John`, that explains the extra field better than a
                // trailing delimiter does.
                let is_spaced = header.iter().skip(1).any(|name| name.starts_with(' '));
                let is_shown = is_spaced || rows.iter().any(|row| row.fields == fields && !row.has_split_text);
                is_shown && count * 2 > rows.len() && unterminated(header.len()) * 10 < rows.len()
            }
        };
        if is_usual { RowWidth { fields, values: fields.min(header.len()) } } else { RowWidth::exactly(header.len()) }
    }

    /// Whether the last field is blank in all the first rows of `text`.
    pub(super) fn ends_blank(self, text: &str, syntax: &CsvSyntax) -> bool {
        sample(text, syntax).iter().all(|row| row.fields != self.fields || row.filled < self.fields)
    }

    /// Whether the record that was just read is a valid row. If so, it is padded to exactly `self.fields` fields.
    #[inline(always)]
    pub(super) fn accepts(self, records: &mut CsvRecords, fields: &Range<usize>) -> bool {
        if self.values == self.fields {
            fields.len() == self.fields
        } else {
            self.accepts_with_trailing_delimiter(records, fields)
        }
    }

    /// Whether no row has a value after a trailing delimiter.
    pub(super) fn accepts_all(self, grid: &FieldGrid) -> bool {
        (self.values..self.fields).all(|field| (0..grid.rows()).all(|row| grid.field(row, field).trim().is_empty()))
    }

    fn accepts_with_trailing_delimiter(self, records: &mut CsvRecords, fields: &Range<usize>) -> bool {
        let is_blank = |index| records.field(index).trim_start().is_empty();
        if fields.len() == self.fields {
            return (fields.start + self.values..fields.end).all(is_blank);
        }
        // A row may omit the trailing delimiter. But a short row that ends with a delimiter is missing a value.
        let is_whole = fields.len() == self.values && !is_blank(fields.end - 1);
        if is_whole {
            records.fields.resize(fields.start + self.fields, (0, 0));
        }
        is_whole
    }

    /// Why a row with `found` fields was not accepted.
    pub(super) fn mismatch(self, found: usize) -> RecordError {
        let expected = self.fields;
        if found == expected {
            RecordError::ExtraValue { expected: self.values }
        } else if self.values == expected {
            RecordError::FieldCount { found, expected }
        } else {
            RecordError::FieldCountWithTrailingDelimiter { found, expected }
        }
    }
}

/// The number of fields up to the last one that is not blank.
pub(super) fn filled_fields(fields: &[impl AsRef<str>]) -> usize {
    fields.iter().rposition(|field| !field.as_ref().trim_start().is_empty()).map_or(0, |last| last + 1)
}

fn sample(text: &str, syntax: &CsvSyntax) -> Vec<SampledRow> {
    let (mut records, mut rows) = (CsvRecords::new(text, syntax), Vec::new());
    for _ in 0..SAMPLE_ROWS {
        let Some(record) = records.next() else { break };
        if record.quote_error.is_none() {
            let fields = Vec::from_iter(records.texts(&record));
            let has_split_text = has_split_text(&fields, &text[record.bytes.clone()], syntax);
            rows.push(SampledRow { fields: fields.len(), filled: filled_fields(&fields), has_split_text });
        }
    }
    rows
}

/// Whether some delimiter is followed by one space and a word, as in a sentence. This does not count if the row has a
/// space after every delimiter.
fn has_split_text(fields: &[&str], row: &str, syntax: &CsvSyntax) -> bool {
    let later = || fields.iter().skip(1).filter(|field| !field.trim_start().is_empty());
    let goes_on = |field: &&str| {
        field.strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_alphabetic))
            // A space inside quotes is intended, so the field must directly follow the delimiter.
            && row.contains(&format!("{}{field}", String::from_utf8_lossy(&syntax.delimiter)))
    };
    later().any(goes_on) && !later().all(|field| field.starts_with(' '))
}
