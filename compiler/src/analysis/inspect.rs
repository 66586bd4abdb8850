//! Small questions about DataFusion's plans and expressions.

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::utils::grouping_set_to_exprlist;
use datafusion_expr::{Expr, LogicalPlan, TableScan};

pub(crate) fn table_name(scan: &TableScan) -> String {
    scan.table_name.to_vec().join(".")
}

pub(crate) fn extension<T: 'static>(plan: &LogicalPlan) -> Option<&T> {
    if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
}

pub(super) fn subquery(expression: &Expr) -> Option<&datafusion_expr::Subquery> {
    match expression {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

/// The columns of enclosing queries that a plan uses. DataFusion's own list leaves out those in nested subqueries.
pub(super) fn outer_references(plan: &LogicalPlan) -> Vec<datafusion_common::Column> {
    let inputs = plan.inputs();
    let mut references: Vec<_> = inputs.iter().flat_map(|input| outer_references(input)).collect();
    let mut visit = |expression: &Expr| {
        if let Expr::OuterReferenceColumn(_, column) = expression {
            references.push(column.clone());
        }
        let nested = subquery(expression).into_iter().flat_map(|inner| outer_references(&inner.subquery));
        references.extend(nested.filter(|column| !inputs.iter().any(|input| input.schema().has_column(column))));
        Ok(TreeNodeRecursion::Continue)
    };
    let _ = plan.apply_expressions(|expression| expression.apply(&mut visit));
    references
}

pub(crate) fn operands(expression: &Expr) -> Vec<&Expr> {
    let mut operands = Vec::new();
    let _ = expression.apply_children(|operand| {
        operands.push(operand);
        Ok(TreeNodeRecursion::Continue)
    });
    operands
}

/// The expressions that a node groups by, each once, from all its grouping sets.
pub(super) fn group_keys(groups: &[Expr]) -> Vec<&Expr> {
    // This fails only for grouping sets beside other keys, from which DataFusion builds no `Aggregate`.
    grouping_set_to_exprlist(groups).unwrap_or_else(|_| groups.iter().collect())
}
