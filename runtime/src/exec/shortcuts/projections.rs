//! The physical rules for projections.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use super::expression::with_shortcuts;
use crate::exec::operators::PlanRef;

/// Merges a projection with one below it that only reorders columns, as after a join whose sides were swapped. The join
/// can then leave out the columns that nothing reads.
pub(in crate::exec) fn merge_projections(node: &PlanRef, _: &ConfigOptions) -> Result<Option<PlanRef>> {
    let Some(upper) = node.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    let lower = upper.input().downcast_ref::<ProjectionExec>();
    let Some(lower) = lower.filter(|own| own.expr().iter().all(|value| value.expr.is::<Column>())) else {
        return Ok(None);
    };
    let source = |part: Arc<dyn PhysicalExpr>| {
        Ok(match part.downcast_ref::<Column>() {
            Some(column) => Transformed::yes(Arc::clone(&lower.expr()[column.index()].expr)),
            None => Transformed::no(part),
        })
    };
    rewritten(upper, lower.input(), |value| Ok(Arc::clone(value).transform_up(source)?.data)).map(Some)
}

pub(in crate::exec) fn project_with_shortcuts(node: &PlanRef, _: &ConfigOptions) -> Result<Option<PlanRef>> {
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    if projection.expr().iter().all(|value| value.expr.is::<Column>()) {
        return Ok(None);
    }
    let schema = projection.input().schema();
    rewritten(projection, projection.input(), |value| with_shortcuts(value, &schema)).map(Some)
}

fn rewritten(
    projection: &ProjectionExec,
    input: &PlanRef,
    change: impl Fn(&Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>>,
) -> Result<PlanRef> {
    let values = projection.expr().iter().map(|value| Ok(ProjectionExpr::new(change(&value.expr)?, &value.alias)));
    Ok(Arc::new(ProjectionExec::try_new(values.collect::<Result<Vec<_>>>()?, Arc::clone(input))?))
}
