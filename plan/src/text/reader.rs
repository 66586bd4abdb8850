//! Reads a column of texts as values of one type.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, NullBufferBuilder, PrimitiveArray, StringBuilder};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use serde::Serialize;

use super::error::{Advice, ValueError};
use super::excerpt::excerpt;
use super::number::NumberNotation;
use super::spans::{ValueSpan, copy_strings};
use super::time::{Century, MICROSECONDS_PER_DAY, TimeFormat};
use crate::types::{Column, Type};

/// How a source writes its values.
#[derive(Clone, Debug, Serialize)]
pub struct ValueNotation {
    pub nulls: Vec<String>,
    /// Whether an empty field is its type's default.
    pub type_defaults: bool,
    pub decimal: char,
    pub thousands: Option<char>,
    pub date_format: Option<String>,
    pub timestamp_format: Option<String>,
    /// It comes from the batch and is not a setting, so it is in no fingerprint.
    #[serde(skip)]
    pub century: Century,
}

impl Default for ValueNotation {
    fn default() -> Self {
        ValueNotation {
            nulls: Vec::new(),
            type_defaults: false,
            decimal: '.',
            thousands: None,
            date_format: None,
            timestamp_format: None,
            century: Century::default(),
        }
    }
}

/// Reads one column's values.
#[derive(Debug)]
pub struct TextReader {
    data_type: Type,
    nullable: bool,
    nulls: Vec<String>,
    max_null_bytes: usize,
    type_defaults: bool,
    notation: NumberNotation,
    format: TimeFormat,
    advice: Advice,
}

/// The row of each value that did not fit, and the reason.
pub type InvalidValues = Vec<(usize, String)>;

impl TextReader {
    pub fn new(column: &Column, notation: &ValueNotation) -> TextReader {
        let fallback = match column.data_type {
            Type::Date => &notation.date_format,
            Type::Time => &None,
            _ => &notation.timestamp_format,
        };
        TextReader {
            data_type: column.data_type.clone(),
            nullable: column.nullable,
            nulls: notation.nulls.clone(),
            max_null_bytes: notation.nulls.iter().map(String::len).max().unwrap_or(0),
            type_defaults: notation.type_defaults,
            notation: NumberNotation {
                decimal: notation.decimal,
                thousands: notation.thousands,
                refuses_shortened: false,
            },
            format: TimeFormat::new(column.format.as_deref().or(fallback.as_deref()), notation.century),
            advice: Advice::FormatOptions,
        }
    }

    /// For text that may have been through a spreadsheet: `4.00638E+12` then fits no integer or decimal.
    pub fn refusing_shortened(mut self) -> TextReader {
        self.notation.refuses_shortened = true;
        self
    }

    /// For text that is not in a file, where the options of a format cannot help.
    pub fn with_advice(mut self, advice: Advice) -> TextReader {
        self.advice = advice;
        self
    }

    /// Whether the text is empty or one of the `nulls`.
    pub fn is_missing(&self, text: &str) -> bool {
        let text = text.trim();
        text.is_empty() || self.nulls.iter().any(|null| null == text)
    }

