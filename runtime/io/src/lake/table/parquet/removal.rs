//! Removes rows from a column chunk without converting its values to Arrow and back.
//!
//! The dictionary and the statistics of the new chunk have only the values that remain, since a removed row may be one
//! that is being erased.

use arrow::array::{Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Int32Array, Int64Array, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;
use parquet::basic::Type as Physical;
use parquet::column::page::Page;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use super::column::{self, ColumnChunk, PageRows};
use super::decode;
use super::reader::{ParquetReader, chunk_ranges};
use super::row_group::{ColumnRows, moved_to_start};
use super::values::{PlainValue, Values};
use crate::base::Context;

/// For each column of a row group, its chunk without the rows, and their values. `rows` must be sorted and distinct. A
/// column is `None` if it has a type or an encoding that our encoder does not write.
pub(in crate::lake::table) async fn remove_from_group(
    source: &mut ParquetReader,
    group: usize,
    schema: &Schema,
    rows: &[usize],
) -> crate::base::Result<Vec<Option<(ColumnRows, ArrayRef)>>> {
    let footer = source.metadata().await?;
    let (group, layout) = (footer.row_group(group), footer.file_metadata().schema_descr());
    let root = |leaf: usize| layout.get_column_root_idx(leaf);
    let is_supported = |leaf: &usize| column::supports(schema.field(root(*leaf)).data_type());
    let (leaves, ranges) = (Vec::from_iter((0..group.num_columns()).filter(is_supported)), chunk_ranges(group));
    let chunks = source.chunks(&Vec::from_iter(leaves.iter().map(|&leaf| ranges[leaf].clone()))).await?;
    let mut columns = Vec::from_iter(schema.fields().iter().map(|_| None));
    for (leaf, bytes) in leaves.into_iter().zip(chunks) {
        let split = remove_rows(bytes, group.column(leaf), schema.field(root(leaf)).data_type(), rows);
        columns[root(leaf)] = split.context("cannot delete rows from a file")?;
    }
    Ok(columns)
}

fn remove_rows(
    bytes: Bytes,
    metadata: &ColumnChunkMetaData,
    data_type: &DataType,
    rows: &[usize],
) -> Result<Option<(ColumnRows, ArrayRef)>> {
    let pages = decode::pages(bytes, &moved_to_start(metadata)?)?;
    let is_decimal = matches!(data_type, DataType::Decimal128(..));
    let (chunk, removed) = match metadata.column_type() {
        Physical::INT32 => {
            let Some((chunk, values, removed)) = split::<i32>(&pages, metadata, rows)? else { return Ok(None) };
            (chunk.numbers(values)?, if is_decimal { decimals(removed) } else { Int32Array::from(removed).into() })
        }
        Physical::INT64 => {
            let Some((chunk, values, removed)) = split::<i64>(&pages, metadata, rows)? else { return Ok(None) };
            (chunk.numbers(values)?, if is_decimal { decimals(removed) } else { Int64Array::from(removed).into() })
        }
        Physical::BYTE_ARRAY => {
            let Some((chunk, values, removed)) = split::<&[u8]>(&pages, metadata, rows)? else { return Ok(None) };
            (chunk.texts(values)?, BinaryArray::from(removed).into_data())
        }
        _ => return Ok(None),
    };
    let removed = removed.into_builder().data_type(data_type.clone()).build()?;
    Ok(Some((ColumnRows::Encoded(Box::new(chunk)), make_array(removed))))
}

fn decimals(digits: Vec<Option<impl Into<i128>>>) -> arrow::array::ArrayData {
    Decimal128Array::from_iter(digits.into_iter().map(|digits| digits.map(Into::into))).into_data()
}

/// The pages and the values that remain, and the value of each removed row.
type SplitChunk<T> = (ColumnChunk, Values<T>, Vec<Option<T>>);

fn split<'a, T: PlainValue<'a>>(
    pages: &'a [Page],
    metadata: &ColumnChunkMetaData,
    mut rows: &[usize],
) -> Result<Option<SplitChunk<T>>> {
    let column = metadata.column_descr_ptr();
    let Some((mut pages, mut values)) = decode::values::<T>(pages, column.max_def_level() > 0) else { return Ok(None) };
    // For each removed row, the index of its value. A null has no value.
    let (mut indices, mut first_row, mut first_value) = (Vec::with_capacity(rows.len()), 0, 0);
    for page in &mut pages {
        let (own, later) = rows.split_at(rows.partition_point(|&row| row < first_row + page.count));
        let own = Vec::from_iter(own.iter().map(|row| row - first_row));
        indices.extend(page.value_indices(&own).map(|index| Some(first_value + index?)));
        (rows, first_row, first_value) = (later, first_row + page.count, first_value + page.values());
        *page = without_rows(page, &own)?;
    }
    pages.retain(|page| page.count > 0);
    let removed = indices.iter().map(|index| index.map(|index| values.get(index))).collect();
    values.remove(&Vec::from_iter(indices.into_iter().flatten()));
    Ok(rows.is_empty().then_some((ColumnChunk { pages, column }, values, removed)))
}

fn without_rows(page: &PageRows, rows: &[usize]) -> Result<PageRows> {
    let count = page.count - rows.len();
    let Some(nulls) = &page.nulls else { return Ok(PageRows { count, nulls: None }) };
    let mut removed = rows.iter().peekable();
    let stays = BooleanBuffer::collect_bool(page.count, |row| removed.next_if_eq(&&row).is_none());
    let is_valid = filter(&BooleanArray::from(nulls.inner().clone()), &stays.into())?;
    let is_valid = BooleanArray::from(is_valid.into_data()).into_parts().0;
    Ok(PageRows { count, nulls: Some(NullBuffer::new(is_valid)) })
}
