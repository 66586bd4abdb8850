//! The part of `select_lists.rs` for a select with very many aggregates. DataFusion plans its keys, its `having` and
//! the results that those refer to. The other aggregates are added to that plan afterwards.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, Result, internal_err};
use datafusion_expr::{Aggregate, Expr, Filter, LogicalPlan};

use crate::schema::aggregation;

pub(super) struct GroupedResults {
    aggregate: Aggregate,
    having: Option<Expr>,
    /// The column that the grouping has for each of its keys and aggregates.
    columns: HashMap<Expr, Column>,
}

impl GroupedResults {
    /// `input` is the plan under the select list.
    pub(super) fn new(input: &LogicalPlan) -> Result<GroupedResults> {
        let (input, having) = match input {
            LogicalPlan::Filter(having) => (&*having.input, Some(having.predicate.clone())),
            other => (other, None),
        };
        let LogicalPlan::Aggregate(aggregate) = input else { return internal_err!("a grouping is missing") };
        let values = aggregate.group_expr.iter().chain(&aggregate.aggr_expr);
        if values.clone().count() != aggregate.schema.fields().len() {
            return internal_err!("the keys are not a plain list");
        }
        let columns = values.cloned().zip(aggregate.schema.columns()).collect();
        Ok(GroupedResults { aggregate: aggregate.clone(), having, columns })
    }

    /// The rows that are grouped.
    pub(super) fn tables(&self) -> Arc<LogicalPlan> {
        Arc::clone(&self.aggregate.input)
    }

    /// Makes a result read the columns of the grouping, to which it adds its aggregates.
    pub(super) fn add(&mut self, result: Expr) -> Result<Expr> {
        let replace = |part: Expr| {
            let column = match (self.columns.get(&part), &part) {
                (Some(column), _) => column.clone(),
                (None, Expr::AggregateFunction(_)) => {
                    let column = Column::from_name(part.schema_name().to_string());
                    self.aggregate.aggr_expr.push(part.clone());
                    self.columns.insert(part, column.clone());
                    column
                }
                (None, Expr::Column(_)) => return internal_err!("a column is neither a key nor in an aggregate"),
                (None, _) => return Ok(Transformed::no(part)),
            };
            Ok(Transformed::new(Expr::Column(column), true, TreeNodeRecursion::Jump))
        };
        Ok(result.transform_down(replace)?.data)
    }

    /// The plan under these results. Its aggregates are in the order of their first use, as DataFusion would put them.
    pub(super) fn into_plan(self, results: &[Expr]) -> Result<LogicalPlan> {
        let (mut used, mut seen) = (Vec::new(), HashSet::new());
        for value in results.iter().chain(&self.having) {
            value.apply(|part| {
                used.extend(part.try_as_col().filter(|column| seen.insert(*column)));
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let positions: HashMap<&Column, usize> = used.into_iter().zip(0..).collect();
        let Aggregate { input, group_expr, mut aggr_expr, .. } = self.aggregate;
        aggr_expr.sort_by_cached_key(|call| self.columns.get(call).and_then(|column| positions.get(column)).copied());
        let grouped = aggregation(input, group_expr, aggr_expr)?;
        match &self.having {
            Some(having) => Filter::try_new(having.clone(), Arc::new(grouped)).map(LogicalPlan::Filter),
            None => Ok(grouped),
        }
    }
}
