//! The list of checks, by the part of a plan that each looks at.

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, LogicalPlan};

use super::context::{Context, Site};
use super::{
    constant_condition, counted_condition, lost_last_day, missing_brackets, not_in_null, null_comparison,
    one_sided_join, outer_column, padded_count, partial_frame, repeated_count, repeated_sum, swapped_columns,
    tied_order, undone_outer_join, unordered_limit, unreachable_branch, unrelated_join,
};
use crate::analysis::{RowFacts, Visit};

/// Each check returns `None` as soon as it knows that it has nothing to report.
type NodeCheck = fn(&Context, Site) -> Option<()>;
type ExpressionCheck = fn(&Context, Site, &Expr) -> Option<()>;
/// It gets the expression that holds a subquery, and the subquery's rows.
type SubqueryCheck = fn(&Context, &Expr, &RowFacts) -> Option<()>;

const NODE_CHECKS: &[NodeCheck] = &[
    constant_condition::check,
    one_sided_join::check,
    padded_count::check,
    repeated_count::check,
    repeated_sum::check,
    swapped_columns::check,
    tied_order::check,
    undone_outer_join::check,
    unordered_limit::check,
    unrelated_join::check,
];

const EXPRESSION_CHECKS: &[ExpressionCheck] = &[
    counted_condition::check,
    lost_last_day::check,
    missing_brackets::check,
    not_in_null::check_list,
    null_comparison::check,
    partial_frame::check,
    unreachable_branch::check,
];

const SUBQUERY_CHECKS: &[SubqueryCheck] = &[not_in_null::check_subquery, outer_column::check];

/// Runs the checks for one stop of the walk.
pub(crate) fn inspect(context: &mut Context, visit: Visit) {
    match visit {
        Visit::Input { plan, schema, rows } => check_node(context, Site { plan, schema, rows }),
        Visit::Result { plan, rows } => {
            if matches!(plan, LogicalPlan::Join(_) | LogicalPlan::Union(_)) {
                check_node(context, Site { plan, schema: plan.schema(), rows });
            }
            context.tracker.note(plan, rows, context.inputs);
        }
        Visit::Subquery { expression, rows } => {
            for check in SUBQUERY_CHECKS {
                check(context, expression, rows);
            }
        }
    }
}

fn check_node(context: &Context, site: Site) {
    for check in NODE_CHECKS {
        check(context, site);
    }
    for expression in site.expressions() {
        let _ = expression.apply(|part| {
            if !matches!(part, Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_)) {
                for check in EXPRESSION_CHECKS {
                    check(context, site, part);
                }
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
}