    /// A value that does not fit is null in the array.
    pub fn read<'a>(&self, values: impl ExactSizeIterator<Item = Option<&'a str>>) -> (ArrayRef, InvalidValues) {
        // What `type_defaults` gives for a date: 1900-01-01.
        const DEFAULT_DAY: i32 = -25_567;
        let (notation, format) = (self.notation, &self.format);
        let mut invalid = InvalidValues::new();
        let found = &mut invalid;
        let array: ArrayRef = match self.data_type {
            Type::Int8 => self.integers::<Int8Type>(values, found),
            Type::Int16 => self.integers::<Int16Type>(values, found),
            Type::Int32 => self.integers::<Int32Type>(values, found),
            Type::Int64 => self.integers::<Int64Type>(values, found),
            Type::Float32 => self.primitives::<Float32Type>(values, 0.0, found, |_| None, |text| notation.float(text)),
            Type::Float64 => self.primitives::<Float64Type>(values, 0.0, found, |_| None, |text| notation.float(text)),
            Type::Decimal(precision, scale) => {
                let limit = 10_u128.pow(precision.into());
                let usual = |bytes: &[u8]| notation.short(bytes, scale).filter(|value| value.unsigned_abs() < limit);
                self.primitives::<Decimal128Type>(values, 0, found, usual, |text| notation.decimal(text, limit, scale))
            }
            Type::Date => self.primitives::<Date32Type>(
                values,
                DEFAULT_DAY,
                found,
                |bytes| format.usual_date(bytes),
                |text| format.date(text),
            ),
            Type::Time => {
                self.primitives::<Time64MicrosecondType>(values, 0, found, |_| None, |text| format.time_of_day(text))
            }
            Type::Timestamp | Type::Timestamptz => {
                let instant = self.data_type == Type::Timestamptz;
                let default = i64::from(DEFAULT_DAY) * MICROSECONDS_PER_DAY;
                self.primitives::<TimestampMicrosecondType>(
                    values,
                    default,
                    found,
                    |bytes| format.usual_time(bytes, instant),
                    |text| format.time(text, instant),
                )
            }
            Type::List(_) | Type::Struct(_) => {
                let count = values.len();
                found.extend((0..count).map(|row| (row, format!("text does not fit {}", self.data_type))));
                arrow::array::new_null_array(&self.data_type.to_arrow(), count)
            }
            Type::Bool => {
                let cells = values.enumerate().map(|(row, text)| self.cell(row, text, false, found, boolean));
                Arc::new(cells.collect::<BooleanArray>())
            }
            Type::Binary => {
                let cells = values.enumerate().map(|(row, text)| self.text_cell(row, text, None, found));
                Arc::new(cells.collect::<BinaryArray>())
            }
            Type::String(length) => {
                let mut strings = StringBuilder::with_capacity(values.len(), values.len() * 8);
                for (row, text) in values.enumerate() {
                    strings.append_option(self.text_cell(row, text, length, found));
                }
                Arc::new(strings.finish())
            }
        };
        (array, invalid)
    }

    /// As `read`, for values that are parts of one text.
    pub fn read_spans(&self, text: &str, spans: &[ValueSpan]) -> (ArrayRef, InvalidValues) {
        let Type::String(length) = self.data_type else { return self.read(spans.iter().map(|span| span.of(text))) };
        let (mut checked, mut invalid) = (Cow::Borrowed(spans), InvalidValues::new());
        let surely_fitting = self.max_null_bytes + 1..=length.map_or(usize::MAX, |length| length as usize);
        for (row, span) in spans.iter().enumerate().filter(|(_, span)| !surely_fitting.contains(&span.length())) {
            if self.text_cell(row, span.of(text), length, &mut invalid).is_none() {
                checked.to_mut()[row] = ValueSpan::NULL;
            }
        }
        (Arc::new(copy_strings(text.as_bytes(), &checked)), invalid)
    }

    fn integers<'a, T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
        &self,
        values: impl ExactSizeIterator<Item = Option<&'a str>>,
        invalid: &mut InvalidValues,
    ) -> ArrayRef {
        let notation = self.notation;
        let usual = |bytes: &[u8]| T::Native::try_from(notation.short(bytes, 0)?).ok();
        self.primitives::<T>(values, T::Native::default(), invalid, usual, |text| notation.integer(text))
    }

    /// `usual` is a fast path for the most common notation, which has a digit and no spaces.
    #[inline(never)]
    fn primitives<'a, T: ArrowPrimitiveType>(
        &self,
        values: impl ExactSizeIterator<Item = Option<&'a str>>,
        default: T::Native,
        invalid: &mut InvalidValues,
        usual: impl Fn(&[u8]) -> Option<T::Native>,
        parse: impl Fn(&str) -> Result<T::Native, ValueError>,
    ) -> ArrayRef {
        let (count, mut null_rows) = (values.len(), Vec::new());
        let is_usual_safe = !self.nulls.iter().any(|null| null.contains(|one: char| one.is_ascii_digit()));
        let mut unusual = |row, text: Option<&str>| {
            self.cell(row, text, default, invalid, &parse).unwrap_or_else(|| {
                null_rows.push(row);
                T::Native::default()
            })
        };
        let mut natives = vec![T::Native::default(); count];
        for (row, (native, text)) in natives.iter_mut().zip(values).enumerate() {
            let value = text.filter(|_| is_usual_safe).and_then(|text| usual(text.as_bytes()));
            *native = value.unwrap_or_else(|| unusual(row, text));
        }
        let mut nulls = NullBufferBuilder::new(count);
        nulls.append_n_non_nulls(count);
        null_rows.into_iter().for_each(|row| nulls.set_bit(row, false));
        Arc::new(PrimitiveArray::<T>::new(natives.into(), nulls.finish()).with_data_type(self.data_type.to_arrow()))
    }

    #[inline(never)]
    fn cell<T>(
        &self,
        row: usize,
        text: Option<&str>,
        default: T,
        invalid: &mut InvalidValues,
        parse: impl Fn(&str) -> Result<T, ValueError>,
    ) -> Option<T> {
        let bare = |byte: &u8| byte.is_ascii_graphic();
        let text = text?;
        let bytes = text.as_bytes();
        let trimmed =
            if bytes.first().is_some_and(bare) && bytes.last().is_some_and(bare) { text } else { text.trim() };
        if self.type_defaults && trimmed.is_empty() {
            return Some(default);
        }
        if self.nulls.iter().any(|null| null == trimmed) {
            self.null(row, text, invalid);
            return None;
        }
        parse(trimmed).map_err(|cause| self.record_invalid(row, text, cause, invalid)).ok()
    }

    #[inline(always)]
    fn text_cell<'a>(
        &self,
        row: usize,
        text: Option<&'a str>,
        length: Option<u32>,
        invalid: &mut InvalidValues,
    ) -> Option<&'a str> {
        let text = text?;
        if text.len() <= self.max_null_bytes
            && self.nulls.iter().any(|null| null == text)
            && !(self.type_defaults && text.is_empty())
        {
            self.null(row, text, invalid);
            return None;
        }
        if length.is_some_and(|length| text.len() > length as usize && text.chars().count() > length as usize) {
            self.record_invalid(row, text, ValueError::TooLong, invalid);
            return None;
        }
        Some(text)
    }

    fn null(&self, row: usize, text: &str, invalid: &mut InvalidValues) {
        if !self.nullable {
            let data_type = &self.data_type;
            invalid.push((row, format!("{} is null, and {data_type} may not be; `{data_type}?` may", excerpt(text))));
        }
    }

    #[cold]
    fn record_invalid(&self, row: usize, text: &str, cause: ValueError, invalid: &mut InvalidValues) {
        let cause = if text.trim().is_empty() { ValueError::Empty } else { cause };
        let advice = self.advice.for_value(text, &self.data_type, cause);
        invalid.push((row, format!("{} does not fit {}: {cause}{advice}", excerpt(text), self.data_type)));
    }
}

fn boolean(text: &str) -> Result<bool, ValueError> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if among(["true", "yes", "y", "t", "1"]) {
        Ok(true)
    } else if among(["false", "no", "n", "f", "0"]) {
        Ok(false)
    } else {
        Err(ValueError::NotABool)
    }
}

/// A param's value or a literal does not fit its type.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct InvalidLiteral {
    /// Worded like the reason for a rejected row.
    reason: String,
}

/// Reads the value of a param or a literal, as an array with one row.
pub fn read_one(text: &str, data_type: &Type) -> Result<ArrayRef, InvalidLiteral> {
    let reader =
        TextReader::new(&Column::new("", data_type.clone(), true), &ValueNotation::default()).with_advice(Advice::None);
    let (array, mut invalid) = reader.read([Some(text)].into_iter());
    match invalid.pop() {
        Some((_, reason)) => Err(InvalidLiteral { reason }),
        None => Ok(array),
    }
}
