//! Decodes the rows of `copy … to stdout (format binary)`.

use bytes::Buf;
use elt_plan::{MICROSECONDS_PER_DAY, Type};
use tokio_postgres::Column;
use tokio_postgres::types::Kind;

use super::types::{list_of, scalar_column};
use crate::connect::database::{BatchBuilder, Cell, Dialect, QueryColumn};

/// The days from 1970 to 2000, the year from which the server counts.
pub(super) const EPOCH_DAYS: i32 = 10_957;

const SIGNATURE_AND_FLAGS_BYTES: usize = 15;

pub(super) struct ColumnDecoder {
    /// For an array, the type of its elements.
    data_type: Type,
    is_array: bool,
    /// Whether the query must cast the column to text, because elt lacks its type.
    is_cast: bool,
}

impl ColumnDecoder {
    pub(super) fn of(column: &Column) -> (QueryColumn, ColumnDecoder) {
        let (name, modifier) = (column.name(), i64::from(column.type_modifier()));
        let (scalar, is_array) = match column.type_().kind() {
            // These two only look like arrays.
            Kind::Array(element) if !matches!(column.type_().name(), "int2vector" | "oidvector") => (element, true),
            _ => (column.type_(), false),
        };
        let mut field = scalar_column(name, scalar, modifier);
        let decoder =
            ColumnDecoder { data_type: field.data_type.clone(), is_array, is_cast: field.foreign_type.is_some() };
        if is_array {
            field.data_type = list_of(field.data_type);
        }
        let column_type = column.type_();
        let quoted = |name| Dialect::Postgres.name(name);
        field.foreign_type = field.foreign_type.map(|_| match column_type.schema() {
            "pg_catalog" if !matches!(column_type.name(), "bit" | "char") => column_type.name().to_owned(),
            schema => format!("{}.{}", quoted(schema), quoted(column_type.name())),
        });
        (field, decoder)
    }

    pub(super) fn cast(&self) -> &'static str {
        match (self.is_cast, self.is_array) {
            (false, _) => "",
            (true, false) => "::text",
            (true, true) => "::text[]",
        }
    }

    /// Each arm calls `take` itself, so that the compiler knows the kind of cell there. Returning the cell instead
    /// would copy it through memory, which takes longer than all the rest.
    #[inline(always)]
    fn scalar<'a, T>(&self, mut bytes: &'a [u8], take: impl FnOnce(Cell<'a>) -> T) -> Option<T> {
        let word = |text: &'static str| Cell::Text(text.into());
        Some(match self.data_type {
            Type::Bool => take(Cell::Bool(bytes.try_get_u8().ok()? != 0)),
            Type::Int16 => take(Cell::Integer(bytes.try_get_i16().ok()?.into())),
            Type::Int32 => take(Cell::Integer(bytes.try_get_i32().ok()?.into())),
            Type::Int64 => take(Cell::Integer(bytes.try_get_i64().ok()?)),
            Type::Float32 => take(Cell::Float32(bytes.try_get_f32().ok()?)),
            Type::Float64 => take(Cell::Float64(bytes.try_get_f64().ok()?)),
            Type::Decimal(_, scale) => match numeric(bytes, scale)? {
                Some(digits) => take(Cell::Decimal(digits, scale)),
                None => take(word("NaN")),
            },
            Type::Binary => take(Cell::Bytes(bytes.into())),
            Type::Date => match bytes.try_get_i32().ok()? {
                i32::MAX => take(word("infinity")),
                i32::MIN => take(word("-infinity")),
                days => take(Cell::Date(days.checked_add(EPOCH_DAYS)?)),
            },
            Type::Timestamp | Type::Timestamptz => match bytes.try_get_i64().ok()? {
                i64::MAX => take(word("infinity")),
                i64::MIN => take(word("-infinity")),
                time => match time.checked_add(i64::from(EPOCH_DAYS) * MICROSECONDS_PER_DAY) {
                    Some(time) => take(Cell::Time(time, self.data_type == Type::Timestamptz)),
                    None => take(Cell::Text(format!("{time} microseconds from 2000").into())),
                },
            },
            _ => match simdutf8::basic::from_utf8(bytes) {
                Ok(text) => take(Cell::Text(text.into())),
                Err(_) => take(Cell::Bytes(bytes.into())),
            },
        })
    }

    fn array<'a>(&self, mut bytes: &'a [u8]) -> Option<Cell<'a>> {
        let dimensions = bytes.try_get_u32().ok()?;
        // Skips the flag for nulls and the element type. `length` skips each dimension's lower bound.
        bytes.try_get_u64().ok()?;
        let length = |_| Some((bytes.try_get_u64().ok()? >> 32) as usize);
        match (0..dimensions).map(length).collect::<Option<Vec<_>>>()?.as_slice() {
            [] => Some(Cell::List(Vec::new())),
            lengths => self.items(lengths, &mut bytes),
        }
    }

    fn items<'a>(&self, lengths: &[usize], bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
        match lengths.split_first() {
            Some((&length, inner)) => {
                (0..length).map(|_| self.items(inner, bytes)).collect::<Option<_>>().map(Cell::List)
            }
            None => next_value(bytes)?.map_or(Some(Cell::Null), |value| self.scalar(value, |cell| cell)),
        }
    }
}

