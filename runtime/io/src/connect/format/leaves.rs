//! Changes the leaves of nested Arrow types and arrays. A leaf is a scalar column, at any depth inside lists, maps,
//! structs and unions. Both functions visit the leaves in the order in which Parquet and ORC number them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StringArray, StructArray, UnionArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;

use crate::base::Value;

/// Replaces the type of each leaf in `field` by what `change` returns for it.
pub(super) fn map_leaf_types(field: &FieldRef, change: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(element) => DataType::List(map_leaf_types(element, change)),
        DataType::Map(entries, sorted) => DataType::Map(map_leaf_types(entries, change), *sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| map_leaf_types(field, change)).collect())
        }
        DataType::Union(fields, mode) => {
            DataType::Union(fields.iter().map(|(id, field)| (id, map_leaf_types(field, change))).collect(), *mode)
        }
        scalar => change(scalar),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// Takes a leaf's array, and the type that the result must have.
pub(super) type ConvertLeaf<'a, E> = &'a mut dyn FnMut(&ArrayRef, &DataType) -> Result<ArrayRef, E>;

/// Replaces each leaf array in `rows` by what `convert` returns for it. The result has the types in `fields`.
pub(super) fn map_leaves<E: From<ArrowError>>(
    rows: RecordBatch,
    fields: &Fields,
    convert: ConvertLeaf<E>,
) -> Result<RecordBatch, E> {
    let rows: ArrayRef = Arc::new(StructArray::from(rows));
    Ok(map_array_leaves(&rows, &DataType::Struct(fields.clone()), convert)?.as_struct().into())
}

fn map_array_leaves<E: From<ArrowError>>(
    array: &ArrayRef,
    to: &DataType,
    convert: ConvertLeaf<E>,
) -> Result<ArrayRef, E> {
    let nulls = array.nulls().cloned();
    Ok(match to {
        DataType::List(element) => {
            let list = array.as_list::<i32>();
            let values = map_array_leaves(list.values(), element.data_type(), convert)?;
            Arc::new(ListArray::try_new(Arc::clone(element), list.offsets().clone(), values, nulls)?)
        }
        DataType::Map(field, sorted) => {
            let map = array.as_map();
            let entries = map_array_leaves(&(Arc::new(map.entries().clone()) as ArrayRef), field.data_type(), convert)?;
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(Arc::clone(field), map.offsets().clone(), entries, nulls, *sorted)?)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let columns = columns.map(|(column, field)| map_array_leaves(column, field.data_type(), convert));
            let columns = columns.collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
        }
        DataType::Union(fields, _) => {
            let union = array.as_union();
            let variants =
                fields.iter().map(|(id, field)| map_array_leaves(union.child(id), field.data_type(), convert));
            let variants = variants.collect::<Result<_, _>>()?;
            Arc::new(UnionArray::try_new(fields.clone(), union.type_ids().clone(), union.offsets().cloned(), variants)?)
        }
        _ => convert(array, to)?,
    })
}

/// Converts arrays of 16 bytes to the text of UUIDs.
pub(super) fn uuids(array: &ArrayRef) -> ArrayRef {
    let Some(values) = array.as_fixed_size_binary_opt() else { return Arc::clone(array) };
    let text = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
    Arc::new(values.iter().map(text).collect::<StringArray>())
}

/// A value of a union, as text that fits the value's own type. A list or a struct becomes JSON.
pub(super) fn union_text(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Text(text) | Value::Other(text) => Some(text),
        other => Some(other.to_json()),
    }
}
