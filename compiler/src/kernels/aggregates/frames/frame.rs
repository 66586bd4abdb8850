//! The part of an accumulator that a window uses.

use std::fmt;

use arrow::array::ArrayRef;
use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::Accumulator;

pub(super) trait Frame: Send + Sync + Sized + 'static {
    fn add(&mut self, arguments: &[ArrayRef]) -> Result<()>;
    fn remove(&mut self, arguments: &[ArrayRef]) -> Result<()>;
    fn result(&mut self) -> Result<ScalarValue>;

    fn into_accumulator(self) -> Box<dyn Accumulator> {
        Box::new(FrameAccumulator(self))
    }
}

struct FrameAccumulator<F>(F);

impl<F> fmt::Debug for FrameAccumulator<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("FrameAccumulator")
    }
}

impl<F: Frame> Accumulator for FrameAccumulator<F> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.add(arguments)
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.remove(arguments)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.result()
    }

    /// DataFusion's windows do not ask for this.
    fn size(&self) -> usize {
        size_of_val(self)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }
}
