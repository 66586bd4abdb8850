//! Decodes a column chunk whose pages all hold indices into its dictionary. The `parquet` crate would look up each one.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Int32Array, Int64Array, StringBuilder, TimestampMicrosecondArray,
    new_null_array,
};
use arrow::compute::concat;
use arrow::datatypes::{DataType, TimeUnit};
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageReader};
use parquet::schema::types::ColumnDescriptor;

use super::chunk::DecodedChunk;
use crate::lake::table::parquet::read_runs;

/// Returns `None` for any other chunk, which the library then decodes or refuses.
pub(super) fn decode(
    mut pages: impl PageReader,
    column: &ColumnDescriptor,
    data_type: &DataType,
    rows: usize,
) -> Option<DecodedChunk> {
    let Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, .. } = pages.get_next_page().ok()?? else {
        return None;
    };
    // The index after the last entry stands for null.
    let null = u16::try_from(num_values).ok()?;
    let mut entries = plain_values(&buf, usize::from(null), column.physical_type(), data_type)?;
    let (mut indices, mut levels, mut has_nulls) = (Vec::with_capacity(rows + 8), Vec::new(), false);
    while let Some(page) = pages.get_next_page().ok()? {
        let Page::DataPage {
            buf,
            num_values,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            ..
        } = page
        else {
            return None;
        };
        let (mut bytes, count, start) = (&buf[..], num_values as usize, indices.len());
        let mut present = count;
        if column.max_def_level() > 0 {
            let length = u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?);
            levels.clear();
            read_runs(bytes.split_off(..length as usize)?, 1, count, &mut levels)?;
            present = levels.iter().filter(|&&level| level != 0).count();
        }
        if present > 0 {
            let (&width, runs) = bytes.split_first()?;
            read_runs(runs, usize::from(width), present, &mut indices)?;
        }
        if indices[start..].iter().copied().max().is_some_and(|greatest| greatest >= null) {
            return None;
        }
        if present < count {
            let mut values = indices.split_off(start).into_iter();
            indices.extend(levels.iter().map(|&level| if level == 0 { null } else { values.next().unwrap_or(null) }));
            has_nulls = true;
        }
    }
    if has_nulls {
        entries = concat(&[&entries, &new_null_array(data_type, 1)]).ok()?;
    }
    (indices.len() == rows).then_some(DecodedChunk::Dictionary { entries, indices })
}

fn plain_values(mut bytes: &[u8], count: usize, physical: Physical, data_type: &DataType) -> Option<ArrayRef> {
    let narrow = bytes.as_chunks().0.iter().take(count).map(|number| i32::from_le_bytes(*number));
    let wide = bytes.as_chunks().0.iter().take(count).map(|number| i64::from_le_bytes(*number));
    let decimals = |digits: Vec<i128>| Arc::new(Decimal128Array::from(digits).with_data_type(data_type.clone()));
    let values: ArrayRef = match (physical, data_type) {
        (Physical::INT32, DataType::Int32) => Arc::new(Int32Array::from_iter_values(narrow)),
        (Physical::INT32, DataType::Date32) => Arc::new(Date32Array::from_iter_values(narrow)),
        (Physical::INT32, DataType::Decimal128(..)) => decimals(narrow.map(i128::from).collect()),
        (Physical::INT64, DataType::Int64) => Arc::new(Int64Array::from_iter_values(wide)),
        (Physical::INT64, DataType::Decimal128(..)) => decimals(wide.map(i128::from).collect()),
        (Physical::INT64, DataType::Timestamp(TimeUnit::Microsecond, _)) => {
            Arc::new(TimestampMicrosecondArray::from_iter_values(wide).with_data_type(data_type.clone()))
        }
        (Physical::BYTE_ARRAY, DataType::Utf8) => {
            let mut texts = StringBuilder::with_capacity(count, bytes.len());
            for _ in 0..count {
                let length = u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?);
                texts.append_value(str::from_utf8(bytes.split_off(..length as usize)?).ok()?);
            }
            Arc::new(texts.finish())
        }
        _ => return None,
    };
    (values.len() == count).then_some(values)
}
