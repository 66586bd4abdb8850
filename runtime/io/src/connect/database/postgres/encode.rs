//! Encodes Arrow arrays as the rows of `copy … from stdin (format binary)`.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, ListArray};
use arrow::datatypes::*;
use bytes::BufMut;
use elt_plan::MICROSECONDS_PER_DAY;
use tokio_postgres::types::Type;

use super::binary::EPOCH_DAYS;
use crate::base::{Error, Result};

/// The signature, no flags, and no extension.
pub(super) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const TRAILER: &[u8] = &[0xff, 0xff];

const NULL_LENGTH: i32 = -1;
const JSONB_VERSION: u8 = 1;

/// Appends the length and the bytes of the value in one row.
type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub(super) struct RowEncoder<'a> {
    columns: Vec<Encoder<'a>>,
}

impl<'a> RowEncoder<'a> {
    /// `types` are the SQL types of the table's columns. The server converts nothing, so each must match its array.
    pub(super) fn new(columns: &'a [ArrayRef], types: &[String]) -> Result<RowEncoder<'a>> {
        let column = |(array, sql_type): (&'a ArrayRef, &String)| match array.as_string_opt::<i64>() {
            Some(texts) if sql_type == "jsonb" => Ok(nullable(texts, |row, out| {
                out.put_i32(length(1 + texts.value(row).len()));
                out.put_u8(JSONB_VERSION);
                out.extend_from_slice(texts.value(row).as_bytes());
            })),
            _ => array.as_list_opt().map_or_else(|| Ok(scalars(array)?.1), lists),
        };
        Ok(RowEncoder { columns: columns.iter().zip(types).map(column).collect::<Result<_>>()? })
    }

    pub(super) fn encode(&self, row: usize, out: &mut Vec<u8>) {
        // A table has at most 1,600 columns.
        out.extend_from_slice(&(self.columns.len() as u16).to_be_bytes());
        self.columns.iter().for_each(|encode| encode(row, out));
    }
}

/// The server refuses any value of more than 1 GiB, so it also refuses one whose length does not fit.
fn length(bytes: usize) -> i32 {
    i32::try_from(bytes).unwrap_or(i32::MAX)
}

#[inline]
fn put_value(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&length(bytes.len()).to_be_bytes());
    out.extend_from_slice(bytes);
}

fn nullable<'a>(array: &'a dyn Array, encode: impl Fn(usize, &mut Vec<u8>) + 'a) -> Encoder<'a> {
    let nulls = array.nulls();
    Box::new(move |row, out| match nulls {
        Some(nulls) if nulls.is_null(row) => out.extend_from_slice(&NULL_LENGTH.to_be_bytes()),
        _ => encode(row, out),
    })
}

fn fixed<'a, T: ArrowPrimitiveType, const WIDTH: usize>(
    array: &'a dyn Array,
    bytes: impl Fn(T::Native) -> [u8; WIDTH] + 'a,
) -> Encoder<'a> {
    let values = array.as_primitive::<T>().values();
    nullable(array, move |row, out| put_value(out, &bytes(values[row])))
}

