//! Which values are never null. DataFusion says of most functions and of every total that they may be.

use datafusion_common::DFSchema;
use datafusion_expr::{Expr, ExprSchemable, Operator};

use super::grain::Value;
use crate::kernels::Kernel;
use crate::sql::NULL_ONLY_FOR_NULL;

pub(super) fn of_expression(expression: &Expr, operands: &[Value], schema: &DFSchema) -> bool {
    let all = operands.iter().all(|operand| operand.is_present);
    match (expression, Kernel::called_by(expression)) {
        (Expr::Literal(value, _), _) => !value.is_null(),
        (_, Some(Kernel::Bound | Kernel::Surrogate)) => true,
        (_, Some(Kernel::Nullable | Kernel::Julian(_) | Kernel::Misfit(_))) => false,
        (_, Some(Kernel::Convert(convert))) => all && !convert.lenient,
        (_, Some(_)) => all,
        (Expr::ScalarFunction(call), _) => match call.name() {
            "concat" | "make_array" | "named_struct" | "struct" => true,
            "coalesce" | "greatest" | "least" => operands.iter().any(|operand| operand.is_present),
            "date_part" | "make_date" | "power" | "sqrt" | "starts_with" | "strpos" => all,
            other => all && NULL_ONLY_FOR_NULL.contains(&other),
        },
        (Expr::Case(case), _) => {
            let mut results = operands.iter().skip(usize::from(case.expr.is_some()) + 1).step_by(2);
            let is_whole = case.else_expr.is_some() && operands.last().is_some_and(|last| last.is_present);
            is_whole && results.all(|result| result.is_present) || expression.nullable(schema).is_ok_and(|may| !may)
        }
        (Expr::BinaryExpr(binary), _) => {
            all || matches!(binary.op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
        }
        (Expr::Cast(_) | Expr::Not(_) | Expr::Negative(_) | Expr::Between(_) | Expr::InList(_) | Expr::Like(_), _) => {
            all
        }
        _ => expression.nullable(schema).is_ok_and(|may| !may),
    }
}

/// For an aggregate or a window function. `has_rows` says that it never works on no rows.
pub(super) fn of_total(call: &Expr, arguments: &[Value], has_rows: bool) -> bool {
    let (name, is_filtered) = match call {
        Expr::AggregateFunction(call) => (call.func.name(), call.params.filter.is_some()),
        Expr::WindowFunction(call) => (call.fun.name(), call.params.filter.is_some()),
        _ => return false,
    };
    match name {
        "count" | "row_number" | "rank" | "dense_rank" | "ntile" | "percent_rank" | "cume_dist" => true,
        "sum" | "avg" | "min" | "max" | "median" | "first_value" | "last_value" | "array_agg" | "string_agg"
        | "bool_and" | "bool_or" => has_rows && !is_filtered && arguments.iter().all(|argument| argument.is_present),
        _ => false,
    }
}
