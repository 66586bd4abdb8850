//! Finds expressions for which equal inputs can produce different results. `=`, `group by` and key checks treat `0.0`
//! and `-0.0` as one value, so the analysis does too. But `cast(x as string)`, `1 / x` and a window's `partition by`
//! distinguish them.

use arrow::datatypes::DataType;
use datafusion_common::DFSchema;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::analysis::inspect::{operands, subquery};
use crate::kernels::Kernel;
use crate::schema::Indexed;

/// Whether this expression always returns equal results for equal operands. The operands themselves are not checked.
pub(super) fn is_deterministic(expression: &Expr, schema: &DFSchema) -> bool {
    let outer = subquery(expression).into_iter().flat_map(|inner| &inner.outer_ref_columns);
    let mut inputs = operands(expression).into_iter().chain(outer);
    !expression.is_volatile_node()
        && (ignores_sign_of_zero(expression) || !inputs.any(|input| has_float(input, schema)))
}

pub(super) fn has_float(expression: &Expr, schema: &DFSchema) -> bool {
    fn holds_float(data_type: &DataType) -> bool {
        match data_type {
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::FixedSizeList(element, _)
            | DataType::Map(element, _) => holds_float(element.data_type()),
            DataType::Struct(fields) => fields.iter().any(|field| holds_float(field.data_type())),
            other => other.is_floating(),
        }
    }
    // A literal has the same sign in every row.
    expression.as_literal().is_none() && expression.get_type(&Indexed(schema)).ok().is_none_or(|own| holds_float(&own))
}

fn ignores_sign_of_zero(expression: &Expr) -> bool {
    use Operator::{And, Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Multiply, NotEq, Or, Plus};
    match (expression, Kernel::called_by(expression)) {
        (Expr::Alias(_) | Expr::Negative(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Between(_), _) => true,
        (Expr::BinaryExpr(BinaryExpr { op: Divide, right, .. }), _) => right.as_literal().is_some(),
        (Expr::BinaryExpr(binary), _) => {
            matches!(binary.op, Plus | Minus | Multiply | Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or)
        }
        (Expr::Case(case), _) => case.expr.is_none(),
        (Expr::Cast(cast), _) => cast.field.data_type().is_numeric(),
        (_, Some(Kernel::Convert(convert))) => convert.to.to_arrow().is_numeric(),
        (_, Some(kernel)) => matches!(kernel, Kernel::Nullable | Kernel::Present | Kernel::Round(_)),
        (Expr::ScalarFunction(call), _) => matches!(call.name(), "abs" | "ceil" | "coalesce" | "floor" | "trunc"),
        _ => false,
    }
}

/// Whether equal values of the expression are identical. That is false for floats, since `0.0` equals `-0.0`.
pub(super) fn is_exact(expression: &Expr, schema: &DFSchema) -> bool {
    expression.get_type(&Indexed(schema)).is_ok_and(|data_type| !data_type.is_floating())
}
