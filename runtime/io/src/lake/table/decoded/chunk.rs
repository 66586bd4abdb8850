//! The values of one column in one row group.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Int64Array, MutableArrayData, StringArray, UInt32Array, make_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;

use crate::base::Result;

/// A text of up to this length is copied with one fixed-size move.
const SHORT_TEXT_BYTES: usize = 16;

pub enum DecodedChunk {
    /// If a row is null, one of the entries is.
    Dictionary {
        entries: ArrayRef,
        indices: Vec<u16>,
    },
    Plain(ArrayRef),
    /// 64-bit integers or the digits of decimals, all of which fit in 32 bits. None is null.
    Narrow {
        values: Vec<i32>,
        data_type: DataType,
    },
}

impl DecodedChunk {
    pub(super) fn size(&self) -> usize {
        match self {
            DecodedChunk::Dictionary { entries, indices } => entries.get_array_memory_size() + 2 * indices.capacity(),
            DecodedChunk::Plain(array) => array.get_array_memory_size(),
            DecodedChunk::Narrow { values, .. } => 4 * values.capacity(),
        }
    }

    /// About how many bytes one row takes in an array. For a dictionary of texts, that of the longest.
    pub fn row_bytes(&self) -> usize {
        match self {
            DecodedChunk::Dictionary { entries, .. } => match entries.as_string_opt::<i32>() {
                Some(texts) => longest(texts),
                None => entries.data_type().primitive_width().unwrap_or(0),
            },
            DecodedChunk::Plain(array) => array.get_buffer_memory_size() / array.len().max(1),
            DecodedChunk::Narrow { data_type, .. } => data_type.primitive_width().unwrap_or(0),
        }
    }

    /// The values of some rows, whose numbers ascend. It is always a copy, since operators count the whole buffer of a
    /// slice against their memory.
    pub fn take(&self, rows: &[u32]) -> Result<ArrayRef> {
        Ok(match self {
            DecodedChunk::Dictionary { entries, indices } => match entries.as_string_opt::<i32>() {
                Some(texts) if is_short_list(texts, rows.len()) => {
                    Arc::new(short_texts(texts, &gather(indices, rows, |index| index))?)
                }
                _ => take(entries, &UInt32Array::from(gather(indices, rows, u32::from)), None)?,
            },
            DecodedChunk::Plain(array) => match as_range(rows) {
                Some(range) => {
                    let data = array.to_data();
                    let mut copy = MutableArrayData::new(vec![&data], false, range.len());
                    copy.try_extend(0, range.start, range.end)?;
                    make_array(copy.freeze())
                }
                None => take(array, &UInt32Array::from(rows.to_vec()), None)?,
            },
            DecodedChunk::Narrow { values, data_type: DataType::Int64 } => {
                Arc::new(Int64Array::from(gather(values, rows, i64::from)))
            }
            DecodedChunk::Narrow { values, data_type } => {
                Arc::new(Decimal128Array::from(gather(values, rows, i128::from)).with_data_type(data_type.clone()))
            }
        })
    }
}

fn as_range(rows: &[u32]) -> Option<Range<usize>> {
    Some(*rows.first()? as usize..*rows.last()? as usize + 1).filter(|range| range.len() == rows.len())
}

fn gather<T: Copy, U>(values: &[T], rows: &[u32], convert: impl Fn(T) -> U) -> Vec<U> {
    match as_range(rows) {
        Some(range) => values[range].iter().copied().map(convert).collect(),
        None => rows.iter().map(|&row| convert(values[row as usize])).collect(),
    }
}

fn longest(texts: &StringArray) -> usize {
    texts.offsets().lengths().max().unwrap_or(0)
}

/// Whether `short_texts` applies, and there are enough rows to pay for its table.
fn is_short_list(entries: &StringArray, rows: usize) -> bool {
    entries.len() <= rows && entries.null_count() == 0 && longest(entries) <= SHORT_TEXT_BYTES
}

/// Arrow's `take` calls `memcpy` for each text, which costs more than the copy of a short one.
fn short_texts(entries: &StringArray, indices: &[u16]) -> Result<StringArray> {
    let padded = |text: Option<&str>| {
        let (text, mut bytes) = (text.unwrap_or_default().as_bytes(), [0; SHORT_TEXT_BYTES]);
        bytes[..text.len()].copy_from_slice(text);
        (bytes, text.len())
    };
    let table = Vec::from_iter(entries.iter().map(padded));
    let mut bytes = vec![0; indices.len() * longest(entries) + SHORT_TEXT_BYTES];
    let (mut offsets, mut end) = (vec![0; indices.len() + 1], 0);
    for (offset, &index) in offsets[1..].iter_mut().zip(indices) {
        let (text, length) = &table[usize::from(index)];
        bytes[end..end + SHORT_TEXT_BYTES].copy_from_slice(text);
        end += length;
        *offset = end as i32;
    }
    bytes.truncate(end);
    Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)?)
}
