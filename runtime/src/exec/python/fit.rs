//! Converts what a script returns to the types of its `returns`, but only where that loses nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, UInt64Array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, is_null, nullif, take};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use elt_plan::{Column, Member, Type, describe_type};

use super::error::Fault;

/// For each declared column, its index among those that the script has returned.
pub(super) fn match_columns(found: &Schema, returns: &[Column]) -> Result<Vec<usize>, Fault> {
    let names: Vec<&String> = found.fields().iter().map(|field| field.name()).collect();
    let mut undeclared = names.iter().filter(|name| returns.iter().all(|column| column.name != ***name));
    let mut indices = Vec::new();
    for Column { name: column, .. } in returns {
        match Vec::from_iter((0..names.len()).filter(|&index| names[index] == column))[..] {
            [index] => indices.push(index),
            [] => {
                let undeclared = undeclared.take(10).map(|name| (*name).clone()).collect();
                return Err(Fault::Missing { column: column.clone(), undeclared });
            }
            _ => return Err(Fault::Repeated { column: column.clone() }),
        }
    }
    undeclared.next().map_or(Ok(indices), |name| Err(Fault::Undeclared { column: (*name).clone(), is_known: false }))
}

/// `schema` is that of `returns`.
pub(super) fn fit_rows(rows: &RecordBatch, returns: &[Column], schema: &SchemaRef) -> Result<RecordBatch, Fault> {
    let fit = |(index, column): (usize, &Column)| {
        Target { path: column.name.clone(), wanted: &column.data_type }.fit(rows.column(index), column.nullable, 0)
    };
    let indices = match_columns(rows.schema_ref(), returns)?;
    let columns = indices.into_iter().zip(returns).map(fit).collect::<Result<_, _>>()?;
    RecordBatch::try_new(Arc::clone(schema), columns).map_err(|_| Fault::UnevenColumns)
}

/// A declared column, or a part of one.
struct Target<'a> {
    /// Such as `address.city` or `tags[]`.
    path: String,
    wanted: &'a Type,
}

