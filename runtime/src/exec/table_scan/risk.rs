//! Says whether it matters which rows an operator or an expression sees.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, binary_expr, cast, col, lit};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;

use super::node::TableScanExec;
use crate::exec::operators::{BarrierExec, PlanRef};

/// Whether an operator cannot fail, and does nothing but return rows. Its inputs do not count.
pub(super) fn is_harmless_operator(node: &PlanRef) -> bool {
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        projection.expr().iter().all(|value| is_harmless(&value.expr))
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        is_harmless(filter.predicate())
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        join.filter().is_none_or(|own| is_harmless(own.expression()))
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        // A sum wraps around here. The compiler checks it in a projection.
        let cannot_fail = |name: &str| matches!(name, "count" | "min" | "max" | "sum" | "bool_and" | "bool_or");
        let mut functions = aggregate.aggr_expr().iter();
        aggregate.filter_expr().iter().flatten().all(is_harmless)
            && functions.all(|own| cannot_fail(own.fun().name()) && own.expressions().iter().all(is_harmless))
    } else {
        node.is::<TableScanExec>()
            || node.is::<BarrierExec>()
            || node.is::<RepartitionExec>()
            || node.is::<CoalescePartitionsExec>()
            || node.is::<UnionExec>()
    }
}

/// Whether it cannot fail, and has the same value for the same row. It may then be evaluated for more rows or fewer.
pub(super) fn is_harmless(expression: &Arc<dyn PhysicalExpr>) -> bool {
    let matters = |part: &Arc<dyn PhysicalExpr>| {
        Ok(part.is_volatile_node() || outline(part).is_some_and(|own| !elt_compiler::internal::is_harmless(&own)))
    };
    matches!(expression.exists(matters), Ok(false))
}

/// The top of an expression in the form that the compiler judges. `None` for an operator that never fails.
fn outline(expression: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
    let operand = |own: &Arc<dyn PhysicalExpr>| match own.downcast_ref::<Literal>() {
        Some(literal) => lit(literal.value().clone()),
        None => col("operand"),
    };
    if let Some(binary) = expression.downcast_ref::<BinaryExpr>() {
        return Some(binary_expr(operand(binary.left()), *binary.op(), operand(binary.right())));
    }
    if let Some(own) = expression.downcast_ref::<CastExpr>() {
        return Some(cast(operand(own.expr()), own.cast_type().clone()));
    }
    let call = expression.downcast_ref::<ScalarFunctionExpr>()?;
    Some(call.fun().call(call.args().iter().map(operand).collect()))
}
