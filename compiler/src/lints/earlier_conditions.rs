//! Follows a column down a plan, to the conditions that its values have already met.

use datafusion_common::Column;
use datafusion_expr::{Expr, JoinType, LogicalPlan};

use super::expressions::{bare_column, filter_condition};
use super::outcomes::ColumnTest;

/// The tests of `column` that each row of `plan` has passed. The search ends at an outer join, which may add nulls, and
/// at anything that computes the column.
pub(super) fn earlier_tests<'a>(plan: &'a LogicalPlan, column: &Column) -> Vec<ColumnTest<'a>> {
    let (mut found, mut next) = (Vec::new(), located(plan, column));
    while let Some((plan, index)) = next {
        let condition: Option<&Expr> = match plan {
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => join.filter.as_ref(),
            other => filter_condition(other),
        };
        let is_own = |test: &ColumnTest| plan.schema().maybe_index_of_column(test.column) == Some(index);
        found.extend(condition.and_then(|condition| ColumnTest::all_in(condition).into_iter().find(is_own)));
        next = match plan {
            LogicalPlan::SubqueryAlias(alias) => Some((&*alias.input, index)),
            LogicalPlan::Projection(projection) => {
                projection.expr.get(index).and_then(bare_column).and_then(|own| located(&projection.input, own))
            }
            _ if condition.is_some() => {
                let column = Column::from(plan.schema().qualified_field(index));
                plan.inputs().into_iter().find_map(|input| located(input, &column))
            }
            _ => None,
        };
    }
    found
}

fn located<'a>(plan: &'a LogicalPlan, column: &Column) -> Option<(&'a LogicalPlan, usize)> {
    Some((plan, plan.schema().maybe_index_of_column(column)?))
}
