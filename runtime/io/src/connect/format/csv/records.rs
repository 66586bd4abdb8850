//! Splits text into records and fields.

use std::ops::Range;

use memchr::{memchr, memchr2};

use super::stops::Stops;
use crate::connect::format::encoding::{after_line_end, count_lines};

#[derive(Clone, Debug)]
pub(super) struct CsvSyntax {
    /// Never empty.
    pub(super) delimiter: Vec<u8>,
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
}

impl CsvSyntax {
    /// Finds the quote that closes a field whose text starts at `from`. Also returns whether that text has escapes.
    #[inline]
    pub(super) fn closing_quote(&self, bytes: &[u8], quote: u8, mut from: usize) -> Option<(usize, bool)> {
        let mut escaped = false;
        loop {
            let rest = bytes.get(from..)?;
            let found =
                from + self.escape.map_or_else(|| memchr(quote, rest), |escape| memchr2(quote, escape, rest))?;
            if bytes[found] == quote && bytes.get(found + 1) != Some(&quote) {
                return Some((found, escaped));
            }
            (from, escaped) = (found + 2, true);
        }
    }

    /// The offset of the first delimiter or line end at or after `from`, or the length of the text.
    pub(super) fn field_end(&self, bytes: &[u8], from: usize) -> usize {
        self.next_end(bytes, &mut Stops::new(bytes, self.delimiter[0], from))
    }

