//! Collects the values of a query's rows into record batches.

use std::sync::Arc;

use arrow::array::builder::*;
use arrow::array::{ArrayRef, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{self, Schema};
use elt_plan::Type;

use super::error::DriverError;
use super::{Cell, QueryColumn};
use crate::base::Result;

const MAX_BATCH_ROWS: usize = 8 << 10;
const MAX_BATCH_BYTES: usize = 8 << 20;

/// Loses no value. If a value does not fit its column's type, such as an infinite date, the column becomes text or
/// bytes from that batch on.
pub(crate) struct BatchBuilder {
    columns: Vec<(String, ColumnBuilder)>,
    rows: usize,
    bytes: usize,
}

impl BatchBuilder {
    pub(crate) fn new(fields: &[QueryColumn]) -> Result<BatchBuilder> {
        if fields.is_empty() {
            return Err(DriverError::NoColumns.into());
        }
        let column = |field: &QueryColumn| (field.name.clone(), ColumnBuilder::new(&field.data_type));
        Ok(BatchBuilder { columns: fields.iter().map(column).collect(), rows: 0, bytes: 0 })
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, column: usize, cell: &Cell) {
        self.rows += usize::from(column == 0);
        self.bytes += cell.size();
        self.columns[column].1.push(cell);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rows >= MAX_BATCH_ROWS || self.bytes >= MAX_BATCH_BYTES
    }

    pub(crate) fn finish(&mut self) -> Result<RecordBatch> {
        (self.rows, self.bytes) = (0, 0);
        let finish = |(name, values): &mut (String, ColumnBuilder)| {
            let array = values.finish();
            (datatypes::Field::new(&*name, array.data_type().clone(), true), array)
        };
        let (fields, arrays): (Vec<_>, Vec<_>) = self.columns.iter_mut().map(finish).unzip();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    }
}

struct ColumnBuilder {
    builder: TypedBuilder,
    /// A column that has had only nulls takes the type of its first value. SQLite needs that, since it reports no
    /// types.
    is_type_fixed: bool,
}

enum TypedBuilder {
    Bool(BooleanBuilder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    /// With its scale, and the smallest number that has too many digits.
    Decimal(Decimal128Builder, u8, u128),
    Date(Date32Builder),
    Time(TimestampMicrosecondBuilder, bool),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    List(Box<ColumnBuilder>, Vec<usize>, NullBufferBuilder),
}

impl ColumnBuilder {
    fn new(data_type: &Type) -> ColumnBuilder {
        let builder = match data_type {
            Type::Bool => TypedBuilder::Bool(BooleanBuilder::new()),
            Type::Int8 | Type::Int16 | Type::Int32 => TypedBuilder::Int32(Int32Builder::new()),
            Type::Int64 => TypedBuilder::Int64(Int64Builder::new()),
            Type::Float32 => TypedBuilder::Float32(Float32Builder::new()),
            Type::Float64 => TypedBuilder::Float64(Float64Builder::new()),
            Type::Decimal(precision, scale) => {
                let builder = Decimal128Builder::new().with_data_type(data_type.to_arrow());
                TypedBuilder::Decimal(builder, *scale, 10_u128.pow((*precision).into()))
            }
            Type::Date => TypedBuilder::Date(Date32Builder::new()),
            Type::Timestamp | Type::Timestamptz => {
                let builder = TimestampMicrosecondBuilder::new().with_data_type(data_type.to_arrow());
                TypedBuilder::Time(builder, *data_type == Type::Timestamptz)
            }
            Type::Binary => TypedBuilder::Bytes(BinaryBuilder::new()),
            Type::List(element) => ColumnBuilder::list_of(ColumnBuilder::new(&element.data_type)),
            Type::String(_) | Type::Time | Type::Struct(_) => TypedBuilder::Text(StringBuilder::new()),
        };
        ColumnBuilder { builder, is_type_fixed: false }
    }

    fn list_of(items: ColumnBuilder) -> TypedBuilder {
        TypedBuilder::List(Box::new(items), Vec::new(), NullBufferBuilder::new(0))
    }

    #[inline(always)]
    fn push(&mut self, cell: &Cell) {
        match (&mut self.builder, cell) {
            (_, Cell::Null) => return self.push_null(),
            (TypedBuilder::Bool(flags), Cell::Bool(flag)) => flags.append_value(*flag),
            (TypedBuilder::Int32(numbers), Cell::Integer(number)) if i32::try_from(*number).is_ok() => {
                numbers.append_value(*number as i32)
            }
            (TypedBuilder::Int64(numbers), Cell::Integer(number)) => numbers.append_value(*number),
            (TypedBuilder::Float32(numbers), Cell::Float32(number)) => numbers.append_value(*number),
            (TypedBuilder::Float64(numbers), Cell::Float64(number)) => numbers.append_value(*number),
            (TypedBuilder::Decimal(numbers, own, limit), Cell::Decimal(digits, scale))
                if own == scale && digits.unsigned_abs() < *limit =>
            {
                numbers.append_value(*digits)
            }
            (TypedBuilder::Date(days), Cell::Date(day)) => days.append_value(*day),
            (TypedBuilder::Time(times, own), Cell::Time(time, is_instant)) if own == is_instant => {
                times.append_value(*time)
            }
            (TypedBuilder::Text(texts), Cell::Text(text)) => texts.append_value(text),
            (TypedBuilder::Bytes(all), Cell::Bytes(bytes)) => all.append_value(bytes),
            (TypedBuilder::List(values, lengths, nulls), Cell::List(items)) => {
                values.push_all(items);
                lengths.push(items.len());
                nulls.append_non_null();
            }
            _ => self.push_other(cell),
        }
        self.is_type_fixed = true;
    }

    /// Keeps the recursion out of `push`, which could not be inlined otherwise.
    #[inline(never)]
    fn push_all(&mut self, cells: &[Cell]) {
        cells.iter().for_each(|cell| self.push(cell));
    }

    /// For a value of another type than the builder's. It may change the type, and convert the earlier values.
    #[cold]
    fn push_other(&mut self, cell: &Cell) {
        let fitting = match (&mut self.builder, cell) {
            (_, Cell::Integer(_)) if !self.is_type_fixed => ColumnBuilder::new(&Type::Int64),
            (_, Cell::Float64(_)) if !self.is_type_fixed => ColumnBuilder::new(&Type::Float64),
            (TypedBuilder::Decimal(..), Cell::Decimal(_, scale @ ..=38)) if !self.is_type_fixed => {
                ColumnBuilder::new(&Type::Decimal(38, *scale))
            }
            (_, Cell::List(_)) if !self.is_type_fixed => ColumnBuilder {
                builder: ColumnBuilder::list_of(ColumnBuilder::new(&Type::String(None))),
                is_type_fixed: false,
            },
            (TypedBuilder::Bytes(all), _) => return all.append_option(cell.shortest_text().as_deref()),
            (_, Cell::Bytes(_)) => ColumnBuilder::new(&Type::Binary),
            (TypedBuilder::Text(texts), _) => return texts.append_option(cell.shortest_text()),
            _ => ColumnBuilder::new(&Type::String(None)),
        };
        let earlier = std::mem::replace(self, ColumnBuilder { is_type_fixed: true, ..fitting }).finish();
        (0..earlier.len()).for_each(|row| self.push(&Cell::at(&earlier, row)));
        self.push(cell);
    }

    fn push_null(&mut self) {
        match &mut self.builder {
            TypedBuilder::Bool(builder) => builder.append_null(),
            TypedBuilder::Int32(builder) => builder.append_null(),
            TypedBuilder::Int64(builder) => builder.append_null(),
            TypedBuilder::Float32(builder) => builder.append_null(),
            TypedBuilder::Float64(builder) => builder.append_null(),
            TypedBuilder::Decimal(builder, ..) => builder.append_null(),
            TypedBuilder::Date(builder) => builder.append_null(),
            TypedBuilder::Time(builder, _) => builder.append_null(),
            TypedBuilder::Text(builder) => builder.append_null(),
            TypedBuilder::Bytes(builder) => builder.append_null(),
            TypedBuilder::List(_, lengths, nulls) => {
                lengths.push(0);
                nulls.append_null();
            }
        }
    }

    fn finish(&mut self) -> ArrayRef {
        match &mut self.builder {
            TypedBuilder::Bool(builder) => Arc::new(builder.finish()),
            TypedBuilder::Int32(builder) => Arc::new(builder.finish()),
            TypedBuilder::Int64(builder) => Arc::new(builder.finish()),
            TypedBuilder::Float32(builder) => Arc::new(builder.finish()),
            TypedBuilder::Float64(builder) => Arc::new(builder.finish()),
            TypedBuilder::Decimal(builder, ..) => Arc::new(builder.finish()),
            TypedBuilder::Date(builder) => Arc::new(builder.finish()),
            TypedBuilder::Time(builder, _) => Arc::new(builder.finish()),
            TypedBuilder::Text(builder) => Arc::new(builder.finish()),
            TypedBuilder::Bytes(builder) => Arc::new(builder.finish()),
            TypedBuilder::List(values, lengths, nulls) => {
                let items = values.finish();
                let field = Arc::new(datatypes::Field::new_list_field(items.data_type().clone(), true));
                Arc::new(ListArray::new(field, OffsetBuffer::from_lengths(lengths.drain(..)), items, nulls.finish()))
            }
        }
    }
}
