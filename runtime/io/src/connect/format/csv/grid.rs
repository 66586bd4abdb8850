//! Splits a regular block into fields, 64 bytes at a time. `records.rs` reads any block, and takes several times as
//! long.
//!
//! In a regular block, all rows have the same number of fields and the same line end, and none is blank. Quotes only
//! enclose whole fields, which have no escapes.

use std::ops::Range;

use elt_plan::ValueSpan;

use super::records::CsvSyntax;
use crate::connect::format::byte_masks::{equal, line_ends, mask};

const WINDOW_BYTES: usize = 64;

pub(super) struct FieldGrid<'a> {
    pub(super) text: &'a str,
    /// The offset at which each field starts, row by row, and then the length of the text.
    starts: Vec<u32>,
    width: usize,
    /// The number of `starts` in a row. The LF of a CRLF has one too.
    stride: usize,
    /// `None` if no field is quoted.
    quote: Option<u8>,
}

impl<'a> FieldGrid<'a> {
    /// Returns `None` unless the block is regular, with `width` fields in a row.
    pub(super) fn of(text: &'a str, syntax: &CsvSyntax, width: usize) -> Option<FieldGrid<'a>> {
        let (bytes, &[delimiter]) = (text.as_bytes(), syntax.delimiter.as_slice()) else { return None };
        let has = |byte: &u8| memchr::memchr(*byte, bytes).is_some();
        if width == 0 || syntax.escape.as_ref().is_some_and(has) {
            return None;
        }
        let line_end: &[u8] = if text.ends_with("\r\n") { b"\r\n" } else { b"\n" };
        let (quote, stride) = (syntax.quote.filter(has), width + line_end.len() - 1);
        let (starts, line_end_bytes) = find_starts(bytes, delimiter, quote)?;
        let grid = FieldGrid { text, starts, width, stride, quote };
        // If each row ends with a line end and there are no others, the other fields all end at a delimiter.
        let is_whole = |row| {
            let (end, next) = (grid.row(row).end, grid.starts[(row + 1) * stride] as usize);
            next - end == line_end.len() && bytes[end] == line_end[0] && bytes[next - 1] == b'\n'
        };
        let is_value =
            |text: &str| text.as_bytes().first().is_some_and(u8::is_ascii_graphic) || !text.trim().is_empty();
        let has_value = |row| (0..width).any(|field| is_value(grid.field(row, field)));
        let is_regular = grid.starts[grid.rows() * stride] as usize == bytes.len()
            && line_end_bytes == grid.rows() * line_end.len()
            && (0..grid.rows()).all(|row| is_whole(row) && has_value(row));
        is_regular.then_some(grid)
    }

    pub(super) fn rows(&self) -> usize {
        (self.starts.len() - 1) / self.stride
    }

    /// The range of a row's text, without the line end.
    #[inline]
    pub(super) fn row(&self, row: usize) -> Range<usize> {
        self.starts[row * self.stride] as usize..self.starts[row * self.stride + self.width] as usize - 1
    }

    #[inline]
    pub(super) fn field(&self, row: usize, field: usize) -> &'a str {
        let index = row * self.stride + field;
        self.span(self.starts[index], self.starts[index + 1]).of(self.text).unwrap_or_default()
    }

    /// Replaces `spans` with those of one field in each row.
    pub(super) fn column(&self, field: usize, spans: &mut Vec<ValueSpan>) {
        let indices = (0..self.rows()).map(|row| row * self.stride + field);
        spans.clear();
        spans.extend(indices.map(|index| self.span(self.starts[index], self.starts[index + 1])));
    }

    /// The value between the starts of two fields, without its quotes.
    #[inline(always)]
    fn span(&self, start: u32, next: u32) -> ValueSpan {
        let quotes = u32::from(self.quote.is_some_and(|quote| self.text.as_bytes()[start as usize] == quote));
        ValueSpan { start: start + quotes, end: next - 1 - quotes }
    }
}

/// Returns 0 and the offset after each delimiter, CR and LF outside quotes, and the number of those CRs and LFs.
/// Returns `None` if a quote does anything but enclose a field.
fn find_starts(bytes: &[u8], delimiter: u8, quote: Option<u8>) -> Option<(Vec<u32>, usize)> {
    let (windows, rest) = bytes.as_chunks::<WINDOW_BYTES>();
    let mut last = [0; WINDOW_BYTES];
    last[..rest.len()].copy_from_slice(rest);
    let (mut starts, mut line_end_bytes) = (Vec::with_capacity(bytes.len() / 6 + WINDOW_BYTES), 0);
    starts.push(0);
    // What the byte before the window is. The first has all bits set if that byte is within quotes.
    let (mut was_quoted, mut was_end, mut was_closing) = (0, 1, 0);
    for (index, window) in windows.iter().chain([&last]).enumerate() {
        let present = if index < windows.len() { u64::MAX } else { (1 << rest.len()) - 1 };
        let mut lines = mask(window, line_ends);
        let mut ends = (lines | mask(window, |bytes| equal(bytes, delimiter))) & present;
        if let Some(quote) = quote {
            let quotes = mask(window, |bytes| equal(bytes, quote)) & present;
            // The bytes from each opening quote up to its closing quote, without that.
            let quoted = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |odd, shift| odd ^ odd << shift) ^ was_quoted;
            (lines, ends) = (lines & !quoted, ends & !quoted);
            let (opening, closing) = (quotes & quoted, quotes & !quoted);
            if opening & !(ends << 1 | was_end) != 0 || (closing << 1 | was_closing) & !ends != 0 {
                return None;
            }
            (was_quoted, was_end, was_closing) = ((quoted >> 63).wrapping_neg(), ends >> 63, closing >> 63);
        }
        line_end_bytes += lines.count_ones() as usize;
        push_offsets(&mut starts, ends, (index * WINDOW_BYTES + 1) as u32);
    }
    Some((starts, line_end_bytes))
}

/// Appends `base` plus the number of each set bit. It writes a fixed number at a time and drops the surplus, since the
/// processor could not predict the end of a loop over the bits.
#[inline(always)]
fn push_offsets(offsets: &mut Vec<u32>, mut bits: u64, base: u32) {
    let count = offsets.len() + bits.count_ones() as usize;
    while offsets.len() < count {
        offsets.extend_from_slice(&std::array::from_fn::<_, 14, _>(|_| {
            let offset = base + bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
            offset
        }));
    }
    offsets.truncate(count);
}
