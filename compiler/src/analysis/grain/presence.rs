//! Finds the values that are never null. DataFusion marks most functions and every aggregate as nullable.

use datafusion_common::DFSchema;
use datafusion_expr::{Case, Expr, ExprSchemable, LogicalPlan, Operator, WindowFrame, WindowFrameBound};

use super::relation::ValueFacts;
use crate::kernels::Kernel;
use crate::schema::Indexed;
use crate::sql::NULL_ONLY_FOR_NULL;

pub(super) fn of_expression(expression: &Expr, operands: &[ValueFacts], schema: &DFSchema) -> bool {
    let all = operands.iter().all(|operand| operand.is_present);
    match (expression, Kernel::called_by(expression)) {
        (Expr::Literal(value, _), _) => !value.is_null(),
        (_, Some(Kernel::RunTimeValue | Kernel::Surrogate)) => true,
        (_, Some(kernel)) => all && !kernel.makes_nulls(),
        (Expr::ScalarFunction(call), _) => match call.name() {
            "concat" | "make_array" | "named_struct" | "struct" => true,
            "coalesce" | "greatest" | "least" | "nvl" => {
                let halves = || operands.iter().filter_map(|operand| operand.present_in);
                operands.iter().any(|operand| operand.is_present)
                    || halves().any(|(join, side)| side == 0 && halves().any(|other| other == (join, 1)))
            }
            "date_part" | "make_date" | "nanvl" | "power" | "signum" | "sqrt" | "starts_with" | "strpos" => all,
            other => all && NULL_ONLY_FOR_NULL.contains(&other),
        },
        (Expr::Case(case), _) => {
            let mut results = operands.iter().skip(usize::from(case.expr.is_some()) + 1).step_by(2);
            let is_whole =
                case.else_expr.is_some() && operands.last().is_some_and(|last| last.is_present) || tests_its_else(case);
            is_whole && results.all(|result| result.is_present)
                || expression.nullable(&Indexed(schema)).is_ok_and(|may| !may)
        }
        (Expr::BinaryExpr(binary), _) => {
            all || matches!(binary.op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
        }
        (Expr::Cast(_) | Expr::Not(_) | Expr::Negative(_) | Expr::Between(_) | Expr::InList(_) | Expr::Like(_), _) => {
            all
        }
        _ => expression.nullable(&Indexed(schema)).is_ok_and(|may| !may),
    }
}

/// For an aggregate or a window function. `has_rows` means that its group or frame is never empty.
pub(super) fn of_total(call: &Expr, arguments: &[ValueFacts], has_rows: bool) -> bool {
    let (name, is_filtered) = match call {
        Expr::AggregateFunction(call) => (call.func.name(), call.params.filter.is_some()),
        Expr::WindowFunction(call) => (call.fun.name(), call.params.filter.is_some()),
        _ => return false,
    };
    match name {
        "count" | "row_number" | "rank" | "dense_rank" | "ntile" | "percent_rank" | "cume_dist" => true,
        "lag" | "lead" => matches!(arguments, [value, _, default] if value.is_present && default.is_present),
        "sum" | "avg" | "min" | "max" | "median" | "first_value" | "last_value" | "array_agg" | "string_agg"
        | "bool_and" | "bool_or" | "arg_max" | "arg_min" | "mode" | "percentile_disc" => {
            has_rows && !is_filtered && arguments.iter().all(|argument| argument.is_present)
        }
        _ => false,
    }
}

/// As in `case when x is null then 0 else x end`.
fn tests_its_else(case: &Case) -> bool {
    let is_test = |when: &Expr| matches!(when, Expr::IsNull(tested) if Some(tested) == case.else_expr.as_ref());
    case.expr.is_none() && case.when_then_expr.iter().any(|(when, _)| is_test(when))
}

pub(super) fn has_own_row(frame: &WindowFrame) -> bool {
    !matches!(frame.start_bound, WindowFrameBound::Following(_))
        && !matches!(frame.end_bound, WindowFrameBound::Preceding(_))
}

/// Whether a plan always has a row, as an aggregate without `group by` does.
pub(super) fn has_a_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => has_a_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    }
}
