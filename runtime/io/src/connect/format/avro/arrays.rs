//! Converts decoded values to Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array, Int64Array,
    ListArray, NullArray, StringArray, StructArray, make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields, i256};

use super::datum::{Datum, only_branch, read_long};
use super::error::AvroError;
use super::schema::{AvroSchema, AvroType, BytesMeaning, Record};
use crate::base::{Value, values};
use crate::connect::format::decimal::decimal_text;
use crate::connect::format::leaves::union_text;

type Datums<'d> = [&'d Datum<'d>];

/// The `wanted` fields of some records.
pub(super) fn columns(
    schema: &AvroSchema,
    record: &Record,
    wanted: impl Iterator<Item = usize>,
    records: &Datums,
) -> Result<(Fields, Vec<ArrayRef>), AvroError> {
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for index in wanted {
        let (name, avro_type) = &record.fields[index];
        let array = array(schema, avro_type, &Vec::from_iter(records.iter().map(|record| record.part(index))))?;
        fields.push(Field::new(name, array.data_type().clone(), is_nullable(avro_type)));
        arrays.push(array);
    }
    Ok((fields.into(), arrays))
}

fn is_nullable(avro_type: &AvroType) -> bool {
    match avro_type {
        AvroType::Union(branches) => branches.iter().any(is_nullable),
        other => matches!(other, AvroType::Null),
    }
}

fn nulls(datums: &Datums) -> Option<NullBuffer> {
    Some(datums.iter().map(|datum| !matches!(datum, Datum::Null)).collect())
}

fn array(schema: &AvroSchema, avro_type: &AvroType, datums: &Datums) -> Result<ArrayRef, AvroError> {
    let (integers, floats) = (datums.iter().map(|datum| datum.integer()), datums.iter().map(|datum| datum.float()));
    Ok(match avro_type {
        AvroType::Null => Arc::new(NullArray::new(datums.len())),
        AvroType::Boolean => Arc::new(BooleanArray::from_iter(integers.map(|flag| Some(flag? != 0)))),
        AvroType::Integer(data_type) => {
            let numbers: ArrayRef = match data_type.primitive_width() {
                Some(4) => Arc::new(convert::<Int32Array, _, _>(integers, |number| number.try_into().ok())?),
                _ => Arc::new(Int64Array::from_iter(integers)),
            };
            make_array(numbers.to_data().into_builder().data_type(data_type.clone()).build()?)
        }
        AvroType::Float => Arc::new(Float32Array::from_iter(floats.map(|number| Some(number? as f32)))),
        AvroType::Double => Arc::new(Float64Array::from_iter(floats)),
        AvroType::Bytes { meaning, .. } => bytes_array(*meaning, datums)?,
        AvroType::Enum(symbols) => {
            Arc::new(convert::<StringArray, _, _>(integers, |index| symbols.get(usize::try_from(index).ok()?))?)
        }
        AvroType::Array(element) => lists(schema, element, datums)?,
        AvroType::Map(entry) => lists(schema, &AvroType::Record(Arc::clone(entry)), datums)?,
        AvroType::Record(record) => {
            let (fields, arrays) = columns(schema, record, 0..record.fields.len(), datums)?;
            Arc::new(StructArray::try_new_with_length(fields, arrays, nulls(datums), datums.len())?)
        }
        AvroType::Union(branches) if let Some(only) = only_branch(branches) => array(schema, only, datums)?,
        // No one Arrow type holds these. Text fits any declared type, and as JSON also a list or a struct.
        AvroType::Union(_) | AvroType::Recursive(_) => {
            let text = |datum: &&Datum| value(schema, avro_type, datum).map(union_text);
            Arc::new(datums.iter().map(text).collect::<Result<StringArray, _>>()?)
        }
    })
}

/// Collects the values that are not null, each changed by `change`. That returns `None` for an invalid value.
fn convert<A: FromIterator<Option<U>>, T, U>(
    values: impl Iterator<Item = Option<T>>,
    change: impl Fn(T) -> Option<U>,
) -> Result<A, AvroError> {
    let changed = values.map(|value| value.map(|value| change(value).ok_or(AvroError::OutOfRange)).transpose());
    // Arrow's builders need to know the length, which an iterator that may fail does not state.
    Ok(changed.collect::<Result<Vec<_>, _>>()?.into_iter().collect())
}

fn lists(schema: &AvroSchema, element: &AvroType, datums: &Datums) -> Result<ArrayRef, AvroError> {
    let elements = array(schema, element, &Vec::from_iter(datums.iter().flat_map(|datum| datum.parts())))?;
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), is_nullable(element)));
    let offsets = OffsetBuffer::from_lengths(datums.iter().map(|datum| datum.parts().len()));
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, nulls(datums))?))
}

