//! `first_value`, `last_value` and `nth_value` with `ignore nulls`.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use super::frame::Frame;
use crate::kernels::aggregates::choice::present;

/// The frame's value at this position among those that are not null. 1 is the first, and -1 the last.
pub(crate) fn nth_present(position: i64) -> Arc<AggregateUDF> {
    Arc::new(NthPresent { position, signature: Signature::variadic_any(Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct NthPresent {
    position: i64,
    signature: Signature,
}

impl NthPresent {
    fn start(&self, call: &AccumulatorArgs, is_running: bool) -> Result<Box<dyn Accumulator>> {
        let (null, count) = (ScalarValue::try_new_null(call.return_type())?, self.position.unsigned_abs() as usize);
        Ok(Queue { values: VecDeque::new(), count, from_end: self.position < 0, is_running, null }.into_accumulator())
    }
}

impl AggregateUDFImpl for NthPresent {
    fn name(&self) -> &str {
        "NthPresent"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().cloned().unwrap_or(DataType::Null))
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.start(&call, true)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.start(&call, false)
    }
}

struct Queue {
    values: VecDeque<ScalarValue>,
    count: usize,
    from_end: bool,
    /// No row will leave the frame, so only `count` values need to be kept.
    is_running: bool,
    null: ScalarValue,
}

impl Frame for Queue {
    fn add(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for row in present(&arguments[0]) {
            self.values.push_back(ScalarValue::try_from_array(&arguments[0], row)?);
            if self.is_running && self.values.len() > self.count {
                self.values.remove(if self.from_end { 0 } else { self.count });
            }
        }
        Ok(())
    }

    fn remove(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let leaving = arguments[0].len() - arguments[0].logical_null_count();
        self.values.drain(..leaving.min(self.values.len()));
        Ok(())
    }

    fn result(&mut self) -> Result<ScalarValue> {
        let index = if self.from_end { self.values.len().checked_sub(self.count) } else { self.count.checked_sub(1) };
        Ok(index.and_then(|index| self.values.get(index)).unwrap_or(&self.null).clone())
    }
}
