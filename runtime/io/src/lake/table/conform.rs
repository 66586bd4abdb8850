//! Converts rows to a table's exact types before they are written, and refuses values that the table cannot store.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, FieldRef, SchemaRef, TimestampMicrosecondType,
};
use elt_plan::{DAYS, MICROSECONDS_PER_DAY};

use crate::base::{Cause, Result};

#[derive(Debug, thiserror::Error)]
pub(super) enum UnstorableValue {
    #[error(
        "`{column}` {}, and a row has null there; `filter {column} is not null` leaves such rows out",
        if *is_key { "is part of the key" } else { "may not be null" }
    )]
    Null { column: String, is_key: bool },
    #[error("overflow: a value of `{column}` does not fit decimal({precision}, {scale})")]
    DecimalOverflow { column: String, precision: u8, scale: i8 },
    #[error("a value of `{column}` is outside the years 1 to 9999, which other engines cannot read")]
    YearOutOfRange { column: String },
    #[error(
        "Delta would read the empty text in the partition column `{column}` as null; \
        `derive {column} = nullif({column}, '')` says so"
    )]
    EmptyPartition { column: String },
}

impl Cause for UnstorableValue {}

pub(super) fn conform(rows: &RecordBatch, schema: &SchemaRef, key: &[String]) -> Result<RecordBatch> {
    let columns = rows.columns().iter().zip(schema.fields()).map(|(column, field)| conform_column(column, field, key));
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_>>()?)?)
}

fn conform_column(values: &ArrayRef, field: &FieldRef, key: &[String]) -> Result<ArrayRef> {
    let values = cast_with_options(values, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })?;
    let name = field.name();
    if !field.is_nullable() && values.null_count() > 0 {
        return Err(UnstorableValue::Null { column: name.clone(), is_key: key.contains(name) }.into());
    }
    // An Arrow array can hold more digits than its type declares, and a cast to the same type checks nothing.
    if let DataType::Decimal128(precision, scale) = *field.data_type()
        && let largest = 10_i128.pow(precision.into()) - 1
        && !is_within::<Decimal128Type>(&values, -largest, largest)
    {
        return Err(UnstorableValue::DecimalOverflow { column: name.clone(), precision, scale }.into());
    }
    if has_year_out_of_range(&values) {
        return Err(UnstorableValue::YearOutOfRange { column: name.clone() }.into());
    }
    Ok(values)
}

fn has_year_out_of_range(values: &ArrayRef) -> bool {
    let (first, last) = (*DAYS.start(), *DAYS.end());
    match values.data_type() {
        DataType::Date32 => !is_within::<Date32Type>(values, first as i32, last as i32),
        DataType::Timestamp(..) => {
            let [start, end] = [first, last + 1].map(|day| day * MICROSECONDS_PER_DAY);
            !is_within::<TimestampMicrosecondType>(values, start, end - 1)
        }
        _ => false,
    }
}

fn is_within<T: ArrowPrimitiveType<Native: Ord>>(values: &ArrayRef, least: T::Native, greatest: T::Native) -> bool {
    let (values, fits) = (values.as_primitive::<T>(), |value| (least <= value) & (value <= greatest));
    // The first test has no branch for each value, but also sees whatever is stored in the places of nulls.
    values.values().iter().fold(true, |all, &value| all & fits(value)) || values.iter().flatten().all(fits)
}
