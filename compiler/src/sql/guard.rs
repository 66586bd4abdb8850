//! Lets one condition protect another, as in `where n <> 0 and 10.0 / n > 1`. The optimiser merges and
//! reorders conditions, and the engine then tries each on every row.

use datafusion_common::Result;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator, lit, when};

use crate::kernels::Kernel;

/// For a plan that has been optimised: another round would undo this.
pub fn guard_conditions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(condition) = guarded(&filter.predicate)? else { return Ok(Transformed::no(plan)) };
        Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(condition, filter.input.clone())?)))
    });
    Ok(guarded?.data)
}

/// The parts that cannot fail come first, and each other part sees only the rows that passed so far.
pub fn guarded(condition: &Expr) -> Result<Option<Expr>> {
    let (risky, safe): (Vec<Expr>, Vec<Expr>) = split_conjunction(condition).into_iter().cloned().partition(can_fail);
    if risky.is_empty() || risky.len() + safe.len() == 1 {
        return Ok(None);
    }
    let mut parts = conjunction(safe).into_iter().chain(risky).rev();
    let last = parts.next().unwrap_or_default();
    parts.try_fold(last, |later, earlier| when(earlier, later).otherwise(lit(false))).map(Some)
}

fn can_fail(condition: &Expr) -> bool {
    let fails = |inner: &Expr| match inner {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => matches!(op, Operator::Divide | Operator::Modulo),
        Expr::ScalarFunction(call) => match Kernel::of(&call.func) {
            Some(Kernel::Convert(convert)) => !convert.lenient,
            kernel => matches!(kernel, Some(Kernel::Arithmetic(_))),
        },
        _ => false,
    };
    condition.exists(|inner| Ok(fails(inner))).unwrap_or(true)
}
