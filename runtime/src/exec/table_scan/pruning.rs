//! Leaves out the row groups whose statistics show that no row passes a condition.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::compute::concat;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, TryCastExpr};
use datafusion::physical_optimizer::pruning::{PruningPredicateBuilder, PruningStatistics};
use elt_io::lake::table::{ChunkStatistics, RowGroup};

use super::selection::Condition;

/// Returns `None` if the statistics do not help.
pub(super) fn pruned(groups: &[RowGroup], condition: &Condition) -> Option<Vec<RowGroup>> {
    // Statistics leave NaN out, and a cast need not keep the order of values.
    let has_unsafe_statistics = |part: &Arc<dyn PhysicalExpr>| {
        Ok(part.is::<CastExpr>() || part.is::<TryCastExpr>() || part.data_type(&condition.schema)?.is_floating())
    };
    if groups.is_empty() || condition.expression.exists(has_unsafe_statistics).ok()? {
        return None;
    }
    let builder = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&condition.schema));
    let may_pass = builder.build(Arc::clone(&condition.expression))?.prune(&Statistics { groups, condition }).ok()?;
    Some(groups.iter().zip(may_pass).filter(|(_, may_pass)| *may_pass).map(|(group, _)| group.clone()).collect())
}

struct Statistics<'a> {
    groups: &'a [RowGroup],
    condition: &'a Condition,
}

impl Statistics<'_> {
    fn of_each_group(&self, column: &Column, part: fn(ChunkStatistics) -> ArrayRef) -> Option<ArrayRef> {
        let column = self.condition.columns[self.condition.schema.index_of(&column.name).ok()?];
        let parts: Vec<_> =
            self.groups.iter().map(|group| group.statistics(column).map(part)).collect::<Option<_>>()?;
        concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref))).ok()
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.of_each_group(column, |own| own.least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.of_each_group(column, |own| own.greatest)
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.of_each_group(column, |own| own.nulls)
    }

    fn num_containers(&self) -> usize {
        self.groups.len()
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.groups.iter().map(|group| group.rows() as u64))))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
