//! One value that is read from a database or sent to one.

use std::borrow::Cow;

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use chrono::{DateTime, NaiveDate};
use elt_plan::{Column, TextReader, Type, ValueNotation};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float32(f32),
    Float64(f64),
    /// The unscaled number and the scale: `Decimal(150, 2)` is 1.50.
    Decimal(i128, u8),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// Days from 1970.
    Date(i32),
    /// Microseconds from 1970, and whether it is a `timestamptz`.
    Time(i64, bool),
    List(Vec<Cell<'a>>),
}

impl<'a> Cell<'a> {
    /// The value in one row of an array that `BatchBuilder` built, or that has an elt type. A struct becomes a list of
    /// its fields.
    pub fn at(array: &'a dyn Array, row: usize) -> Cell<'a> {
        match array.data_type() {
            _ if array.is_null(row) => Cell::Null,
            DataType::Boolean => Cell::Bool(array.as_boolean().value(row)),
            DataType::Int8 => Cell::Integer(array.as_primitive::<Int8Type>().value(row).into()),
            DataType::Int16 => Cell::Integer(array.as_primitive::<Int16Type>().value(row).into()),
            DataType::Int32 => Cell::Integer(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Cell::Integer(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float32 => Cell::Float32(array.as_primitive::<Float32Type>().value(row)),
            DataType::Float64 => Cell::Float64(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(_, scale) => {
                Cell::Decimal(array.as_primitive::<Decimal128Type>().value(row), scale.unsigned_abs())
            }
            DataType::Utf8 => Cell::Text(array.as_string::<i32>().value(row).into()),
            DataType::Binary => Cell::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::Date32 => Cell::Date(array.as_primitive::<Date32Type>().value(row)),
            DataType::Time64(_) => array_value_to_string(array, row).map_or(Cell::Null, |time| Cell::Text(time.into())),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                Cell::Time(array.as_primitive::<TimestampMicrosecondType>().value(row), zone.is_some())
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let items = list.value_offsets()[row]..list.value_offsets()[row + 1];
                Cell::List(items.map(|item| Cell::at(list.values(), item as usize)).collect())
            }
            DataType::Struct(_) => {
                Cell::List(array.as_struct().columns().iter().map(|field| Cell::at(field, row)).collect())
            }
            _ => Cell::Null,
        }
    }

    pub(crate) fn to_owned_cell(&self) -> Cell<'static> {
        match *self {
            Cell::Null => Cell::Null,
            Cell::Bool(flag) => Cell::Bool(flag),
            Cell::Integer(number) => Cell::Integer(number),
            Cell::Float32(number) => Cell::Float32(number),
            Cell::Float64(number) => Cell::Float64(number),
            Cell::Decimal(digits, scale) => Cell::Decimal(digits, scale),
            Cell::Text(ref text) => Cell::Text(text.to_string().into()),
            Cell::Bytes(ref bytes) => Cell::Bytes(bytes.to_vec().into()),
            Cell::Date(days) => Cell::Date(days),
            Cell::Time(time, is_instant) => Cell::Time(time, is_instant),
            Cell::List(ref items) => Cell::List(items.iter().map(Cell::to_owned_cell).collect()),
        }
    }

    /// Text if the bytes are valid UTF-8, and bytes otherwise.
    pub(crate) fn from_bytes(bytes: &'a [u8]) -> Cell<'a> {
        simdutf8::basic::from_utf8(bytes).map_or(Cell::Bytes(bytes.into()), |text| Cell::Text(text.into()))
    }

    /// Parses a server's text for a number or a time. It stays text unless `data_type` can hold it exactly.
    pub fn parse(text: &'a str, data_type: &Type) -> Cell<'a> {
        let time = || {
            let instant = elt_plan::parse_instant(text).ok()?;
            let has_offset = text.get(19..)?.contains(['+', '-', 'Z']);
            let is_instant = *data_type == Type::Timestamptz;
            (is_instant || !has_offset).then_some(Cell::Time(instant, is_instant)).filter(|_| !has_finer_digits(text))
        };
        let parsed = match *data_type {
            Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 => text.parse().ok().map(Cell::Integer),
            Type::Bool => ["0", "1"].contains(&text).then_some(Cell::Bool(text == "1")),
            Type::Decimal(_, scale) => decimal(text, scale).map(|digits| Cell::Decimal(digits, scale)),
            Type::Date => text.parse::<NaiveDate>().ok().map(|day| Cell::Date(day.to_epoch_days())),
            Type::Timestamp | Type::Timestamptz => time(),
            _ => None,
        };
        parsed.unwrap_or(Cell::Text(text.into()))
    }

    /// Text that `TextReader` reads back as the same value, or `None` for null. A list becomes JSON.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        let float = |text: String| text.replace("inf", "Infinity");
        Some(Cow::Owned(match self {
            Cell::Null => return None,
            Cell::Text(text) => return Some(Cow::Borrowed(text)),
            Cell::Bytes(bytes) => return Some(String::from_utf8_lossy(bytes)),
            Cell::Bool(flag) => flag.to_string(),
            Cell::Integer(number) => number.to_string(),
            Cell::Float32(number) => float(format!("{number:?}")),
            Cell::Float64(number) => float(format!("{number:?}")),
            Cell::Decimal(digits, 0) => digits.to_string(),
            Cell::Decimal(digits, scale) => {
                let all = format!("{:01$}", digits.unsigned_abs(), usize::from(*scale) + 1);
                let (whole, fraction) = all.split_at(all.len() - usize::from(*scale));
                format!("{}{whole}.{fraction}", if *digits < 0 { "-" } else { "" })
            }
            Cell::Date(days) => NaiveDate::from_epoch_days(*days)
                .map_or_else(|| format!("{days} days from 1970"), |day| day.to_string()),
            Cell::Time(time, is_instant) => match DateTime::from_timestamp_micros(*time) {
                Some(time) => format!("{}{}", time.naive_utc(), if *is_instant { "Z" } else { "" }),
                None => format!("{time} microseconds from 1970"),
            },
            Cell::List(items) => format!("[{}]", items.iter().map(Cell::json).collect::<Vec<_>>().join(",")),
        }))
    }

    /// As `text`, but a decimal has no trailing zeros, so that its text does not depend on its scale.
    pub(crate) fn shortest_text(&self) -> Option<Cow<'_, str>> {
        match self {
            Cell::Decimal(_, 1..) => Some(self.text()?.trim_end_matches('0').trim_end_matches('.').to_owned().into()),
            _ => self.text(),
        }
    }

    pub(super) fn json(&self) -> String {
        match (self, self.text()) {
            (_, None) => "null".to_owned(),
            (Cell::Bool(_) | Cell::Integer(_) | Cell::Decimal(..) | Cell::List(_), Some(text)) => text.into_owned(),
            (Cell::Bytes(bytes), _) => format!("\"\\\\x{}\"", hex(bytes)),
            (_, Some(text)) => serde_json::Value::from(text).to_string(),
        }
    }

    /// The approximate size in bytes.
    #[inline(always)]
    pub fn size(&self) -> usize {
        /// With the recursion in `size` itself, that could not be inlined.
        #[inline(never)]
        fn total(items: &[Cell]) -> usize {
            items.iter().map(Cell::size).sum()
        }
        match self {
            Cell::Text(text) => text.len() + 4,
            Cell::Bytes(bytes) => bytes.len() + 4,
            Cell::List(items) => total(items) + 4,
            _ => 8,
        }
    }

    /// Converts the cells to the type of `column`. A cell that does not fit becomes null.
    pub(crate) fn read_as(cells: &[Cell], column: &Column) -> arrow::array::ArrayRef {
        let texts: Vec<_> = cells.iter().map(Cell::text).collect();
        TextReader::new(column, &ValueNotation::default()).read(texts.iter().map(Option::as_deref)).0
    }

    /// The nanoseconds beyond whole microseconds in the text of a time: 789 for `12:00:00.123456789`.
    pub(crate) fn finer_digits(text: &str) -> i128 {
        format!("{:0<3.3}", digits_past_microseconds(text)).parse().unwrap_or(0)
    }

    /// PostgreSQL's notation for bytes, such as `\x00ff`.
    pub(crate) fn hex_text(bytes: &[u8]) -> String {
        format!("\\x{}", hex(bytes))
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

fn digits_past_microseconds(time: &str) -> &str {
    let fraction =
        time.split_once(':').and_then(|(_, clock)| clock.split_once(['.', ','])).map_or("", |(_, rest)| rest);
    fraction
        .split(|character: char| !character.is_ascii_digit())
        .next()
        .and_then(|digits| digits.get(6..))
        .unwrap_or("")
}

fn has_finer_digits(time: &str) -> bool {
    digits_past_microseconds(time).bytes().any(|digit| digit != b'0')
}

fn decimal(text: &str, scale: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (fraction, width) = (fraction.trim_end_matches('0'), usize::from(scale));
    let has_digits = text.bytes().any(|byte| byte.is_ascii_digit());
    (has_digits && fraction.len() <= width).then(|| format!("{whole}{fraction:0<width$}").parse().ok())?
}
