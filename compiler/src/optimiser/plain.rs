//! Recognises the plain queries that `convert` never refuses, so that the checker need not convert them.

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, JoinType, LogicalPlan, Operator};

use crate::alias::unaliased;
use crate::kernels::Kernel;

/// It lists what is known to be safe, so a new kind of node or expression is converted.
pub(super) fn is_plain(plan: &LogicalPlan) -> bool {
    let is_own_plain = match plan {
        LogicalPlan::TableScan(_) | LogicalPlan::SubqueryAlias(_) => true,
        LogicalPlan::Projection(select) => select.expr.iter().all(is_plain_value),
        LogicalPlan::Filter(filter) => is_plain_value(&filter.predicate),
        LogicalPlan::Join(join) => {
            matches!(join.join_type, JoinType::Inner | JoinType::Left)
                && join.on.is_empty()
                && join.filter.iter().all(is_plain_value)
        }
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.group_expr.iter().all(is_plain_value) && aggregate.aggr_expr.iter().all(is_plain_total)
        }
        _ => false,
    };
    is_own_plain && plan.inputs().into_iter().all(is_plain)
}

fn is_plain_total(total: &Expr) -> bool {
    let Expr::AggregateFunction(call) = unaliased(total) else { return false };
    matches!(call.func.name(), "avg" | "count" | "max" | "min" | "sum")
        && call.params.order_by.is_empty()
        && call.params.args.iter().chain(call.params.filter.as_deref()).all(is_plain_value)
}

fn is_plain_value(value: &Expr) -> bool {
    plain_value_varies(unaliased(value)).is_some()
}

/// Whether it reads a column. `None` unless it is plain. An operation on constants is not, since evaluating it may
/// fail.
fn plain_value_varies(value: &Expr) -> Option<bool> {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, Minus, Multiply, NotEq, Or, Plus};
    match value {
        Expr::Column(_) => return Some(true),
        Expr::Literal(..) => return Some(false),
        Expr::Alias(_) | Expr::Cast(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Not(_) => {}
        Expr::BinaryExpr(binary) if matches!(binary.op, And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq) => {}
        Expr::BinaryExpr(binary) if matches!(binary.op, Plus | Minus | Multiply) => {}
        Expr::ScalarFunction(call) if Kernel::of(&call.func).is_some() => {}
        _ => return None,
    }
    let mut varies = Some(false);
    let _ = value.apply_children(|operand| {
        varies = varies.and_then(|earlier| Some(plain_value_varies(operand)? || earlier));
        Ok(TreeNodeRecursion::Continue)
    });
    varies.filter(|&varies| varies)
}
