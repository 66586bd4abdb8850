//! Any aggregate over a moving frame, computed again from the frame's rows for each result.

use std::fmt;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::Accumulator;

type Start = Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>;

pub(super) struct Recompute {
    /// Makes an accumulator that has seen no row.
    start: Start,
    /// The frame's values, for each argument.
    columns: Vec<ArrayRef>,
}

impl Recompute {
    pub(super) fn new(start: Start) -> Recompute {
        Recompute { start, columns: Vec::new() }
    }
}

impl fmt::Debug for Recompute {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Recompute")
    }
}

impl Accumulator for Recompute {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if self.columns.is_empty() {
            self.columns = values.to_vec();
            return Ok(());
        }
        for (column, added) in self.columns.iter_mut().zip(values) {
            *column = concat(&[column.as_ref(), added.as_ref()])?;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (column, leaving) in self.columns.iter_mut().zip(values) {
            let count = leaving.len().min(column.len());
            *column = column.slice(count, column.len() - count);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = (self.start)()?;
        if self.columns.first().is_some_and(|first| !first.is_empty()) {
            accumulator.update_batch(&self.columns)?;
        }
        accumulator.evaluate()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.columns.iter().map(|column| column.get_array_memory_size()).sum::<usize>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a moving frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a moving frame has no partial state")
    }
}
