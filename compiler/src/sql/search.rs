//! Looks for a kind of node or expression. That is much cheaper than a rewrite which changes nothing, since a rewrite
//! takes each node apart.

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, LogicalPlan};

/// It also looks in subqueries.
pub(super) fn has_node(plan: &LogicalPlan, is_wanted: impl Fn(&LogicalPlan) -> bool) -> bool {
    !matches!(plan.apply_with_subqueries(|node| Ok(stop_if(is_wanted(node)))), Ok(TreeNodeRecursion::Continue))
}

/// It looks at all parts of the node's own expressions.
pub(super) fn has_expression(node: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    let search = node.apply_expressions(|value| value.apply(|part| Ok(stop_if(is_wanted(part)))));
    !matches!(search, Ok(TreeNodeRecursion::Continue))
}

pub(super) fn has_subquery(value: &Expr) -> bool {
    let is_subquery = |part: &Expr| {
        Ok(matches!(part, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::ScalarSubquery(_)))
    };
    value.exists(is_subquery).unwrap_or(true)
}

fn stop_if(is_found: bool) -> TreeNodeRecursion {
    if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}
