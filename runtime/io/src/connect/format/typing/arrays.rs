//! Converts Arrow arrays to the declared types, following paths and descending into lists and structs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray, UInt32Array, make_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use elt_plan::PathStep;

use super::binding::{BindingError, BoundField, bind_to_schema, step_into};
use super::column::{TypedColumn, build_lists, build_structs, null_column};
use super::nodes::fit_nodes;
use super::scalars::{fit_scalars, refuse_all};
use super::select::PathMatch;
use super::target::{ColumnTarget, TargetShape};
use crate::connect::format::error::ReadError;
use crate::connect::format::json_parser::parse_json_texts;
use crate::connect::format::names::FieldNames;

/// Converts a column that may be bound to several fields. In each row, the first value that is not null wins. `field`
/// returns the name and the values of the field with a given index.
pub(in crate::connect::format) fn fit_bound<'f>(
    target: &ColumnTarget,
    bound: &[BoundField],
    count: usize,
    field: impl Fn(usize) -> Result<(&'f str, ArrayRef), ReadError>,
) -> Result<TypedColumn, ReadError> {
    let mut merged: Option<TypedColumn> = None;
    for bound in bound {
        let (name, array) = field(bound.field)?;
        let later = fit_field(target, name, &array, &bound.path, count)?;
        merged = Some(match merged {
            None => later,
            Some(TypedColumn { array, mut invalid }) => {
                // An invalid value is null in the array, but a later field must not replace it.
                let mut is_open: Vec<bool> = (0..count).map(|row| array.is_null(row)).collect();
                invalid.iter().for_each(|(row, _)| is_open[*row] = false);
                invalid.extend(later.invalid.into_iter().filter(|(row, _)| is_open[*row]));
                TypedColumn { array: zip(&BooleanArray::from(is_open), &later.array, &array)?, invalid }
            }
        });
    }
    Ok(merged.unwrap_or_else(|| null_column(target, count)))
}

/// Converts the values at `path` inside the field called `name`.
fn fit_field(
    target: &ColumnTarget,
    name: &str,
    array: &ArrayRef,
    path: &[PathStep],
    count: usize,
) -> Result<TypedColumn, ReadError> {
    let Some((step, rest)) = path.split_first() else { return fit_array(target, array, name) };
    let inner = match (array.data_type(), step) {
        (DataType::Null, _) => return Ok(null_column(target, count)),
        (DataType::Struct(fields), PathStep::Name(step)) => {
            let Some(index) = step_into(target, step, fields, &format!("`{name}`"))? else {
                return Ok(null_column(target, count));
            };
            member(array.as_struct(), index)?
        }
        (DataType::List(_), PathStep::Position(position)) => {
            let list = array.as_list::<i32>();
            let index = |row| {
                let is_there = list.is_valid(row) && *position <= list.value_length(row) as usize;
                is_there.then(|| (list.value_offsets()[row] as usize + position - 1) as u32)
            };
            take(list.values(), &(0..count).map(index).collect::<UInt32Array>(), None)?
        }
        _ => {
            let (column, field) = (target.column.name.clone(), name.to_owned());
            let cause = match step {
                PathStep::Name(_) => BindingError::NotAStruct { column, field },
                PathStep::Position(_) => BindingError::NotAList { column, field },
            };
            return Err(ReadError::new(None, cause));
        }
    };
    fit_field(target, name, &inner, rest, count)
}

fn fit_array(target: &ColumnTarget, array: &ArrayRef, name: &str) -> Result<TypedColumn, ReadError> {
    match (&target.shape, array.data_type()) {
        (_, DataType::Null) => Ok(null_column(target, array.len())),
        (_, DataType::Map(..)) => fit_array(target, &entries(array)?, name),
        (TargetShape::Scalar(readers), _) => fit_scalars(target, array, readers),
        (TargetShape::List(element), DataType::List(_)) => {
            let list = array.as_list::<i32>();
            let offsets = OffsetBuffer::<i32>::from_lengths(list.offsets().lengths());
            let values = list.values().slice(list.offsets()[0] as usize, offsets[list.len()] as usize);
            build_lists(element, offsets, list.nulls().cloned(), fit_array(element, &values, name)?)
        }
        (TargetShape::Struct(members), DataType::Struct(fields)) => {
            let field = |index: usize| Ok((fields[index].name().as_str(), member(array.as_struct(), index)?));
            let names = FieldNames::of_schema(fields);
            let fit = |field_target: &ColumnTarget| {
                fit_bound(
                    field_target,
                    &bind_to_schema(field_target, members, (fields, &names), &format!("`{name}`"))?,
                    array.len(),
                    field,
                )
            };
            build_structs(members, array.nulls().cloned(), members.iter().map(fit).collect::<Result<_, _>>()?)
        }
        (_, DataType::Utf8) => {
            let (tree, nodes) = parse_json_texts(array.as_string::<i32>());
            let values: Vec<PathMatch> =
                nodes.into_iter().map(|node| node.map_or(PathMatch::Absent, PathMatch::One)).collect();
            fit_nodes(target, &tree, &values)
        }
        (TargetShape::List(_), _) => Ok(refuse_all(target, array, "it is not a list")),
        (TargetShape::Struct(_), _) => {
            Ok(refuse_all(target, array, "it is not a struct; a map is a list of `key` and `value`"))
        }
    }
}

/// A field of a struct array, with a null in each row where the struct is null.
fn member(holder: &StructArray, index: usize) -> Result<ArrayRef, ReadError> {
    let values = holder.column(index);
    Ok(match values.data_type() {
        _ if holder.null_count() == 0 => Arc::clone(values),
        DataType::Null | DataType::Union(..) => Arc::clone(values),
        _ => make_array(
            values.to_data().into_builder().nulls(NullBuffer::union(holder.nulls(), values.nulls())).build()?,
        ),
    })
}

/// Converts maps to lists of structs with the fields `key` and `value`, whatever names the writer used.
fn entries(maps: &ArrayRef) -> Result<ArrayRef, ReadError> {
    let maps = maps.as_map();
    let entries = StructArray::try_from(vec![("key", Arc::clone(maps.keys())), ("value", Arc::clone(maps.values()))])?;
    let field = Arc::new(Field::new_list_field(entries.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, maps.offsets().clone(), Arc::new(entries), maps.nulls().cloned())?))
}
