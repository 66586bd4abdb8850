//! Joins points with the ranges that contain them, without trying each pair of rows that have the same key. It runs the
//! joins that the compiler has marked with `Executable::IN_RANGE`, such as that of `lookup … at`.
//!
//! Usually all ranges are held in memory, and the points pass through in their own order. In a run with low memory,
//! both sides are sorted, and only the ranges near the current point are held.

mod exec;
mod index;
mod join;
mod sweep;

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use elt_compiler::internal::Executable;

use self::exec::RangeJoinExec;
use self::index::RangeKeys;
use self::join::RangeJoin;
use super::PlanRef;

pub(in crate::exec) fn join_ranges(node: &PlanRef, options: &ConfigOptions) -> Result<Option<PlanRef>> {
    let (on, filter, kind, nulls) = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        (join.on(), join.filter(), *join.join_type(), join.null_equality())
    } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        (join.on(), join.filter().as_ref(), join.join_type(), join.null_equality())
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        (&[][..], join.filter(), *join.join_type(), NullEquality::NullEqualsNothing)
    } else {
        return Ok(None);
    };
    let Some((filter, [point, lower, upper])) = filter.and_then(|own| Some((own, marked_columns(own)?))) else {
        return Ok(None);
    };
    let keys = on.iter().map(|(left, right)| Some([column_index(left)?, column_index(right)?]));
    let Some(keys) = keys.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let (points, ranges) = match (point.side, kind) {
        (
            JoinSide::Left,
            JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark,
        ) => (0, 1),
        (JoinSide::Right, JoinType::Inner | JoinType::Right) => (1, 0),
        _ => return Ok(None),
    };
    let (inputs, schema) = (node.children(), node.schema());
    let with_keys =
        |side: usize, last: &ColumnIndex| Vec::from_iter(keys.iter().map(|key| key[side]).chain([last.index]));
    let columns = [with_keys(points, &point), with_keys(ranges, &lower), with_keys(ranges, &upper)];
    let keys = RangeKeys::new(columns, &inputs[points].schema(), nulls == NullEquality::NullEqualsNull)?;
    let batch_rows = options.execution.batch_size.get();
    let join = RangeJoin { keys, filter: filter.clone(), kind, points: point.side, schema, batch_rows };
    let is_sorted = !options.optimizer.prefer_hash_join;
    Ok(Some(RangeJoinExec::over(Arc::clone(inputs[ranges]), Arc::clone(inputs[points]), Arc::new(join), is_sorted)))
}

/// The point and its two bounds.
fn marked_columns(filter: &JoinFilter) -> Option<[ColumnIndex; 3]> {
    let mut columns = Vec::new();
    let find = |part: &Arc<dyn PhysicalExpr>| {
        let Some(mark) = part.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == Executable::IN_RANGE)
        else {
            return Ok(TreeNodeRecursion::Continue);
        };
        columns.extend(mark.args().iter().filter_map(column_index).map(|index| filter.column_indices()[index].clone()));
        Ok(TreeNodeRecursion::Stop)
    };
    filter.expression().apply(find).ok()?;
    columns.try_into().ok()
}

fn column_index(value: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    value.downcast_ref::<Column>().map(Column::index)
}
