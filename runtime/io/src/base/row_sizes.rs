//! Measures each row of a record batch.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{ArrowNativeType, DataType};

/// The bytes of each row's values.
pub fn row_sizes(rows: &RecordBatch) -> Vec<usize> {
    let fixed = rows.columns().iter().filter_map(|column| fixed_size(column.data_type())).sum();
    let mut sizes = vec![fixed; rows.num_rows()];
    for column in rows.columns().iter().filter(|column| fixed_size(column.data_type()).is_none()) {
        add_sizes(column, &mut sizes);
    }
    sizes
}

/// A size that no row exceeds, if that is quick to find.
pub fn row_size_bound(rows: &RecordBatch) -> Option<usize> {
    let longest =
        |texts: &StringArray| texts.value_offsets().array_windows().map(|[start, end]| end - start).fold(0, i32::max);
    let bound =
        |column: &ArrayRef| fixed_size(column.data_type()).or_else(|| Some(longest(column.as_string_opt()?) as usize));
    rows.columns().iter().map(bound).sum()
}

/// `None` for a type whose values differ in size.
pub fn fixed_size(data_type: &DataType) -> Option<usize> {
    if matches!(data_type, DataType::Boolean | DataType::Null) { Some(0) } else { data_type.primitive_width() }
}

pub(crate) fn add_sizes(array: &dyn Array, sizes: &mut [usize]) {
    match array.data_type() {
        DataType::Utf8 => add(sizes, lengths(array.as_string::<i32>().value_offsets())),
        DataType::Binary => add(sizes, lengths(array.as_binary::<i32>().value_offsets())),
        DataType::Utf8View => add(sizes, array.as_string_view().lengths().map(|length| length as usize)),
        DataType::BinaryView => add(sizes, array.as_binary_view().lengths().map(|length| length as usize)),
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|member| add_sizes(member, sizes)),
        DataType::List(_) => {
            let (list, offsets) = (array.as_list::<i32>(), array.as_list::<i32>().value_offsets());
            let (first, end) = (offsets[0].as_usize(), offsets[list.len()].as_usize());
            if let Some(size) = fixed_size(list.values().data_type()) {
                return add(sizes, lengths(offsets).map(|length| length * size));
            }
            let mut elements = vec![0; end - first];
            add_sizes(&list.values().slice(first, end - first), &mut elements);
            let mut elements = elements.into_iter();
            add(sizes, lengths(offsets).map(|length| elements.by_ref().take(length).sum()));
        }
        other => {
            let mean = || array.to_data().get_slice_memory_size().unwrap_or(0) / array.len().max(1);
            add(sizes, std::iter::repeat(fixed_size(other).unwrap_or_else(mean)));
        }
    }
}

fn lengths(offsets: &[i32]) -> impl Iterator<Item = usize> {
    offsets.iter().zip(&offsets[1..]).map(|(start, end)| (end - start).as_usize())
}

fn add(sizes: &mut [usize], more: impl Iterator<Item = usize>) {
    sizes.iter_mut().zip(more).for_each(|(size, more)| *size += more);
}
