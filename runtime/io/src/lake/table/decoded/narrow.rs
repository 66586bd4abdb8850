//! Decodes plain 64-bit integers that fit in 32 bits, as most ids and the digits of most decimals do. They then take a
//! half or a quarter of the memory of an Arrow array.

use arrow::datatypes::DataType;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;

use super::chunk::DecodedChunk;

/// Whether the chunk's statistics show that all values fit, and that none is null.
pub(super) fn applies(chunk: &ColumnChunkMetaData, data_type: &DataType) -> bool {
    let Some(Statistics::Int64(statistics)) = chunk.statistics() else { return false };
    let fits = |bound: Option<&i64>| bound.is_some_and(|&bound| i32::try_from(bound).is_ok());
    matches!(data_type, DataType::Int64 | DataType::Decimal128(..))
        && statistics.null_count_opt() == Some(0)
        && fits(statistics.min_opt())
        && fits(statistics.max_opt())
}

/// Returns `None` if the pages have another form, which the library then decodes or refuses.
pub(super) fn decode(
    mut pages: impl PageReader,
    has_levels: bool,
    data_type: &DataType,
    rows: usize,
) -> Option<DecodedChunk> {
    let mut values = Vec::with_capacity(rows);
    while let Some(page) = pages.get_next_page().ok()? {
        let Page::DataPage { buf, num_values, encoding: Encoding::PLAIN, def_level_encoding: Encoding::RLE, .. } = page
        else {
            return None;
        };
        let levels = if has_levels { 4 + u32::from_le_bytes(*buf.first_chunk()?) as usize } else { 0 };
        let (numbers, []) = buf.get(levels..)?.as_chunks::<8>() else { return None };
        if numbers.len() != num_values as usize {
            return None;
        }
        values.extend(numbers.iter().map(|number| i64::from_le_bytes(*number) as i32));
    }
    (values.len() == rows).then(|| DecodedChunk::Narrow { values, data_type: data_type.clone() })
}
