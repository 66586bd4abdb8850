//! Splits a file into blocks of whole records. Only one thread can do this, so it looks only at quotes and line ends.

use std::io::Read;

use memchr::{memchr, memchr2, memrchr_iter, memrchr2};

use super::error::CsvError;
use super::records::CsvSyntax;
use crate::connect::format::encoding::{after_line_end, as_text, count_lines};
use crate::connect::format::error::ReadError;
use crate::connect::format::limits::MAX_RECORD_BYTES;

pub(super) struct CsvBlock {
    bytes: Vec<u8>,
    /// The line on which the block starts.
    pub(super) line: u64,
}

impl CsvBlock {
    pub(super) fn text(&self) -> Result<&str, ReadError> {
        as_text(&self.bytes, self.line)
    }
}

pub(super) struct BlockSplitter {
    input: Box<dyn Read + Send>,
    /// Bytes that have been read, and are not yet in a block.
    buffer: Vec<u8>,
    /// The line on which `buffer` starts.
    pub(super) line: u64,
    ended: bool,
    size: usize,
}

impl BlockSplitter {
    pub(super) fn new(input: Box<dyn Read + Send>, size: usize) -> BlockSplitter {
        BlockSplitter { input, buffer: Vec::new(), line: 1, ended: false, size }
    }

    pub(super) fn skip_lines(&mut self, count: u64) -> Result<(), ReadError> {
        let wanted = self.line.saturating_add(count);
        while self.line < wanted && !(self.ended && self.buffer.is_empty()) {
            let whole = self.whole_lines(1)?;
            self.skip_bytes(after_lines(&self.buffer[..whole], wanted - self.line));
        }
        Ok(())
    }

    pub(super) fn skip_bytes(&mut self, count: usize) {
        self.line += count_lines(&self.buffer[..count]);
        self.buffer.drain(..count);
    }

    /// Returns up to `count` lines without consuming them.
    pub(super) fn peek_lines(&mut self, count: u64) -> Result<&str, ReadError> {
        let whole = self.whole_lines(count)?;
        as_text(&self.buffer[..after_lines(&self.buffer[..whole], count)], self.line)
    }

    /// Reads until the buffer has `count` whole lines. Returns the length of all the whole lines in it.
    fn whole_lines(&mut self, count: u64) -> Result<usize, ReadError> {
        let mut window = self.size;
        loop {
            self.fill(window)?;
            let whole = last_line_end(&self.buffer, 0, self.buffer.len()).unwrap_or(0);
            if self.ended {
                return Ok(self.buffer.len());
            } else if count_lines(&self.buffer[..whole]) >= count || whole > 0 && window >= MAX_RECORD_BYTES {
                return Ok(whole);
            }
            window = self.widen(window)?;
        }
    }

    pub(super) fn next(&mut self, syntax: &CsvSyntax) -> Result<Option<CsvBlock>, ReadError> {
        let mut window = self.size;
        let length = loop {
            self.fill(window)?;
            // If a quote in the last block is never closed, the thread that parses the block reports that.
            if self.ended && self.buffer.len() <= window {
                break self.buffer.len();
            }
            match last_record_end(&self.buffer[..window], syntax) {
                Some(length) => break length,
                None => window = self.widen(window)?,
            }
        };
        let rest = self.buffer.split_off(length);
        let block = CsvBlock { bytes: std::mem::replace(&mut self.buffer, rest), line: self.line };
        self.line += count_lines(&block.bytes);
        Ok((length > 0).then_some(block))
    }

    /// Doubles the window, so that the search for the end of a long record takes linear time.
    fn widen(&self, window: usize) -> Result<usize, ReadError> {
        if window >= MAX_RECORD_BYTES {
            return Err(ReadError::new(self.line, CsvError::RecordTooLong));
        }
        Ok(window * 2)
    }

    fn fill(&mut self, length: usize) -> Result<(), ReadError> {
        let wanted = length.saturating_sub(self.buffer.len());
        if wanted > 0 && !self.ended {
            self.buffer.reserve_exact(wanted);
            let read = (&mut self.input).take(wanted as u64).read_to_end(&mut self.buffer);
            self.ended =
                read.map_err(|error| ReadError::from_library(self.line + count_lines(&self.buffer), error))? < wanted;
        }
        Ok(())
    }
}

/// The offset after the last line end that is outside quotes.
fn last_record_end(bytes: &[u8], syntax: &CsvSyntax) -> Option<usize> {
    let last = last_line_end(bytes, 0, bytes.len())?;
    let Some(quote) = syntax.quote else { return Some(last) };
    // A quote that follows ordinary text and is not doubled either closes a field, or is part of an unquoted one. So what
    // follows it is outside quotes, and the search need not begin at the start.
    let is_mark = |byte: u8| {
        [Some(quote), syntax.escape, syntax.delimiter.last().copied(), Some(b'\n'), Some(b'\r')].contains(&Some(byte))
    };
    let known =
        memrchr_iter(quote, &bytes[..last]).find(|&at| at > 0 && !is_mark(bytes[at - 1]) && bytes[at + 1] != quote);
    let search = |from| last_record_end_from(bytes, syntax, quote, from);
    known.and_then(|at| search(at + 1)).or_else(|| search(0))
}

/// As `last_record_end`, for the line ends after `start`, which must be outside quotes.
fn last_record_end_from(bytes: &[u8], syntax: &CsvSyntax, quote: u8, mut start: usize) -> Option<usize> {
    // The ranges that are outside quoted fields.
    let mut outside = Vec::new();
    let (mut from, mut field) = (start, start);
    while let Some(found) = memchr(quote, &bytes[from..]).map(|found| from + found) {
        from = found + 1;
        if !starts_field(syntax, bytes, &mut field, found) {
            continue;
        }
        outside.push((start, found));
        start = syntax.closing_quote(bytes, quote, from).map_or(bytes.len(), |(close, _)| close + 1);
        (from, field) = (start, start);
    }
    outside.push((start, bytes.len()));
    outside.into_iter().rev().find_map(|(start, end)| last_line_end(bytes, start, end))
}

fn last_line_end(bytes: &[u8], start: usize, end: usize) -> Option<usize> {
    // A last CR may be the first half of a CRLF.
    let end = if end == bytes.len() && bytes.ends_with(b"\r") { end - 1 } else { end };
    memrchr2(b'\n', b'\r', bytes.get(start..end)?).map(|found| start + found + 1)
}

/// Whether a field starts at the offset `at`. `field` is the start of an earlier field, and is moved forward.
fn starts_field(syntax: &CsvSyntax, bytes: &[u8], field: &mut usize, at: usize) -> bool {
    if at == 0 || matches!(bytes[at - 1], b'\n' | b'\r') {
        return true;
    }
    let follows_delimiter = bytes[..at].ends_with(&syntax.delimiter);
    if !follows_delimiter || syntax.delimiter.len() == 1 {
        return follows_delimiter;
    }
    // A delimiter of several characters can overlap itself: with two bars as the delimiter, a quote after three
    // bars starts no field. So count the fields from the left.
    while *field < at {
        let end = syntax.field_end(bytes, *field);
        *field = end + if bytes.get(end) == syntax.delimiter.first() { syntax.delimiter.len() } else { 1 };
    }
    *field == at
}

/// The offset after the first `count` lines.
pub(super) fn after_lines(bytes: &[u8], count: u64) -> usize {
    let mut offset = 0;
    for _ in 0..count {
        match memchr2(b'\n', b'\r', &bytes[offset..]) {
            Some(end) => offset = after_line_end(bytes, offset + end),
            None => return bytes.len(),
        }
    }
    offset
}