/// Decodes one message of a `copy`. Returns false for the trailer that follows the last row, and `None` for a malformed
/// message.
pub(super) fn read_row(
    mut bytes: &[u8],
    is_first: bool,
    decoders: &[ColumnDecoder],
    builder: &mut BatchBuilder,
) -> Option<bool> {
    if is_first {
        bytes = bytes.get(SIGNATURE_AND_FLAGS_BYTES..)?;
        next_value(&mut bytes)?;
    }
    match usize::try_from(bytes.try_get_i16().ok()?) {
        Ok(count) if count == decoders.len() => {}
        Ok(_) => return None,
        Err(_) => return Some(false),
    }
    for (column, decoder) in decoders.iter().enumerate() {
        match next_value(&mut bytes)? {
            None => builder.push(column, &Cell::Null),
            Some(value) if decoder.is_array => builder.push(column, &decoder.array(value)?),
            Some(value) => decoder.scalar(
                value,
                #[inline(always)]
                |cell| builder.push(column, &cell),
            )?,
        }
    }
    bytes.is_empty().then_some(true)
}

/// Reads a length, which is negative for null, and that many bytes.
#[inline]
fn next_value<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

/// A `numeric` is a list of digits in base 10,000. The first is multiplied by 10,000 to the power of `weight`.
/// Returns the unscaled number, or `Some(None)` for NaN.
#[inline(always)]
fn numeric(mut bytes: &[u8], scale: u8) -> Option<Option<i128>> {
    let (count, weight, sign) = (bytes.try_get_u16().ok()?, bytes.try_get_i16().ok()?, bytes.try_get_u16().ok()?);
    bytes.try_get_u16().ok()?;
    // A column with a precision has no infinities.
    if sign >= 0xc000 {
        return Some(None);
    }
    let (digits, _) = bytes.get(..2 * usize::from(count))?.as_chunks();
    // The power of ten by which the last digit is multiplied in the unscaled number.
    let last_power = 4 * (i32::from(weight) + 1 - i32::from(count)) + i32::from(scale);
    let value = small_number(digits, last_power).map(i128::from).or_else(|| large_number(digits, last_power))?;
    Some(Some(if sign == 0 { value } else { -value }))
}

/// `None` if the number needs more than 64 bits, whose arithmetic is several times as slow.
#[inline]
fn small_number(digits: &[[u8; 2]], last_power: i32) -> Option<u64> {
    let append =
        |number: u64, digit: &[u8; 2]| number.checked_mul(10_000)?.checked_add(u16::from_be_bytes(*digit).into());
    let number = digits.iter().try_fold(0, append)?;
    // Dividing by a constant is a multiplication.
    match last_power {
        -3 => Some(number / 1_000),
        -2 => Some(number / 100),
        -1 => Some(number / 10),
        power => number.checked_mul(10_u64.checked_pow(power.try_into().ok()?)?),
    }
}

fn large_number(digits: &[[u8; 2]], last_power: i32) -> Option<i128> {
    digits.iter().rev().zip((last_power..).step_by(4)).try_fold(0_i128, |sum, (digit, power)| {
        let (digit, factor) = (i128::from(u16::from_be_bytes(*digit)), 10_i128.checked_pow(power.unsigned_abs())?);
        sum.checked_add(if power < 0 { digit / factor } else { digit.checked_mul(factor)? })
    })
}
