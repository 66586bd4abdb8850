//! Passes a value to another accumulator when it first enters the frame, and takes it back when its last row leaves.

use std::collections::HashMap;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::take_arrays;
use arrow::row::{RowConverter, SortField};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::Accumulator;
use datafusion_expr::function::AccumulatorArgs;

use super::frame::Frame;

pub(super) struct Distinct {
    inner: Box<dyn Accumulator>,
    converter: RowConverter,
    counts: HashMap<Box<[u8]>, usize>,
}

impl Distinct {
    pub(super) fn new(inner: Box<dyn Accumulator>, call: &AccumulatorArgs) -> Result<Distinct> {
        let first = call.expr_fields.iter().take(1).map(|field| SortField::new(field.data_type().clone()));
        Ok(Distinct { inner, converter: RowConverter::new(first.collect())?, counts: HashMap::new() })
    }

    /// Counts the rows in or out. Returns those that change the set of values, if there are any.
    fn changes(&mut self, arguments: &[ArrayRef], is_entering: bool) -> Result<Option<Vec<ArrayRef>>> {
        let mut changes = Vec::new();
        for (value, row) in self.converter.convert_columns(&arguments[..1])?.iter().zip(0_u64..) {
            match self.counts.get_mut(value.data()) {
                Some(count) if is_entering => *count += 1,
                Some(count @ 2..) => *count -= 1,
                Some(_) => {
                    self.counts.remove(value.data());
                    changes.push(row);
                }
                None => {
                    self.counts.insert(value.data().into(), 1);
                    changes.push(row);
                }
            }
        }
        Ok((!changes.is_empty()).then(|| take_arrays(arguments, &UInt64Array::from(changes), None)).transpose()?)
    }
}

impl Frame for Distinct {
    fn add(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.changes(arguments, true)?.map_or(Ok(()), |new| self.inner.update_batch(&new))
    }

    fn remove(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.changes(arguments, false)?.map_or(Ok(()), |gone| self.inner.retract_batch(&gone))
    }

    fn result(&mut self) -> Result<ScalarValue> {
        self.inner.evaluate()
    }
}
