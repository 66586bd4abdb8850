//! What an expression gives when some of its columns are null.

use datafusion_common::Column;
use datafusion_expr::expr::InList;
use datafusion_expr::{Between, BinaryExpr, Expr, Like, Operator};

use super::expressions::bare;
use crate::kernels::Kernel;
use crate::sql::NULL_ONLY_FOR_NULL;

/// Says whether a column is one of those that are null.
type NullColumns<'a> = &'a dyn Fn(&Column) -> bool;

/// Whether an expression is null when all these columns are.
pub(super) fn is_null(expression: &Expr, nulls: NullColumns) -> bool {
    use Operator::{And, IsDistinctFrom, IsNotDistinctFrom, Or};
    match bare(expression) {
        Expr::Column(column) => nulls(column),
        Expr::BinaryExpr(BinaryExpr { left, op: And | Or, right }) => is_null(left, nulls) && is_null(right, nulls),
        Expr::BinaryExpr(BinaryExpr { op: IsDistinctFrom | IsNotDistinctFrom, .. }) => false,
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => is_null(left, nulls) || is_null(right, nulls),
        Expr::Not(expr)
        | Expr::Negative(expr)
        | Expr::InList(InList { expr, .. })
        | Expr::Between(Between { expr, .. })
        | Expr::Like(Like { expr, .. }) => is_null(expr, nulls),
        Expr::ScalarFunction(call) => {
            let passes_nulls = match Kernel::of(&call.func) {
                Some(Kernel::Arithmetic(_) | Kernel::Quotient(_) | Kernel::Product(_) | Kernel::Round(_)) => true,
                Some(Kernel::CheckDigits | Kernel::Convert(_) | Kernel::Trim(_) | Kernel::Truncate(_)) => true,
                Some(kernel) => matches!(kernel, Kernel::DateDiff(_) | Kernel::ToLocal(_) | Kernel::FromLocal(_)),
                None if call.name() == "concat_ws" => false,
                None => NULL_ONLY_FOR_NULL.contains(&call.name()) || matches!(call.name(), "date_part" | "starts_with"),
            };
            passes_nulls && call.args.iter().any(|argument| is_null(argument, nulls))
        }
        _ => false,
    }
}

pub(super) fn is_never_true(condition: &Expr, nulls: NullColumns) -> bool {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            is_never_true(left, nulls) || is_never_true(right, nulls)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            is_never_true(left, nulls) && is_never_true(right, nulls)
        }
        Expr::Between(Between { expr, negated: false, low, high }) => {
            [expr, low, high].iter().any(|own| is_null(own, nulls))
        }
        Expr::InSubquery(test) if !test.negated => is_null(&test.expr, nulls),
        Expr::Not(inner) if let Expr::IsNull(tested) = &**inner => is_null(tested, nulls),
        Expr::IsNotNull(tested) | Expr::IsTrue(tested) | Expr::IsFalse(tested) => is_null(tested, nulls),
        other => is_null(other, nulls),
    }
}