    /// As `field_end`. It leaves `stops` after the delimiter.
    #[inline(always)]
    fn next_end(&self, bytes: &[u8], stops: &mut Stops) -> usize {
        loop {
            let found = stops.next();
            if self.delimiter.len() == 1 || bytes.get(found) != self.delimiter.first() {
                return found;
            } else if bytes[found..].starts_with(&self.delimiter) {
                stops.skip_to(found + self.delimiter.len());
                return found;
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QuoteError {
    /// Has the offset of the opening quote.
    UnclosedQuote(usize),
    TextAfterQuote,
}

pub(super) struct CsvRecord {
    /// The range of its text, without the line end.
    pub(super) bytes: Range<usize>,
    /// The range of its entries in `CsvRecords::fields`.
    pub(super) fields: Range<usize>,
    pub(super) quote_error: Option<QuoteError>,
}

/// Iterates over the records of a text, and skips blank ones.
pub(super) struct CsvRecords<'a> {
    text: &'a str,
    syntax: &'a CsvSyntax,
    pub(super) position: usize,
    stops: Stops<'a>,
    /// The fields read so far, as ranges of `text`. Offsets beyond the length of `text` continue in `unescaped`.
    pub(super) fields: Vec<(u32, u32)>,
    unescaped: String,
    /// How many skipped rows had only delimiters.
    pub(super) empty_rows: u64,
}

impl<'a> CsvRecords<'a> {
    pub(super) fn new(text: &'a str, syntax: &'a CsvSyntax) -> Self {
        let stops = Stops::new(text.as_bytes(), syntax.delimiter[0], 0);
        CsvRecords { text, syntax, position: 0, stops, fields: Vec::new(), unescaped: String::new(), empty_rows: 0 }
    }

    #[inline(always)]
    pub(super) fn field(&self, index: usize) -> &str {
        let (start, end) = (self.fields[index].0 as usize, self.fields[index].1 as usize);
        match self.text.get(start..end) {
            Some(text) => text,
            None => &self.unescaped[start - self.text.len()..end - self.text.len()],
        }
    }

    pub(super) fn texts(&self, record: &CsvRecord) -> impl Iterator<Item = &str> {
        record.fields.clone().map(|index| self.field(index))
    }

    #[inline]
    fn read_record(&mut self) -> CsvRecord {
        let (bytes, start, first_field) = (self.text.as_bytes(), self.position, self.fields.len());
        // The loop works on local copies, which stay in registers.
        let (syntax, mut stops, mut fields) = (self.syntax, self.stops, std::mem::take(&mut self.fields));
        let (quote, delimiter, delimiter_length) = (syntax.quote, syntax.delimiter[0], syntax.delimiter.len());
        let (mut from, mut quote_error) = (start, None);
        stops.skip_to(start);
        let end = loop {
            let (field, end) = match quote {
                Some(quote) if bytes.get(from) == Some(&quote) => {
                    let (field, after) = self.read_quoted(quote, from, &mut quote_error);
                    stops.skip_to(after);
                    let end = syntax.next_end(bytes, &mut stops);
                    if end > after {
                        check_after_quote(&bytes[from..after], &bytes[after..end], from, &mut quote_error);
                    }
                    (field, end)
                }
                _ => {
                    let end = if delimiter_length == 1 { stops.next() } else { syntax.next_end(bytes, &mut stops) };
                    (from..end, end)
                }
            };
            fields.push((field.start as u32, field.end as u32));
            if bytes.get(end) != Some(&delimiter) {
                break end;
            }
            from = end + delimiter_length;
        };
        (self.position, self.stops, self.fields) = (after_line_end(bytes, end), stops, fields);
        CsvRecord { bytes: start..end, fields: first_field..self.fields.len(), quote_error }
    }

    /// Returns the field's range, and the offset after its closing quote.
    fn read_quoted(&mut self, quote: u8, open: usize, quote_error: &mut Option<QuoteError>) -> (Range<usize>, usize) {
        let bytes = self.text.as_bytes();
        let Some((close, escaped)) = self.syntax.closing_quote(bytes, quote, open + 1) else {
            note_error(quote_error, QuoteError::UnclosedQuote(open));
            return (open..bytes.len(), bytes.len());
        };
        (if escaped { self.unescape(quote, open + 1..close) } else { open + 1..close }, close + 1)
    }

    fn unescape(&mut self, quote: u8, range: Range<usize>) -> Range<usize> {
        let start = self.text.len() + self.unescaped.len();
        let mut characters = self.text[range].chars();
        while let Some(character) = characters.next() {
            let is_mark = character == char::from(quote) || Some(character) == self.syntax.escape.map(char::from);
            self.unescaped.extend(if is_mark { characters.next() } else { Some(character) });
        }
        start..self.text.len() + self.unescaped.len()
    }

    /// Whether the record is an empty line, or has only delimiters, as a spreadsheet saves an empty row. A line with
    /// only `""` is a value.
    fn is_blank(&self, record: &CsvRecord) -> bool {
        let is_one_value = record.fields.len() == 1 && !self.text[record.bytes.clone()].trim_start().is_empty();
        !is_one_value && record.quote_error.is_none() && self.texts(record).all(|text| text.trim_start().is_empty())
    }
}

/// Only white space may follow a closing quote. `open` is the offset of `quoted`.
fn check_after_quote(quoted: &[u8], rest: &[u8], open: usize, quote_error: &mut Option<QuoteError>) {
    if !rest.trim_ascii().is_empty() {
        // If the field spans lines, its opening quote was most likely a stray one, and the field now includes every row
        // up to the next quote.
        let spans_lines = count_lines(quoted) > 0;
        note_error(quote_error, if spans_lines { QuoteError::UnclosedQuote(open) } else { QuoteError::TextAfterQuote });
    }
}

/// A record keeps its first unclosed quote.
fn note_error(quote_error: &mut Option<QuoteError>, found: QuoteError) {
    *quote_error = quote_error.filter(|earlier| *earlier != QuoteError::TextAfterQuote).or(Some(found));
}

impl Iterator for CsvRecords<'_> {
    type Item = CsvRecord;

    #[inline]
    fn next(&mut self) -> Option<CsvRecord> {
        while self.position < self.text.len() {
            let record = self.read_record();
            if !self.is_blank(&record) {
                return Some(record);
            }
            self.empty_rows += u64::from(record.fields.len() > 1);
            self.fields.truncate(record.fields.start);
        }
        None
    }
}
