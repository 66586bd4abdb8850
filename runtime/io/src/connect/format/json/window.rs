//! A sliding buffer over a text that may be larger than memory.

use std::io::Read;

use super::error::JsonError;
use super::position::TextPosition;
use crate::connect::format::error::ReadError;
use crate::connect::format::limits::{BLOCK_BYTES, MAX_RECORD_BYTES};

pub(super) struct TextWindow {
    source: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    /// How many bytes of `buffer` have been consumed.
    used: usize,
    /// The last position that was computed, with its offset in `buffer`. The next one is counted from there.
    known: (usize, TextPosition),
    pub(super) has_ended: bool,
    /// Whether the text is JSON Lines. It decides the advice for a record that is too long.
    is_lines: bool,
}

impl TextWindow {
    pub(super) fn new(source: Box<dyn Read + Send>, is_lines: bool) -> TextWindow {
        TextWindow {
            source,
            buffer: Vec::new(),
            used: 0,
            known: (0, TextPosition { line: 1, column: 1 }),
            has_ended: false,
            is_lines,
        }
    }

    #[inline]
    pub(super) fn rest(&self) -> &[u8] {
        &self.buffer[self.used..]
    }

    #[inline]
    pub(super) fn advance(&mut self, length: usize) {
        self.used += length;
    }

    /// Consumes the start of `rest` and returns it, without copying it.
    pub(super) fn take(&mut self, length: usize) -> Vec<u8> {
        let start = self.used;
        self.advance(length);
        self.known = (0, self.position());
        let rest = self.buffer.split_off(std::mem::take(&mut self.used));
        let mut taken = std::mem::replace(&mut self.buffer, rest);
        taken.drain(..start);
        taken
    }

    pub(super) fn position(&mut self) -> TextPosition {
        let (offset, position) = self.known;
        self.known = (self.used, position.after(&self.buffer[offset..self.used]));
        self.known.1
    }

    /// Makes `rest` longer, or returns false at the end of the text. The size doubles, so that the search for the end
    /// of a long record takes linear time.
    pub(super) fn read_more(&mut self) -> Result<bool, ReadError> {
        let (position, held) = (self.position(), self.rest().len());
        if self.has_ended {
            return Ok(false);
        } else if held > MAX_RECORD_BYTES {
            let cause = if self.is_lines { JsonError::LineTooLong } else { JsonError::RecordTooLong };
            return Err(ReadError::new(position.line, cause));
        }
        self.buffer.drain(..self.used);
        (self.used, self.known.0) = (0, 0);
        let wanted = held.max(BLOCK_BYTES).min(MAX_RECORD_BYTES + 1 - held);
        self.buffer.reserve_exact(wanted);
        let read = (&mut self.source).take(wanted as u64).read_to_end(&mut self.buffer);
        // A CRLF is never split, so that it counts as one line end.
        let read = read.and_then(|read| match self.buffer.ends_with(b"\r") {
            true => (&mut self.source).take(1).read_to_end(&mut self.buffer).map(|_| read),
            false => Ok(read),
        });
        self.has_ended =
            read.map_err(|error| ReadError::from_library(position.after(&self.buffer).line, error))? < wanted;
        Ok(self.buffer.len() > held)
    }

    /// Skips white space, and returns the next byte without consuming it.
    pub(super) fn peek(&mut self) -> Result<Option<u8>, ReadError> {
        loop {
            self.advance(self.rest().iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')).count());
            if !self.rest().is_empty() || !self.read_more()? {
                return Ok(self.rest().first().copied());
            }
        }
    }
}
