//! Finds the bytes at which a field may end: line ends, and the first byte of the delimiter.

use crate::connect::format::byte_masks::{equal, line_ends, mask};

const WINDOW_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Stops<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// The offset of the window, and a bit for each of its stops that has not been returned yet.
    window: usize,
    bits: u64,
}

impl<'a> Stops<'a> {
    pub(super) fn new(bytes: &'a [u8], delimiter: u8, from: usize) -> Self {
        Stops { bytes, delimiter, window: from, bits: window_bits(bytes, from, delimiter) }
    }

    /// The offset of the next stop, or the length of the text if there is none.
    #[inline(always)]
    pub(super) fn next(&mut self) -> usize {
        while self.bits == 0 {
            self.window += WINDOW_BYTES;
            self.bits = window_bits(self.bytes, self.window, self.delimiter);
        }
        let found = self.window + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        found.min(self.bytes.len())
    }

    /// Skips the stops before this offset.
    #[inline(always)]
    pub(super) fn skip_to(&mut self, offset: usize) {
        match offset.saturating_sub(self.window) {
            skipped @ ..WINDOW_BYTES => self.bits &= u64::MAX << skipped,
            _ => *self = Stops::new(self.bytes, self.delimiter, offset),
        }
    }
}

/// Every offset past the end of the text is a stop.
#[inline]
fn window_bits(bytes: &[u8], from: usize, delimiter: u8) -> u64 {
    let rest = bytes.get(from..).unwrap_or_default();
    if let Some(window) = rest.first_chunk() {
        return stop_bits(window, delimiter);
    }
    let mut padded = [b'\n'; WINDOW_BYTES];
    padded[..rest.len()].copy_from_slice(rest);
    stop_bits(&padded, delimiter)
}

#[inline(always)]
fn stop_bits(window: &[u8; WINDOW_BYTES], delimiter: u8) -> u64 {
    mask(window, |bytes| equal(bytes, delimiter) | line_ends(bytes))
}
