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
    /// `words` has a list for each word of a key, with that word of each row. If a value is null, the last list must be
    /// spare: it gets one bit for each column with a null. Other spare lists get zeros.
    pub(super) fn encode(&mut self, columns: &[ArrayRef], words: &mut [Vec<u64>]) {
        words.iter_mut().for_each(Vec::clear);
        let mut lists = words.iter_mut();
        for column in columns {
            let Some(own) = lists.next() else { break };
            match column.data_type() {
                DataType::Boolean => own.extend(column.as_boolean().values().iter().map(u64::from)),
                DataType::Int8 => put_numbers::<Int8Type>(column, own),
                DataType::Int16 => put_numbers::<Int16Type>(column, own),
                DataType::Int32 => put_numbers::<Int32Type>(column, own),
                DataType::Int64 => put_numbers::<Int64Type>(column, own),
                DataType::Date32 => put_numbers::<Date32Type>(column, own),
                DataType::Timestamp(..) => put_numbers::<TimestampMicrosecondType>(column, own),
                DataType::Decimal128(..) => {
                    for (own, shift) in [Some(own), lists.next()].into_iter().flatten().zip([0, 64]) {
                        own.extend(
                            column
                                .as_primitive::<Decimal128Type>()
                                .values()
                                .iter()
                                .map(|digits| (digits >> shift) as u64),
                        );
                    }
                }
                _ => self.put_texts(column.as_string(), own),
            }
        }
        lists.for_each(|spare| spare.resize(columns.first().map_or(0, |column| column.len()), 0));
        let mut first = 0;
        for (number, column) in columns.iter().enumerate() {
            let own = first..first + width(column.data_type()).unwrap_or(0);
            for row in column.nulls().iter().flat_map(|nulls| Vec::from_iter((!nulls.inner()).set_indices())) {
                words[own.clone()].iter_mut().for_each(|words| words[row] = 0);
                words[words.len() - 1][row] |= 1 << number;
            }
            first = own.end;
        }
    }

    fn put_texts(&mut self, texts: &StringArray, words: &mut Vec<u64>) {
        let bytes = texts.value_data();
        words.extend(texts.value_offsets().array_windows().map(|&[start, end]| {
            let (start, length) = (start as usize, (end - start) as usize);
            // Reading eight bytes and masking is quicker than a copy of a varying length.
            match bytes.get(start..).and_then(<[u8]>::first_chunk) {
                Some(eight) if length < 8 => {
                    u64::from_le_bytes(*eight) & ((1 << (8 * length)) - 1) | (length as u64) << 56
                }
                _ => self.word(&bytes[start..start + length]),
            }
        }));
    }

    #[inline(never)]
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

fn put_numbers<T: ArrowPrimitiveType<Native: Into<i64>>>(column: &ArrayRef, words: &mut Vec<u64>) {
    words.extend(column.as_primitive::<T>().values().iter().map(|&number| number.into().cast_unsigned()));
}
