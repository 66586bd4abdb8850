//! Any aggregate over a moving frame, computed again from the frame's rows for each result.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt64Array, make_comparator};
use arrow::compute::{SortOptions, concat, take_arrays};
use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{Accumulator, AggregateUDF};

/// Makes an accumulator that has seen no row.
pub(super) type Start = Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>;

pub(super) fn starter(function: Arc<AggregateUDF>, call: &AccumulatorArgs) -> Start {
    let AccumulatorArgs { ignore_nulls, is_reversed, is_distinct, .. } = *call;
    let (name, schema) = (call.name.to_owned(), call.schema.clone());
    let (result, exprs, fields) = (Arc::clone(&call.return_field), call.exprs.to_vec(), call.expr_fields.to_vec());
    Box::new(move || {
        function.accumulator(AccumulatorArgs {
            return_field: Arc::clone(&result),
            schema: &schema,
            ignore_nulls,
            order_bys: &[],
            is_reversed,
            name: &name,
            is_distinct,
            exprs: &exprs,
            expr_fields: &fields,
        })
    })
}

pub(super) struct Recompute {
    start: Start,
    /// Whether the accumulator gets each value of the first argument once, in ascending order.
    sorts_distinct: bool,
    /// The frame's values, for each argument.
    columns: Vec<ArrayRef>,
}

impl Recompute {
    pub(super) fn new(sorts_distinct: bool, start: Start) -> Recompute {
        Recompute { start, sorts_distinct, columns: Vec::new() }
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
        match self.columns.first().filter(|first| !first.is_empty()) {
            Some(first) if self.sorts_distinct => {
                let compare = make_comparator(first, first, SortOptions { descending: false, nulls_first: false })?;
                let mut rows = Vec::from_iter(0..first.len());
                rows.sort_unstable_by(|one, other| compare(*one, *other));
                rows.dedup_by(|one, other| compare(*one, *other).is_eq());
                let rows = UInt64Array::from_iter_values(rows.into_iter().map(|row| row as u64));
                accumulator.update_batch(&take_arrays(&self.columns, &rows, None)?)?;
            }
            Some(_) => accumulator.update_batch(&self.columns)?,
            None => {}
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
