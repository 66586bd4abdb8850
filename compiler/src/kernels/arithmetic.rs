//! Integer arithmetic that fails on overflow. DataFusion's wraps round.

use arrow::array::ArrayRef;
use arrow::compute::kernels::numeric;
use arrow::error::ArrowError;
use datafusion_common::{Result, exec_datafusion_err, internal_err};

use crate::types::describe;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Negate,
}

impl Arithmetic {
    pub(super) fn apply(self, left: &ArrayRef, right: Option<&ArrayRef>) -> Result<ArrayRef> {
        let result = match (self, right) {
            (Arithmetic::Add, Some(right)) => numeric::add(left, right),
            (Arithmetic::Subtract, Some(right)) => numeric::sub(left, right),
            (Arithmetic::Multiply, Some(right)) => numeric::mul(left, right),
            (Arithmetic::Divide, Some(right)) => numeric::div(left, right),
            (Arithmetic::Negate, _) => numeric::neg(left),
            (_, None) => return internal_err!("{self:?} needs two operands"),
        };
        result.map_err(|error| match error {
            ArrowError::ArithmeticOverflow(detail) => exec_datafusion_err!(
                "{} overflow in {}; cast an operand to a wider type, such as decimal(38, 0)",
                describe(left.data_type()),
                detail.trim_start_matches("Overflow happened on: ")
            ),
            other => other.into(),
        })
    }
}
