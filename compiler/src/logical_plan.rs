//! A stored rule or a query as a DataFusion logical plan, for the runtime.

use std::sync::Arc;

use datafusion_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use elt_plan::Rule;

use crate::diagnostic::Problem;
use crate::lower::{LowerError, Lowering, is_in_slice};
use crate::schema::projection;
use crate::sql::{self, Scope, SqlPurpose, SqlText, Usage};
use crate::steps::{lower_step, preserves};

/// The plan that computes the rows to write to the rule's table. A sliced rule computes only those of `slice`.
pub fn lower_rule(rule: &Rule, scope: &Scope, slice: Option<i64>) -> Result<LogicalPlan, LowerError> {
    lower_steps(rule, scope, slice, |_, _| {})
}

/// As `lower_rule`. After each step, `visit` gets its index and the plan so far.
pub(crate) fn lower_steps(
    rule: &Rule,
    scope: &Scope,
    slice: Option<i64>,
    mut visit: impl FnMut(usize, &LogicalPlan),
) -> Result<LogicalPlan, LowerError> {
    let mut lowering = Lowering::new(scope.clone().sliced(rule.slicing.as_ref(), slice));
    let cut = rule.slicing.as_ref().and_then(|slicing| Some((slicing.calendar(), slicing.keep.as_ref()?, slice?)));
    // The rows of the overlap are dropped as early as possible, so that no step tests a row in two slices.
    let last_change = cut.and_then(|(_, keep, _)| rule.steps.iter().rposition(|step| !preserves(step, keep)));
    for (index, step) in rule.steps.iter().enumerate() {
        lower_step(step, &mut lowering)?;
        if let Some((calendar, keep, slice)) = cut.filter(|_| last_change == Some(index)) {
            lowering.filter(is_in_slice(calendar, slice, 0, keep, &lowering.type_of(&ident(keep))?))?;
        }
        visit(index, &lowering.plan);
    }
    let visible: Vec<Expr> = lowering.visible_columns().map(ident).collect();
    let mut result = LogicalPlanBuilder::from(projection(visible, Arc::new(lowering.plan))?);
    if !rule.partition_by.is_empty() {
        // In this order, a writer needs only one partition's file open at a time.
        let key = rule.keyed().into_iter().flat_map(|keyed| &keyed.by);
        result = result.sort(rule.partition_by.iter().chain(key).map(|name| ident(name).sort(true, true)))?;
    }
    Ok(result.build()?)
}

/// The plan of a query whose result is shown and not stored.
pub fn lower_query(query: &str, scope: &Scope) -> Result<LogicalPlan, LowerError> {
    sql::plan_query(query, scope, SqlPurpose::AdHoc, &mut Usage::default()).map_err(LowerError::from)
}

/// The plan of a rule's `sql` step alone. With no `now` in `scope`, it is checked as `elt check` does.
pub fn lower_rule_query(query: &str, scope: &Scope) -> Result<LogicalPlan, LowerError> {
    sql::plan_query(query, scope, SqlPurpose::Rule, &mut Usage::default()).map_err(LowerError::from)
}

/// The tables that a query reads, each of which must be among `known`.
pub fn query_inputs(query: &str, known: &[&str]) -> Result<Vec<String>, LowerError> {
    let tables = SqlText::new(query).and_then(|sql| sql::tables(&sql))?;
    match tables.iter().find(|table| !known.contains(&table.value.as_str())) {
        Some(table) => Err(Problem::unknown_table(&table.value, table.span, known).into()),
        None => Ok(tables.into_iter().map(|table| table.value).collect()),
    }
}
