//! Strips all white space. DataFusion's `trim` leaves tabs. See `tests/cases/sql/rewrites.case`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion_common::Result;
use elt_plan::{ValueSpan, copy_strings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TrimSide {
    Start,
    End,
    Both,
}

impl TrimSide {
    pub(super) fn apply(self, array: &ArrayRef) -> Result<ArrayRef> {
        let array = cast(array, &DataType::Utf8)?;
        let strings = array.as_string::<i32>();
        let bytes = strings.value_data();
        // Most columns are clean already, and can be passed on as they are.
        let is_clean = |&[start, end]: &[i32; 2]| {
            start == end || bytes[start as usize].is_ascii_graphic() & bytes[end as usize - 1].is_ascii_graphic()
        };
        if strings.value_offsets().array_windows().all(is_clean) {
            return Ok(array);
        }
        let (trims_start, trims_end) = (self != TrimSide::End, self != TrimSide::Start);
        let span = |(row, &[start, end]): (usize, &[i32; 2])| {
            if strings.is_null(row) {
                return ValueSpan::NULL;
            }
            // One space is the usual case. Taking it off first needs no branch.
            let (mut start, mut end) = (start as usize, end as usize);
            start += usize::from(trims_start && start < end && bytes[start] == b' ');
            end -= usize::from(trims_end && start < end && bytes[end - 1] == b' ');
            if is_clean(&[start as i32, end as i32]) {
                return (start..end).into();
            }
            let (text, first) = (strings.value(row), strings.value_offsets()[row] as usize);
            let rest = if trims_start { text.trim_start() } else { text };
            let start = first + text.len() - rest.len();
            (start..start + if trims_end { rest.trim_end() } else { rest }.len()).into()
        };
        let spans = Vec::from_iter(strings.value_offsets().array_windows().enumerate().map(span));
        Ok(Arc::new(copy_strings(bytes, &spans)))
    }
}