fn bytes_array(meaning: BytesMeaning, datums: &Datums) -> Result<ArrayRef, AvroError> {
    let all = || datums.iter().map(|datum| datum.bytes());
    let texts = |text: &dyn Fn(&[u8]) -> Option<String>| convert::<StringArray, _, _>(all(), text);
    Ok(match meaning {
        BytesMeaning::Binary => Arc::new(BinaryArray::from_iter(all())),
        BytesMeaning::Text => {
            Arc::new(StringArray::try_from_binary(BinaryArray::from_iter(all())).map_err(|_| AvroError::NotUtf8)?)
        }
        BytesMeaning::Decimal { precision: precision @ ..=38, scale } => {
            let limit = 10_u128.pow(precision.into());
            let number = |bytes: &[u8]| unscaled(bytes)?.to_i128().filter(|number| number.unsigned_abs() < limit);
            let numbers: Decimal128Array = convert(all(), number)?;
            Arc::new(numbers.with_precision_and_scale(precision, scale.cast_signed())?)
        }
        BytesMeaning::Decimal { scale, .. } => Arc::new(texts(&|bytes| decimal_text(unscaled(bytes)?, scale.into()))?),
        BytesMeaning::BigDecimal => Arc::new(texts(&big_decimal)?),
        BytesMeaning::Uuid => Arc::new(texts(&|bytes| Some(uuid::Uuid::from_slice(bytes).ok()?.to_string()))?),
        BytesMeaning::Duration => {
            let names = ["months", "days", "milliseconds"];
            let part = |index: usize| {
                let number =
                    |bytes: Option<&[u8]>| Some(i64::from(u32::from_le_bytes(*bytes?.as_chunks().0.get(index)?)));
                Arc::new(Int64Array::from_iter(all().map(number))) as ArrayRef
            };
            let fields = names.iter().map(|name| Field::new(*name, DataType::Int64, false)).collect();
            Arc::new(StructArray::try_new(fields, (0..names.len()).map(part).collect(), nulls(datums))?)
        }
    })
}

/// A big-endian integer in two's complement. `None` if it needs more than 256 bits.
fn unscaled(bytes: &[u8]) -> Option<i256> {
    let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 };
    let (extension, digits) = bytes.split_at(bytes.len().saturating_sub(32));
    let mut wide = [sign; 32];
    wide[32 - digits.len()..].copy_from_slice(digits);
    let fits = extension.iter().all(|byte| *byte == sign) && (wide[0] ^ sign) < 0x80;
    fits.then(|| i256::from_be_bytes(wide))
}

/// The unscaled number as Avro's `bytes`, and then its scale.
fn big_decimal(mut bytes: &[u8]) -> Option<String> {
    let long = |bytes: &mut &[u8]| read_long(|| bytes.split_off_first().copied().ok_or(AvroError::OutOfRange)).ok();
    let length = long(&mut bytes)? as usize;
    let number = unscaled(bytes.split_off(..length)?)?;
    decimal_text(number, long(&mut bytes)?)
}

/// One value of any type.
fn value(schema: &AvroSchema, avro_type: &AvroType, datum: &Datum) -> Result<Value, AvroError> {
    let fields = |record: &Record, datum: &Datum| {
        let field =
            |((name, field), part): (&(String, AvroType), &Datum)| Ok((name.clone(), value(schema, field, part)?));
        record.fields.iter().zip(datum.parts()).map(field).collect::<Result<_, AvroError>>().map(Value::Struct)
    };
    let parts = datum.parts().iter();
    match (avro_type, datum) {
        (_, Datum::Null) => Ok(Value::Null),
        (AvroType::Union(branches), Datum::Branch(index, inner)) => value(schema, &branches[*index], inner),
        (AvroType::Union(branches), _) => value(schema, only_branch(branches).ok_or(AvroError::InvalidSchema)?, datum),
        (AvroType::Record(record), _) => fields(record, datum),
        (AvroType::Recursive(index), _) => fields(&schema.records[*index], datum),
        (AvroType::Array(element), _) => {
            parts.map(|part| value(schema, element, part)).collect::<Result<_, _>>().map(Value::List)
        }
        (AvroType::Map(entry), _) => parts.map(|part| fields(entry, part)).collect::<Result<_, _>>().map(Value::List),
        (AvroType::Integer(DataType::Int32 | DataType::Int64), Datum::Integer(number)) => {
            Ok(Value::Number(number.to_string()))
        }
        (AvroType::Bytes { meaning: BytesMeaning::Text | BytesMeaning::Binary, .. }, Datum::Bytes(bytes))
            if let Ok(text) = str::from_utf8(bytes) =>
        {
            Ok(Value::Text(text.to_owned()))
        }
        _ => {
            values(&array(schema, avro_type, &[datum])?).ok().and_then(|mut one| one.pop()).ok_or(AvroError::OutOfRange)
        }
    }
}
