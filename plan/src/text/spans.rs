//! Values that are parts of one longer text, such as a block of a file.

use std::ops::Range;

use arrow::array::StringArray;
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};

/// A copy of a fixed length needs no call and no branch. So this many bytes are copied for each shorter value, and the
/// next value overwrites the surplus.
const FIXED_COPY_BYTES: usize = 48;

/// The place of one value in a text of less than 4 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueSpan {
    pub start: u32,
    pub end: u32,
}

impl ValueSpan {
    pub const NULL: ValueSpan = ValueSpan { start: u32::MAX, end: u32::MAX };

    /// `None` for a null.
    #[inline(always)]
    pub fn of(self, text: &str) -> Option<&str> {
        text.get(self.start as usize..self.end as usize)
    }

    #[inline(always)]
    pub(super) fn length(self) -> usize {
        (self.end - self.start) as usize
    }
}

impl From<Range<usize>> for ValueSpan {
    #[inline(always)]
    fn from(range: Range<usize>) -> ValueSpan {
        ValueSpan { start: range.start as u32, end: range.end as u32 }
    }
}

/// Copies the values to an array. Each must be null or UTF-8.
pub fn copy_strings(text: &[u8], spans: &[ValueSpan]) -> StringArray {
    let mut bytes = vec![0; spans.iter().map(|span| span.length()).sum::<usize>() + FIXED_COPY_BYTES];
    let (mut offsets, mut end, mut has_nulls) = (vec![0; spans.len() + 1], 0, false);
    for (offset, &span) in offsets[1..].iter_mut().zip(spans) {
        let (rest, length) = (text.get(span.start as usize..).unwrap_or_default(), span.length());
        match rest.first_chunk::<FIXED_COPY_BYTES>() {
            Some(fixed) if length <= FIXED_COPY_BYTES => bytes[end..][..FIXED_COPY_BYTES].copy_from_slice(fixed),
            _ if span == ValueSpan::NULL => has_nulls = true,
            _ => bytes[end..][..length].copy_from_slice(&rest[..length]),
        }
        end += length;
        *offset = end as i32;
    }
    bytes.truncate(end);
    let nulls = || NullBuffer::new(BooleanBuffer::collect_bool(spans.len(), |row| spans[row] != ValueSpan::NULL));
    StringArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), has_nulls.then(nulls))
}
