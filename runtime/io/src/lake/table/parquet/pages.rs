//! Divides rows into pages, and says when a row group has enough long values. A reader holds a whole page in memory,
//! and may hold a whole row group.

use arrow::array::RecordBatch;

use super::row_group::PAGE_ROWS;
use crate::base::{Result, add_sizes, fixed_size};

/// A column with values of this size on average is long.
const LONG_VALUE_BYTES: usize = 512;

/// A page or a row group ends once its long columns have this size.
pub(super) const MAX_LONG_BYTES: usize = 4 << 20;

/// Returns each page with the bytes of its long columns.
pub(super) fn pages(rows: &RecordBatch) -> Result<Vec<(RecordBatch, usize)>> {
    let mut sizes = Vec::new();
    for column in rows.columns().iter().filter(|column| fixed_size(column.data_type()).is_none()) {
        if column.to_data().get_slice_memory_size()? > LONG_VALUE_BYTES * rows.num_rows() {
            sizes.resize(rows.num_rows(), 0);
            add_sizes(column, &mut sizes);
        }
    }
    let (mut pages, mut start) = (Vec::new(), 0);
    while start < rows.num_rows() {
        let (mut length, mut bytes) = (PAGE_ROWS.min(rows.num_rows() - start), 0);
        let fills_page = |size: &usize| {
            bytes += size;
            bytes >= MAX_LONG_BYTES
        };
        length = sizes.iter().skip(start).take(length).position(fills_page).map_or(length, |last| last + 1);
        pages.push((rows.slice(start, length), bytes));
        start += length;
    }
    Ok(pages)
}
