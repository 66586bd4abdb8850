//! Our own encoder for one column of a row group. It supports the flat types that make up most tables.
//!
//! It encodes a whole column at once. The `parquet` crate's encoder is slower, since it passes each value through
//! layers that only nested types need. On two cores, the benchmark `load` takes 2.9 s with this encoder and 3.9 s with
//! that one, and the files have the same size.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::runs::{pack, put_length};
use super::values::{Dictionary, PlainValue, Values};

/// In statistics, a longer text is truncated to this length.
const MAX_BOUND_BYTES: usize = 64;
/// Enough for the header of one of our pages.
const MAX_HEADER_BYTES: usize = 40;

pub(super) fn supports(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Int32 | Int64 | Date32 | Timestamp(TimeUnit::Microsecond, _) | Decimal128(..=18, _) | Utf8)
}

/// A chunk's bytes, and what the file's footer says of them.
pub(super) type EncodedColumn = (Bytes, ColumnCloseResult);

/// Encodes a column chunk. Each array in `pages` becomes one data page.
pub(super) fn encode(pages: &[ArrayRef], column: ColumnDescPtr) -> Result<EncodedColumn> {
    let rows = pages.iter().map(|page| PageRows { count: page.len(), nulls: page.nulls().cloned() });
    let chunk = ColumnChunk { pages: rows.collect(), column };
    match (pages.first().map(|page| page.data_type()), chunk.column.physical_type()) {
        (Some(DataType::Int32), _) => chunk.numbers(present::<Int32Type, _>(pages, |number| number)),
        (Some(DataType::Date32), _) => chunk.numbers(present::<Date32Type, _>(pages, |days| days)),
        (Some(DataType::Int64), _) => chunk.numbers(present::<Int64Type, _>(pages, |number| number)),
        (Some(DataType::Timestamp(..)), _) => chunk.numbers(present::<TimestampMicrosecondType, _>(pages, |time| time)),
        (Some(DataType::Decimal128(..)), Physical::INT32) => {
            chunk.numbers(present::<Decimal128Type, _>(pages, |digits| digits as i32))
        }
        (Some(DataType::Decimal128(..)), _) => {
            chunk.numbers(present::<Decimal128Type, _>(pages, |digits| digits as i64))
        }
        _ => chunk.texts(present_texts(pages)),
    }
}

/// The values that are not null.
fn present<T: ArrowPrimitiveType, S: PlainValue<'static>>(
    pages: &[ArrayRef],
    stored: impl Fn(T::Native) -> S + Copy,
) -> Values<S> {
    let mut values = Vec::with_capacity(pages.iter().map(|page| page.len()).sum());
    for page in pages.iter().map(|page| page.as_primitive::<T>()) {
        match page.null_count() {
            0 => values.extend(page.values().iter().copied().map(stored)),
            _ => values.extend(page.iter().flatten().map(stored)),
        }
    }
    Values::of(values)
}

fn present_texts(pages: &[ArrayRef]) -> Values<&[u8]> {
    let mut values: Vec<&[u8]> = Vec::with_capacity(pages.iter().map(|page| page.len()).sum());
    for page in pages.iter().map(|page| page.as_string::<i32>()) {
        let bytes = page.value_data();
        match page.null_count() {
            0 => values
                .extend(page.value_offsets().array_windows().map(|&[start, end]| &bytes[start as usize..end as usize])),
            _ => values.extend(page.iter().flatten().map(str::as_bytes)),
        }
    }
    Values::of(values)
}

/// The rows of one data page, without their values.
pub(super) struct PageRows {
    pub(super) count: usize,
    pub(super) nulls: Option<NullBuffer>,
}

impl PageRows {
    /// How many of the rows are not null.
    pub(super) fn values(&self) -> usize {
        self.count - self.nulls.as_ref().map_or(0, NullBuffer::null_count)
    }

    /// For each of these ascending rows, the index of its value. A null has no value.
    pub(super) fn value_indices(&self, rows: &[usize]) -> impl Iterator<Item = Option<usize>> {
        let (mut counted_rows, mut values) = (0, 0);
        rows.iter().map(move |&row| {
            let Some(nulls) = &self.nulls else { return Some(row) };
            values += nulls.inner().slice(counted_rows, row - counted_rows).count_set_bits();
            counted_rows = row;
            nulls.is_valid(row).then_some(values)
        })
    }
}

pub(super) struct ColumnChunk {
    pub(super) pages: Vec<PageRows>,
    pub(super) column: ColumnDescPtr,
}

impl ColumnChunk {
    fn null_count(&self) -> u64 {
        self.pages.iter().map(|page| (page.count - page.values()) as u64).sum()
    }

    pub(super) fn numbers<'a, T: PlainValue<'a> + Ord>(&self, values: Values<T>) -> Result<EncodedColumn>
    where
        Statistics: From<ValueStatistics<T>>,
    {
        let (distinct, nulls) = (values.entries(), Some(self.null_count()));
        let ends = distinct.first().map(|&first| {
            distinct.iter().fold((first, first), |(least, greatest), &one| (least.min(one), greatest.max(one)))
        });
        let (least, greatest) = ends.unzip();
        let statistics =
            ValueStatistics::new(least, greatest, None, nulls, false).with_backwards_compatible_min_max(true);
        self.write(&values, statistics.into())
    }

