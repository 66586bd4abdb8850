//! Finds the bytes at which a field may end: line ends, and the first byte of the delimiter.
//!
//! Fields are too short for `memchr`, which is slow to start. So 64 bytes are compared at once, and the matches are
//! kept as the bits of a word.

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
    /// A multiplication by this gathers the lowest bits of eight bytes in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    // The compiler turns this loop into vector instructions.
    let mut flags = [0; WINDOW_BYTES];
    for (flag, &byte) in flags.iter_mut().zip(window) {
        *flag = u8::from((byte == delimiter) | (byte == b'\n') | (byte == b'\r'));
    }
    let gathered = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gathered(eight))
}