impl Target<'_> {
    /// `inherited_nulls` is the number of values that are null because their struct is.
    fn fit(&self, values: &ArrayRef, nullable: bool, inherited_nulls: usize) -> Result<ArrayRef, Fault> {
        let fitted = self.convert(values)?;
        if !nullable && fitted.null_count() > inherited_nulls {
            return Err(Fault::Null { column: self.path.clone(), wanted: self.wanted.clone() });
        }
        if let Type::String(Some(length)) = *self.wanted {
            let is_long = |text: &str| text.len() > length as usize && text.chars().count() > length as usize;
            if fitted.as_string::<i32>().iter().flatten().any(is_long) {
                return Err(Fault::TooLong { column: self.path.clone(), length });
            }
        }
        Ok(fitted)
    }

    fn convert(&self, values: &ArrayRef) -> Result<ArrayRef, Fault> {
        use DataType::*;
        let (found, to) = (values.data_type(), self.wanted.to_arrow());
        let inexact = |_: ArrowError| self.inexact(found);
        let is_exact_number = |own: &DataType| own.is_integer() || own.is_decimal();
        let may_convert = match (found, self.wanted) {
            // Python has no type to give to a column without values.
            _ if values.logical_null_count() == values.len() => return Ok(new_null_array(&to, values.len())),
            (Dictionary(_, inner), _) => return self.convert(&cast(values, inner).map_err(inexact)?),
            (RunEndEncoded(_, inner), _) => return self.convert(&cast(values, inner.data_type()).map_err(inexact)?),
            (
                List(field) | LargeList(field) | FixedSizeList(field, _) | ListView(field) | LargeListView(field),
                Type::List(element),
            ) => return self.convert_list(values, field, element),
            (Struct(_), Type::Struct(members)) => return self.convert_struct(values.as_struct(), members),
            _ if *found == to => return Ok(Arc::clone(values)),
            (Utf8View | LargeUtf8, Type::String(_)) | (BinaryView | LargeBinary | FixedSizeBinary(_), Type::Binary) => {
                return cast(values, &to).map_err(inexact);
            }
            _ if found.is_floating() && to.is_integer() => return self.convert_whole_floats(values),
            (_, Type::Float32 | Type::Float64) => found.is_floating() || found.is_integer(),
            (Timestamp(_, Some(_)), Type::Timestamptz) | (Time32(_) | Time64(_), Type::Time) => true,
            // pandas holds a date as its midnight.
            (Timestamp(_, None) | Date32 | Date64, Type::Timestamp | Type::Date) => true,
            _ => is_exact_number(found) && is_exact_number(&to),
        };
        if !may_convert {
            let (column, wanted) = (self.path.clone(), self.wanted.clone());
            return Err(Fault::WrongType { column, found: describe(found), wanted });
        }
        let converted = cast(values, &to).map_err(inexact)?;
        let is_same = cast(&converted, found).map_err(inexact)?.to_data() == values.to_data();
        if is_same { Ok(converted) } else { Err(self.inexact(found)) }
    }

    /// pandas turns a column of integers into floats if it has a null.
    fn convert_whole_floats(&self, values: &ArrayRef) -> Result<ArrayRef, Fault> {
        let found = values.data_type();
        let floats = cast(values, &DataType::Float64).map_err(|_| self.inexact(found))?;
        // From here on, several integers have the same float.
        let limit = 2_f64.powi(match found {
            DataType::Float64 => 53,
            DataType::Float32 => 24,
            _ => 11,
        });
        let numbers = || floats.as_primitive::<Float64Type>().iter().flatten();
        if numbers().any(|number| number.fract() != 0.0) {
            return Err(self.inexact(found));
        } else if numbers().any(|number| number.abs() >= limit) {
            let (column, wanted) = (self.path.clone(), self.wanted.clone());
            return Err(Fault::LargeFloat { column, found: describe(found), wanted });
        }
        cast(&floats, &self.wanted.to_arrow()).map_err(|_| self.inexact(found))
    }

    fn convert_list(&self, values: &ArrayRef, field: &FieldRef, element: &Member) -> Result<ArrayRef, Fault> {
        let inexact = |_: ArrowError| self.inexact(values.data_type());
        let lists = cast(values, &DataType::List(Arc::clone(field))).map_err(inexact)?;
        // A null list may have elements in memory. Copying the lists leaves those out, so that they are not checked.
        let lists = take(&lists, &UInt64Array::from_iter_values(0..lists.len() as u64), None).map_err(inexact)?;
        let (_, offsets, elements, nulls) = lists.as_list::<i32>().clone().into_parts();
        let target = Target { path: format!("{}[]", self.path), wanted: &element.data_type };
        let elements = target.fit(&elements, element.nullable, 0)?;
        let field = Arc::new(Field::new(&element.name, elements.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(field, offsets, elements, nulls).map_err(inexact)?))
    }

    fn convert_struct(&self, values: &StructArray, members: &[Member]) -> Result<ArrayRef, Fault> {
        let inexact = |_: ArrowError| self.inexact(values.data_type());
        let parts: Option<Vec<&ArrayRef>> = members.iter().map(|member| values.column_by_name(&member.name)).collect();
        let Some(parts) = parts.filter(|parts| parts.len() == values.num_columns()) else {
            let found = values.column_names().into_iter().take(10).map(str::to_owned).collect();
            return Err(Fault::WrongFields { column: self.path.clone(), found, wanted: self.wanted.clone() });
        };
        let is_absent = is_null(values).map_err(inexact)?;
        let fit = |(part, member): (&ArrayRef, &Member)| {
            // The fields of a null struct may hold anything.
            let part = match part.data_type() {
                DataType::Null => Arc::clone(part),
                _ => nullif(part, &is_absent).map_err(inexact)?,
            };
            let target = Target { path: format!("{}.{}", self.path, member.name), wanted: &member.data_type };
            target.fit(&part, member.nullable, values.null_count())
        };
        let parts = parts.into_iter().zip(members).map(fit).collect::<Result<_, _>>()?;
        let fields = members.iter().map(|member| Field::new(&member.name, member.data_type.to_arrow(), true)).collect();
        Ok(Arc::new(StructArray::try_new(fields, parts, values.nulls().cloned()).map_err(inexact)?))
    }

    fn inexact(&self, found: &DataType) -> Fault {
        Fault::Inexact { column: self.path.clone(), found: describe(found), wanted: self.wanted.clone() }
    }
}

/// A value that does not fit is an error, where Arrow's default would make it null.
pub(super) fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// It leaves out the names of fields, which may be values of rows.
fn describe(found: &DataType) -> String {
    match found {
        DataType::Struct(_) => "a struct".to_owned(),
        DataType::Map(..) => "a map".to_owned(),
        DataType::Union(..) => "a union".to_owned(),
        _ if found.is_nested() => "a list".to_owned(),
        _ if found.is_integer() => found.to_string().to_lowercase(),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            format!("{} in nanoseconds", describe_type(found))
        }
        _ => describe_type(found),
    }
}
