//! Plans a query or an expression, and collects its problems.

use std::cell::Cell;
use std::sync::Arc;

use datafusion_common::DFSchema;
use datafusion_expr::sqlparser::ast::{Statement, Visit, VisitMut};
use datafusion_expr::{Expr, LogicalPlan};
use datafusion_sql::planner::{PlannerContext, SqlToRel};

use super::coercion::analyse;
use super::dialect::dialect;
use super::planner::{ErrorLocation, PlannerHooks, SqlContext};
use super::relation::RelationLocation;
use super::scope::{Scope, SqlPurpose, Usage};
use super::text::SqlText;
use super::{errors, finish, places, prepare};
use crate::diagnostic::Problem;
use crate::optimiser;

pub(crate) fn plan_query(
    text: &str,
    scope: &Scope,
    purpose: SqlPurpose,
    usage: &mut Usage,
) -> Result<LogicalPlan, Vec<Problem>> {
    let sql = SqlText::new(text).map_err(|problem| vec![problem])?;
    let has_deferred = Cell::new(false);
    let build = |query, planner: &SqlToRel<SqlContext>, hooks: &PlannerHooks| {
        has_deferred.set(!hooks.deferred.is_empty());
        let plan = planner.sql_statement_to_plan(Statement::Query(query))?;
        let mut plan_value = |value, schema: &DFSchema| planner.sql_to_expr(value, schema, &mut PlannerContext::new());
        let plan = hooks.deferred.restore(plan, &mut plan_value)?;
        hooks.deferred.check_restored(&plan)?;
        let plan = hooks.finalise_types(plan)?;
        if !hooks.results_so_far().errors.is_empty() {
            return Ok(plan);
        }
        let analysed = finish::plan(analyse(plan)?)?;
        let analysed = if purpose == SqlPurpose::AdHoc { places::shorten_results(analysed)? } else { analysed };
        // When a rule runs, the checker has already done this.
        if scope.now.is_none() || purpose == SqlPurpose::AdHoc {
            optimiser::check(&analysed, &dialect().options)?;
        }
        Ok(analysed)
    };
    match plan(&sql, sql.query(), scope, (purpose, true), usage, build) {
        Err(_) if has_deferred.get() => plan(&sql, sql.query(), scope, (purpose, false), usage, build),
        result => result,
    }
}

pub(crate) fn plan_expression(
    text: &str,
    schema: &DFSchema,
    scope: &Scope,
    purpose: SqlPurpose,
    usage: &mut Usage,
) -> Result<Expr, Vec<Problem>> {
    let sql = SqlText::new(text).map_err(|problem| vec![problem])?;
    plan(&sql, sql.expression(), scope, (purpose, false), usage, |expression, planner, _| {
        finish::expression(planner.sql_to_expr(expression, schema, &mut PlannerContext::new())?, schema)
    })
}

/// `may_defer` allows what `select_lists.rs` describes.
fn plan<Tree: Visit + VisitMut, Planned>(
    sql: &SqlText,
    tree: Result<Tree, Problem>,
    scope: &Scope,
    (purpose, may_defer): (SqlPurpose, bool),
    usage: &mut Usage,
    build: impl FnOnce(Tree, &SqlToRel<SqlContext>, &PlannerHooks) -> datafusion_common::Result<Planned>,
) -> Result<Planned, Vec<Problem>> {
    let row_wise = matches!(purpose, SqlPurpose::Step { .. });
    let mut tree = tree.map_err(|problem| vec![problem])?;
    let prepared = prepare::prepare(&mut tree, sql, scope, purpose, may_defer).map_err(|problem| vec![problem])?;
    let mut problems = prepared.problems;
    let hooks = Arc::new(PlannerHooks {
        sites: prepared.sites,
        deferred: prepared.deferred,
        params: Arc::clone(&scope.params),
        now: scope.now,
        row_wise,
        stored: purpose != SqlPurpose::AdHoc,
        has_placeholders: !problems.is_empty() || purpose == SqlPurpose::Step { has_placeholders: true },
        results_so_far: Default::default(),
        handing_back: Default::default(),
    });
    let result = build(tree, &SqlToRel::new(&SqlContext::new(scope, sql, &hooks)), &hooks);
    let results_so_far = std::mem::take(&mut *hooks.results_so_far());
    usage.params.extend(results_so_far.params);
    usage.now |= results_so_far.uses_now;
    for (found, sql_error) in results_so_far.errors {
        let problem = sql_error.at(match found {
            ErrorLocation::Expression(site) => sql.bytes(site.span, site.enclosed),
            ErrorLocation::Relation(RelationLocation::At(span)) => sql.planned_bytes(span),
            ErrorLocation::Relation(RelationLocation::Keyword(words)) => sql.keyword(words),
        });
        // An error whose span contains an earlier one most likely follows from it.
        let holds =
            |earlier: &Problem| problem.span.start <= earlier.span.start && earlier.span.end <= problem.span.end;
        if !problems.iter().any(holds) {
            problems.push(problem);
        }
    }
    match result {
        _ if !problems.is_empty() => Err(problems),
        Ok(planned) => Ok(planned),
        Err(error) => Err(errors::problems(&error, sql)),
    }
}
