//! Strips all white space. DataFusion's `trim` leaves tabs.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion_common::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Start,
    End,
    Both,
}

impl Side {
    pub(super) fn apply(self, array: &ArrayRef) -> Result<ArrayRef> {
        let array = cast(array, &DataType::Utf8)?;
        let strings = array.as_string::<i32>();
        let bytes = strings.value_data();
        // Most columns are clean already, and can be passed on as they are.
        let is_clean = |ends: &[i32]| match &bytes[ends[0] as usize..ends[1] as usize] {
            [] => true,
            [only] => only.is_ascii_graphic(),
            [first, .., last] => first.is_ascii_graphic() && last.is_ascii_graphic(),
        };
        if strings.value_offsets().windows(2).all(is_clean) {
            return Ok(array);
        }
        let trim = match self {
            Side::Start => str::trim_start,
            Side::End => str::trim_end,
            Side::Both => str::trim,
        };
        Ok(Arc::new(strings.iter().map(|text| text.map(trim)).collect::<StringArray>()))
    }
}
