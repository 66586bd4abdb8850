//! Adds the casts that DataFusion's typing needs.
//!
//! The result is that of its analyser's rules. Those take quadratic time for a wide table, and
//! `Analyzer::execute_and_check` would also refuse most correlated subqueries. See `tests/cases/sql/subqueries.case`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::expr_rewriter::NamePreserver;
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Projection};
use datafusion_optimizer::AnalyzerRule;
use datafusion_optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion_optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::dialect::dialect;
use super::search::{has_node, has_subquery};
use crate::alias::unaliased;
use crate::schema::{Indexed, aggregation, projection};

pub(crate) fn analyse(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    if has_node(&plan, calls_grouping) {
        plan = ResolveGroupingFunction::new().analyze(plan, &dialect().options)?;
    }
    Ok(plan.transform_up_with_subqueries(|node| coerce_node(node).map(Transformed::yes))?.data)
}

fn calls_grouping(node: &LogicalPlan) -> bool {
    let is_call =
        |value: &Expr| matches!(unaliased(value), Expr::AggregateFunction(call) if call.func.name() == "grouping");
    matches!(node, LogicalPlan::Aggregate(aggregate) if aggregate.aggr_expr.iter().any(is_call))
}

fn coerce_node(mut node: LogicalPlan) -> Result<LogicalPlan> {
    let schema = match node.inputs().as_slice() {
        [only] => Arc::clone(only.schema()),
        [] => Arc::clone(DFSchema::empty_ref()),
        inputs => Arc::new(merge_schema(inputs)),
    };
    if let LogicalPlan::Filter(filter) = &mut node {
        filter.predicate = std::mem::take(&mut filter.predicate).cast_to(&DataType::Boolean, &schema)?;
    }
    let names = NamePreserver::new(&node);
    let node = node.map_expressions(|value| coerce_value(value, &schema, &names))?.data;
    match TypeCoercionRewriter::new(&schema).coerce_plan(node)? {
        LogicalPlan::Projection(Projection { expr, input, .. }) => projection(expr, input),
        LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) => {
            aggregation(input, group_expr, aggr_expr)
        }
        other => other.recompute_schema(),
    }
}

fn coerce_value(value: Expr, schema: &DFSchema, names: &NamePreserver) -> Result<Transformed<Expr>> {
    if matches!(unaliased(&value), Expr::Column(_) | Expr::Literal(..)) {
        return Ok(Transformed::no(value));
    }
    let read = || Indexed(schema).narrowed(value.column_refs().into_iter().map(|column| column.name.as_str())).ok();
    let narrowed = (Indexed(schema).is_wide() && !has_subquery(&value)).then(read).flatten();
    let name = names.save(&value);
    let coerced = value.rewrite(&mut TypeCoercionRewriter::new(narrowed.as_ref().unwrap_or(schema)))?;
    Ok(coerced.update_data(|coerced| name.restore(coerced)))
}
