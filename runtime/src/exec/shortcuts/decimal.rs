//! Adds, subtracts and multiplies decimals whose digits fit in 64 bits, as nearly all do. No such result can overflow,
//! so none is checked. Arrow checks each step in 128 bits.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr_common::datum;

#[derive(Clone, Copy, Debug)]
pub(super) enum DecimalArithmetic {
    /// Each operand is multiplied by its factor first. The factors align the points, and that of a subtrahend is
    /// negative.
    Sum([i64; 2]),
    Product,
}

impl DecimalArithmetic {
    pub(super) fn of(expression: &Arc<dyn PhysicalExpr>, schema: &Schema) -> Option<DecimalArithmetic> {
        let binary = expression.downcast_ref::<BinaryExpr>()?;
        if !matches!(binary.op(), Operator::Plus | Operator::Minus | Operator::Multiply) {
            return None;
        }
        let scale = |own: &Arc<dyn PhysicalExpr>| match own.data_type(schema) {
            Ok(DataType::Decimal128(_, scale)) => u32::try_from(scale).ok(),
            _ => None,
        };
        let (left, right, result) = (scale(binary.left())?, scale(binary.right())?, scale(expression)?);
        let factor = |own: u32| 10_i64.checked_pow(result.checked_sub(own)?);
        match binary.op() {
            Operator::Plus => Some(DecimalArithmetic::Sum([factor(left)?, factor(right)?])),
            Operator::Minus => Some(DecimalArithmetic::Sum([factor(left)?, -factor(right)?])),
            _ => (result == left + right).then_some(DecimalArithmetic::Product),
        }
    }

    pub(super) fn apply(self, left: &ColumnarValue, right: &ColumnarValue, result: &DataType) -> Result<ColumnarValue> {
        if let Some(values) = self.narrow(left, right) {
            return Ok(ColumnarValue::Array(Arc::new(values.with_data_type(result.clone()))));
        }
        match self {
            DecimalArithmetic::Sum(factors) if factors[1] < 0 => datum::apply(left, right, numeric::sub),
            DecimalArithmetic::Sum(_) => datum::apply(left, right, numeric::add),
            DecimalArithmetic::Product => datum::apply(left, right, numeric::mul),
        }
    }

    fn narrow(self, left: &ColumnarValue, right: &ColumnarValue) -> Option<Decimal128Array> {
        use ColumnarValue::{Array, Scalar};
        fn digits(values: &Decimal128Array) -> impl Iterator<Item = i128> {
            values.values().iter().copied()
        }
        let (values, nulls) = match (left, right) {
            (Array(left), Array(right)) => {
                let (left, right) = (left.as_primitive_opt()?, right.as_primitive_opt()?);
                (self.each(digits(left), digits(right))?, NullBuffer::union(left.nulls(), right.nulls()))
            }
            (Array(left), Scalar(ScalarValue::Decimal128(Some(right), ..))) => {
                let left = left.as_primitive_opt::<Decimal128Type>()?;
                (self.each(digits(left), repeat_n(*right, left.len()))?, left.nulls().cloned())
            }
            (Scalar(ScalarValue::Decimal128(Some(left), ..)), Array(right)) => {
                let right = right.as_primitive_opt::<Decimal128Type>()?;
                (self.each(repeat_n(*left, right.len()), digits(right))?, right.nulls().cloned())
            }
            _ => return None,
        };
        Some(Decimal128Array::new(values.into(), nulls))
    }

    fn each(self, left: impl Iterator<Item = i128>, right: impl Iterator<Item = i128>) -> Option<Vec<i128>> {
        let pairs = left.zip(right);
        match self {
            DecimalArithmetic::Sum([one, other]) => {
                if_narrow(pairs, |left, right| left * i128::from(one) + right * i128::from(other))
            }
            DecimalArithmetic::Product => if_narrow(pairs, |left, right| left * right),
        }
    }
}

/// `None` if an operand needs more than 64 bits.
fn if_narrow(pairs: impl Iterator<Item = (i128, i128)>, combine: impl Fn(i128, i128) -> i128) -> Option<Vec<i128>> {
    let (mut results, mut lost) = (vec![0; pairs.size_hint().0], 0);
    for (result, (left, right)) in results.iter_mut().zip(pairs) {
        let narrow = (i128::from(left as i64), i128::from(right as i64));
        lost |= (left ^ narrow.0) | (right ^ narrow.1);
        *result = combine(narrow.0, narrow.1);
    }
    (lost == 0).then_some(results)
}