/// Returns the server's type for the values too.
fn scalars(array: &dyn Array) -> Result<(Type, Encoder<'_>)> {
    // The least number means `-infinity`. The next one is out of range, so the server refuses it.
    let day = |days: i32| days.saturating_sub(EPOCH_DAYS).max(i32::MIN + 1).to_be_bytes();
    let instant =
        |time: i64| time.saturating_sub(i64::from(EPOCH_DAYS) * MICROSECONDS_PER_DAY).max(i64::MIN + 1).to_be_bytes();
    Ok(match array.data_type() {
        DataType::Boolean => {
            let flags = array.as_boolean();
            (Type::BOOL, nullable(array, |row, out| put_value(out, &[flags.value(row).into()])))
        }
        DataType::Int8 => (Type::INT2, fixed::<Int8Type, 2>(array, |number| i16::from(number).to_be_bytes())),
        DataType::Int16 => (Type::INT2, fixed::<Int16Type, 2>(array, i16::to_be_bytes)),
        DataType::Int32 => (Type::INT4, fixed::<Int32Type, 4>(array, i32::to_be_bytes)),
        DataType::Int64 => (Type::INT8, fixed::<Int64Type, 8>(array, i64::to_be_bytes)),
        DataType::Float32 => (Type::FLOAT4, fixed::<Float32Type, 4>(array, f32::to_be_bytes)),
        DataType::Float64 => (Type::FLOAT8, fixed::<Float64Type, 8>(array, f64::to_be_bytes)),
        &DataType::Decimal128(_, scale @ 0..) => {
            let numbers = array.as_primitive::<Decimal128Type>();
            (Type::NUMERIC, nullable(array, move |row, out| put_numeric(out, numbers.value(row), scale.unsigned_abs())))
        }
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            (Type::TEXT, nullable(array, |row, out| put_value(out, texts.value(row).as_bytes())))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            (Type::BYTEA, nullable(array, |row, out| put_value(out, values.value(row))))
        }
        DataType::Date32 => (Type::DATE, fixed::<Date32Type, 4>(array, day)),
        DataType::Time64(TimeUnit::Microsecond) => {
            (Type::TIME, fixed::<Time64MicrosecondType, 8>(array, i64::to_be_bytes))
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let own = if zone.is_some() { Type::TIMESTAMPTZ } else { Type::TIMESTAMP };
            (own, fixed::<TimestampMicrosecondType, 8>(array, instant))
        }
        other => return Err(Error::bug(format!("PostgreSQL has no binary form for {other}"))),
    })
}

/// Each list becomes an array with one dimension, whose first index is 1.
fn lists(lists: &ListArray) -> Result<Encoder<'_>> {
    let (item_type, encode_item) = scalars(lists.values())?;
    Ok(nullable(lists, move |row, out| {
        let items = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
        let (start, has_nulls) = (out.len(), items.clone().any(|item| lists.values().is_null(item)));
        // The first number is the value's length, which is filled in below.
        for number in [0, 1, has_nulls.into(), item_type.oid().cast_signed(), length(items.len()), 1] {
            out.put_i32(number);
        }
        items.for_each(|item| encode_item(item, out));
        let bytes = length(out.len() - start - 4);
        out[start..start + 4].copy_from_slice(&bytes.to_be_bytes());
    }))
}

/// A `numeric` is a list of digits in base 10,000, with the decimal point between two of them.
fn put_numeric(out: &mut Vec<u8>, unscaled: i128, scale: u8) {
    const NEGATIVE: u16 = 0x4000;
    // The 39 decimal digits of an `i128`, and up to three zeros that fill the last group.
    const MAX_DIGITS: usize = 11;
    // Dividing 128 bits takes several times as long, and most numbers need fewer.
    let divide = |number: u128, divisor: u16| match u64::try_from(number) {
        Ok(small) => (u128::from(small / u64::from(divisor)), (small % u64::from(divisor)) as u16),
        Err(_) => (number / u128::from(divisor), (number % u128::from(divisor)) as u16),
    };
    let (mut rest, mut digits, mut count) = (unscaled.unsigned_abs(), [0_u16; MAX_DIGITS], 0);
    while rest > 0 {
        (rest, digits[count]) = match (count, scale % 4) {
            (0, places @ 1..) => {
                let (rest, last) = divide(rest, 10_u16.pow(places.into()));
                (rest, last * 10_u16.pow((4 - places).into()))
            }
            _ => divide(rest, 10_000),
        };
        count += 1;
    }
    let weight = count as i16 - 1 - i16::from(scale.div_ceil(4));
    let header = [count as u16, weight.cast_unsigned(), if unscaled < 0 { NEGATIVE } else { 0 }, scale.into()];
    out.extend_from_slice(&length(2 * (header.len() + count)).to_be_bytes());
    header.iter().chain(digits[..count].iter().rev()).for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
}
