//! Arrow has several layouts for the same values, such as four for strings. This converts each to the one that the
//! Parquet reader returns, so that `typing/` needs to know only that one.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions, StringArray, StructArray, UnionArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use arrow::error::ArrowError;

use crate::base::values;
use crate::connect::format::leaves::{union_text, uuids};

pub(super) fn plain_rows(rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let (fields, columns) = plain_columns(rows.schema_ref().fields(), rows.columns())?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
}

fn plain_columns(fields: &Fields, columns: &[ArrayRef]) -> Result<(Fields, Vec<ArrayRef>), ArrowError> {
    let plain = fields.iter().zip(columns).map(|(field, column)| plain(field, column));
    let (fields, columns): (Vec<FieldRef>, _) = plain.collect::<Result<Vec<_>, _>>()?.into_iter().unzip();
    Ok((fields.into(), columns))
}

fn plain(field: &Field, array: &ArrayRef) -> Result<(FieldRef, ArrayRef), ArrowError> {
    let array: ArrayRef = match array.data_type() {
        DataType::LargeUtf8 | DataType::Utf8View => cast(array, &DataType::Utf8)?,
        DataType::LargeBinary | DataType::BinaryView => cast(array, &DataType::Binary)?,
        DataType::FixedSizeBinary(16) if field.extension_type_name() == Some("arrow.uuid") => uuids(array),
        DataType::Date64 => cast(array, &DataType::Date32)?,
        &DataType::Decimal32(precision, scale) | &DataType::Decimal64(precision, scale) => {
            cast(array, &DataType::Decimal128(precision, scale))?
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            return plain(field, &arrow::compute::take(dictionary.values(), dictionary.keys(), None)?);
        }
        DataType::RunEndEncoded(_, values) => return plain(field, &cast(array, values.data_type())?),
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _)
        | DataType::ListView(element)
        | DataType::LargeListView(element) => {
            let lists = cast(array, &DataType::LargeList(Arc::clone(element)))?;
            let lists = lists.as_list::<i64>();
            plain_lists(element, lists.values(), lists.offsets()[0] as usize, lists.offsets().lengths(), lists.nulls())?
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            let parts = maps.entries().fields().iter().zip(["key", "value"]);
            let parts: Fields = parts.map(|(part, name)| part.as_ref().clone().with_name(name)).collect();
            let entries: ArrayRef = Arc::new(StructArray::try_new(parts, maps.entries().columns().to_vec(), None)?);
            let element = Field::new_list_field(entries.data_type().clone(), false);
            plain_lists(&element, &entries, maps.offsets()[0] as usize, maps.offsets().lengths(), maps.nulls())?
        }
        DataType::Struct(fields) => {
            let (fields, columns) = plain_columns(fields, array.as_struct().columns())?;
            Arc::new(StructArray::try_new_with_length(fields, columns, array.nulls().cloned(), array.len())?)
        }
        DataType::Union(fields, _) => {
            let (unions, fields) = (array.as_union(), Vec::from_iter(fields.iter()));
            Arc::new((0..unions.len()).map(|row| text_of(unions, &fields, row)).collect::<Result<StringArray, _>>()?)
        }
        _ => Arc::clone(array),
    };
    let nullable = field.is_nullable() || array.logical_null_count() > 0;
    Ok((Arc::new(Field::new(field.name(), array.data_type().clone(), nullable)), array))
}

/// A slice of an array of lists still has the elements of all of them. Only its own, from `start` on, are converted.
fn plain_lists(
    element: &Field,
    elements: &ArrayRef,
    start: usize,
    lengths: impl Iterator<Item = usize>,
    nulls: Option<&NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
    let (element, elements) = plain(element, &elements.slice(start, offsets[offsets.len() - 1] as usize))?;
    Ok(Arc::new(ListArray::try_new(element, offsets, elements, nulls.cloned())?))
}

fn text_of(unions: &UnionArray, fields: &[(i8, &FieldRef)], row: usize) -> Result<Option<String>, ArrowError> {
    let invalid = || ArrowError::InvalidArgumentError("a value of a union is out of range".to_owned());
    let (_, field) = fields.iter().find(|(id, _)| *id == unions.type_id(row)).ok_or_else(invalid)?;
    let (_, value) = plain(field, &unions.value(row))?;
    // Bytes would be formatted in hex.
    if let Some(Some(Ok(text))) =
        value.as_binary_opt::<i32>().and_then(|bytes| bytes.iter().next()).map(|bytes| bytes.map(str::from_utf8))
    {
        return Ok(Some(text.to_owned()));
    }
    Ok(values(&value).map_err(|_| invalid())?.pop().and_then(union_text))
}
