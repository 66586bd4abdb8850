//! Makes floats that SQL calls equal equal in their bits too. Arrow compares and hashes the bits, so it would tell `-0.0`
//! from `0.0`, and put the NaN that `0 * infinity` gives below every number.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion_common::Result;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::{BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarUDF, Volatility, create_udf};

use super::columns::Columns;

static FUNCTIONS: LazyLock<[ScalarUDF; 2]> = LazyLock::new(|| {
    [DataType::Float32, DataType::Float64]
        .map(|float| create_udf("Comparable", vec![float.clone()], float, Volatility::Immutable, Arc::new(evaluate)))
});

fn evaluate(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let floats = ColumnarValue::values_to_arrays(arguments)?.remove(0);
    let result: ArrayRef = match floats.as_primitive_opt::<Float32Type>() {
        Some(narrow) => Arc::new(narrow.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 })),
        None => {
            let wide = floats.as_primitive::<Float64Type>();
            Arc::new(wide.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }))
        }
    };
    Ok(ColumnarValue::Array(result))
}

/// The value, in the form in which it can be compared, sorted or grouped.
pub(super) fn comparable(value: Expr, columns: &Columns) -> Result<Expr> {
    Ok(match value.get_type(columns)? {
        DataType::Float32 => FUNCTIONS[0].call(vec![value]),
        DataType::Float64 => FUNCTIONS[1].call(vec![value]),
        _ => value,
    })
}

/// If the expression compares its operands, makes them comparable.
pub(super) fn with_comparable_operands(mut expression: Expr, columns: &Columns) -> Result<Expr> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let compares_all = match &mut expression {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => {
            matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
        }
        Expr::Between(_) | Expr::InList(_) => true,
        Expr::ScalarFunction(call) => matches!(call.name(), "nullif" | "greatest" | "least"),
        Expr::Case(case) if case.expr.is_some() => {
            for operand in case.expr.iter_mut().chain(case.when_then_expr.iter_mut().map(|(when, _)| when)) {
                **operand = comparable(std::mem::take(operand), columns)?;
            }
            false
        }
        _ => false,
    };
    if !compares_all {
        return Ok(expression);
    }
    Ok(expression.map_children(|operand| comparable(operand, columns).map(Transformed::yes))?.data)
}
