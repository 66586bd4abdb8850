//! Turns each row's key into a fixed number of 64-bit words, which are equal exactly if the keys are.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use datafusion::common::hash_utils::RandomState;

/// Marks the word of a text that is too long to be packed into it.
const LONG_TEXT: u64 = 1 << 63;
/// What a long text takes besides its bytes.
const ENTRY_BYTES: usize = 64;

/// How many words a value of this type takes. `None` if it is not supported.
pub(super) fn width(data_type: &DataType) -> Option<usize> {
    use DataType::*;
    match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(TimeUnit::Microsecond, _) | Utf8 => Some(1),
        Decimal128(..) => Some(2),
        _ => None,
    }
}

#[derive(Default)]
pub(super) struct KeyEncoder {
    /// The number of each long text that has been seen, in any column.
    texts: HashMap<Box<[u8]>, u64, RandomState>,
    pub(super) size: usize,
}

impl KeyEncoder {
    /// `words` has `stride` zeros for each row. If a value is null, the last of those must be spare: it gets one bit
    /// for each column with a null.
    pub(super) fn encode(&mut self, columns: &[ArrayRef], words: &mut [u64], stride: usize) {
        let mut first = 0;
        for (number, column) in columns.iter().enumerate() {
            let own = first..first + width(column.data_type()).unwrap_or(0);
            let rows = words.chunks_exact_mut(stride).map(|row| &mut row[own.clone()]);
            match column.data_type() {
                DataType::Boolean => rows.zip(column.as_boolean().values()).for_each(|(row, is)| row[0] = is.into()),
                DataType::Int8 => put_numbers::<Int8Type>(column, rows),
                DataType::Int16 => put_numbers::<Int16Type>(column, rows),
                DataType::Int32 => put_numbers::<Int32Type>(column, rows),
                DataType::Int64 => put_numbers::<Int64Type>(column, rows),
                DataType::Date32 => put_numbers::<Date32Type>(column, rows),
                DataType::Timestamp(..) => put_numbers::<TimestampMicrosecondType>(column, rows),
                DataType::Decimal128(..) => {
                    for (row, &digits) in rows.zip(column.as_primitive::<Decimal128Type>().values()) {
                        (row[0], row[1]) = (digits as u64, (digits >> 64) as u64);
                    }
                }
                _ => self.put_texts(column.as_string(), rows),
            }
            for row in column.nulls().iter().flat_map(|nulls| Vec::from_iter((!nulls.inner()).set_indices())) {
                let row = &mut words[row * stride..][..stride];
                row[own.clone()].fill(0);
                row[stride - 1] |= 1 << number;
            }
            first = own.end;
        }
    }

    fn put_texts<'a>(&mut self, texts: &StringArray, rows: impl Iterator<Item = &'a mut [u64]>) {
        let bytes = texts.value_data();
        for (row, &[start, end]) in rows.zip(texts.value_offsets().array_windows()) {
            let (start, length) = (start as usize, (end - start) as usize);
            // Reading eight bytes and masking is quicker than a copy of a varying length.
            row[0] = match bytes[start..].first_chunk() {
                Some(eight) if length < 8 => {
                    u64::from_le_bytes(*eight) & ((1 << (8 * length)) - 1) | (length as u64) << 56
                }
                _ => self.word(&bytes[start..start + length]),
            };
        }
    }

    fn word(&mut self, text: &[u8]) -> u64 {
        if text.len() < 8 {
            return text.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)) | (text.len() as u64) << 56;
        }
        if let Some(&word) = self.texts.get(text) {
            return word;
        }
        let word = self.texts.len() as u64 | LONG_TEXT;
        self.texts.insert(text.into(), word);
        self.size += text.len() + ENTRY_BYTES;
        word
    }
}

fn put_numbers<'a, T: ArrowPrimitiveType<Native: Into<i64>>>(
    column: &ArrayRef,
    rows: impl Iterator<Item = &'a mut [u64]>,
) {
    rows.zip(column.as_primitive::<T>().values()).for_each(|(row, &number)| row[0] = number.into().cast_unsigned());
}
