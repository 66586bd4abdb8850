//! Merges a filter or a choice of columns into the scan right below it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction, conjunction_opt, split_conjunction};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::node::TableScanExec;
use super::pruning::pruned;
use super::risk::is_harmless;
use super::selection::Condition;
use crate::exec::operators::PlanRef;
use crate::exec::shortcuts::with_shortcuts;

pub(in crate::exec) fn move_into_scan(node: &PlanRef, _: &ConfigOptions) -> Result<Option<PlanRef>> {
    let [input] = node.children()[..] else { return Ok(None) };
    let Some(scan) = input.downcast_ref::<TableScanExec>() else { return Ok(None) };
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let columns = projection.expr().iter().map(|value| value.expr.downcast_ref::<Column>().map(Column::index));
        let columns: Option<Vec<usize>> = columns.collect();
        return Ok(columns.map(|columns| Arc::new(scan.projected(&columns, node.schema())) as PlanRef));
    }
    let filter = node.downcast_ref::<FilterExec>().filter(|own| own.projection().is_none() && node.fetch().is_none());
    let Some(filter) = filter else { return Ok(None) };
    // The compiler gives each condition that can fail a filter of its own, after that of the others.
    let is_movable = |part: &&Arc<dyn PhysicalExpr>| {
        is_harmless(part)
            && !collect_columns(part).is_empty()
            && part.data_type(&input.schema()).is_ok_and(|own| own == DataType::Boolean)
    };
    let (moved, others): (Vec<_>, Vec<_>) = split_conjunction(filter.predicate()).into_iter().partition(is_movable);
    if moved.is_empty() {
        return Ok(None);
    }
    let mut scan = scan.clone();
    for part in moved {
        let mut condition = on_stored_columns(part, &scan)?;
        if let Some(groups) = pruned(&scan.groups, &condition) {
            scan.groups = groups.into();
        }
        condition.expression = with_shortcuts(&condition.expression, &condition.schema)?;
        // The two ends of a range are tested in one pass.
        match scan.tests.conditions.iter_mut().find(|own| own.columns == condition.columns) {
            Some(own) => own.expression = conjunction([Arc::clone(&own.expression), condition.expression]),
            None => scan.tests.conditions.push(condition),
        }
    }
    Ok(Some(match conjunction_opt(others.into_iter().cloned()) {
        Some(rest) => Arc::new(FilterExec::try_new(rest, Arc::new(scan))?),
        None => Arc::new(scan),
    }))
}

fn on_stored_columns(expression: &Arc<dyn PhysicalExpr>, scan: &TableScanExec) -> Result<Condition> {
    let read = BTreeSet::from_iter(collect_columns(expression).iter().map(|column| scan.outputs[column.index()]));
    let columns = Vec::from_iter(read);
    let schema = Arc::new(scan.stored.project(&columns)?);
    let renumbered = Arc::clone(expression).transform_up(|part| {
        let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
        let index = columns.partition_point(|&own| own < scan.outputs[column.index()]);
        Ok(Transformed::yes(Arc::new(Column::new(schema.field(index).name(), index)) as Arc<dyn PhysicalExpr>))
    })?;
    Ok(Condition { expression: renumbered.data, columns, schema })
}