    pub(super) fn texts(&self, values: Values<&[u8]>) -> Result<EncodedColumn> {
        let (distinct, nulls) = (values.entries(), Some(self.null_count()));
        let (mut least, mut greatest) = (distinct.first().copied(), distinct.first().copied());
        if let (Some(least), Some(greatest)) = (&mut least, &mut greatest) {
            // The first four bytes decide nearly every comparison.
            let start = |text: &[u8]| text.first_chunk().map(|bytes| u32::from_be_bytes(*bytes));
            let (mut low, mut high) = (start(least), start(greatest));
            for &text in distinct {
                let own = start(text);
                if (own <= low || low.is_none()) && text < *least {
                    (*least, low) = (text, own);
                } else if (own >= high || own.is_none()) && text > *greatest {
                    (*greatest, high) = (text, own);
                }
            }
        }
        let is_exact = |bound: Option<&[u8]>| bound.is_some_and(|bound| bound.len() <= MAX_BOUND_BYTES);
        let statistics = ValueStatistics::new(
            least.map(|text| bound(text, false)),
            greatest.map(|text| bound(text, true)),
            None,
            nulls,
            false,
        );
        self.write(&values, statistics.with_min_is_exact(is_exact(least)).with_max_is_exact(is_exact(greatest)).into())
    }

    fn write<'a, T: PlainValue<'a>>(&self, values: &Values<T>, statistics: Statistics) -> Result<EncodedColumn> {
        let (mut values, dictionary) = match values {
            Values::Plain(values) => (values.as_slice(), None),
            Values::Indexed(dictionary) => (&[][..], Some(dictionary)),
        };
        let (mut pages, mut snappy, mut room) = (Vec::new(), snap::raw::Encoder::new(), Vec::new());
        let mut put = |body: &[u8], page: &dyn Fn(Bytes) -> Page| {
            room.resize(snap::raw::max_compress_len(body.len()).max(room.len()), 0);
            let length = snappy.compress(body, &mut room).map_err(|error| ParquetError::External(error.into()))?;
            pages.push(CompressedPage::new(page(Bytes::copy_from_slice(&room[..length])), body.len()));
            Ok::<_, ParquetError>(())
        };
        let (mut body, mut indices) = (Vec::new(), &[][..]);
        if let Some(Dictionary { entries, indices: all }) = &dictionary {
            T::put(entries, &mut body);
            let num_values = entries.len() as u32;
            put(&body, &|buf| Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false })?;
            indices = all;
        }
        let encoding = if dictionary.is_some() { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
        for page in &self.pages {
            body.clear();
            if self.column.max_def_level() > 0 {
                put_levels(page, &mut body);
            }
            let count = page.values();
            match &dictionary {
                Some(dictionary) => {
                    body.push(dictionary.width());
                    pack(indices.split_off(..count).ok_or_else(too_few_values)?, dictionary.width(), &mut body);
                }
                None => T::put(values.split_off(..count).ok_or_else(too_few_values)?, &mut body),
            }
            let (num_values, levels) = (page.count as u32, Encoding::RLE);
            put(&body, &|buf| Page::DataPage {
                buf,
                num_values,
                encoding,
                def_level_encoding: levels,
                rep_level_encoding: levels,
                statistics: None,
            })?;
        }
        let size = pages.iter().map(|page| page.compressed_size() + MAX_HEADER_BYTES).sum();
        let (mut sink, mut written) = (TrackedWrite::new(Vec::with_capacity(size)), Vec::new());
        for page in pages {
            written.push(SerializedPageWriter::new(&mut sink).write_page(page)?);
        }
        let plain_size = written.iter().map(|page| page.uncompressed_size as i64).sum();
        let data_offset = written.first().filter(|_| dictionary.is_some()).map_or(0, |page| page.bytes_written as i64);
        let (bytes, rows) =
            (Bytes::from(sink.into_inner()?), self.pages.iter().map(|page| page.count as u64).sum::<u64>());
        let metadata = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression(Compression::SNAPPY)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_num_values(rows.cast_signed())
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(plain_size)
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(data_offset)
            .set_statistics(statistics)
            .build()?;
        let (bytes_written, bloom_filter, column_index, offset_index) = (bytes.len() as u64, None, None, None);
        Ok((
            bytes,
            ColumnCloseResult { bytes_written, rows_written: rows, metadata, bloom_filter, column_index, offset_index },
        ))
    }
}

fn too_few_values() -> ParquetError {
    ParquetError::General("a column has fewer values than its pages".to_owned())
}

/// Writes the definition levels, which say which rows are not null. Their length in bytes comes first.
fn put_levels(page: &PageRows, body: &mut Vec<u8>) {
    let mut levels = Vec::new();
    match page.nulls.as_ref().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => pack(&Vec::from_iter(nulls.iter().map(u16::from)), 1, &mut levels),
        None => {
            put_length(page.count << 1, &mut levels);
            levels.push(1);
        }
    }
    body.extend((levels.len() as u32).to_le_bytes());
    body.extend(levels);
}

/// Truncates a text for statistics. The result is at most `text`, or at least `text` for the `upper` bound.
fn bound(text: &[u8], upper: bool) -> ByteArray {
    if text.len() <= MAX_BOUND_BYTES {
        return text.to_vec().into();
    }
    let mut start = text[..MAX_BOUND_BYTES].utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned();
    while upper && let Some(last) = start.pop() {
        if let Some(next) = (last..=char::MAX).nth(1) {
            start.push(next);
            break;
        }
    }
    if upper && start.is_empty() { text.to_vec() } else { start.into_bytes() }.into()
}
